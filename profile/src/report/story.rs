//! A path, told as its branch decisions.

use crate::map::Routine;
use crate::model::{Flow, Graph, Run, Way};
use crate::original::{Branch, Original};
use crate::render::text::{Column, Table, grouped, percent};

/// One path through one routine.
pub(crate) struct Story<'o, 'a> {
    original: &'o Original<'a>,
    routine: &'o Routine,
    run: Run,
    blocks: Vec<u32>,
    decisions: Vec<(u32, Way)>,
}

impl<'o, 'a> Story<'o, 'a> {
    pub fn new(original: &'o Original<'a>, routine: &'o Routine, graph: &Graph, run: Run, blocks: Vec<u32>) -> Self {
        let decisions = run.ways(&blocks).filter(|&(block, _)| graph.branches(block)).collect();
        Self { original, routine, run, blocks, decisions }
    }

    /// On one line: `loop a.c:10 → :12↷ :14↓ → return`.
    pub fn route(&self) -> String {
        let arrow = if self.decisions.is_empty() { "" } else { "→ " };
        format!("{} {arrow}{}", self.prefix(self.blocks.len()), self.run.end_name())
    }

    /// Its route up to the decision at the end of the first `length` blocks.
    pub fn prefix(&self, length: usize) -> String {
        let count = self.blocks[..length].iter().fold(0, |count, &block| {
            count + usize::from(self.decisions.get(count).is_some_and(|decision| decision.0 == block))
        });
        let mut steps = String::new();
        let mut previous = self.original.lines.at(self.start());
        for &(block, way) in &self.decisions[..count] {
            let branch = Branch::new(self.original, self.routine, block);
            steps += " ";
            steps += &branch.line.map_or_else(|| branch.place(), |line| line.beside(previous));
            steps += if branch.falls(way) { "↓" } else { "↷" };
            previous = branch.line;
        }
        format!("{} {} →{steps}", self.run.start_name(), self.original.place(self.start()))
    }

    /// A row for each of the first `limit` decisions, with how often all paths of `flow` decided so.
    pub fn table(&self, flow: &Flow, limit: usize) -> Table {
        let columns = [
            Column::Text("at"),
            Column::Name("branch"),
            Column::Text("decision"),
            Column::Number("overall"),
            Column::Name("inlined"),
        ];
        let mut previous = None;
        let rows = self.decisions.iter().take(limit).map(|&(block, way)| {
            let branch = Branch::new(self.original, self.routine, block);
            let reached = Some(flow.blocks[block as usize]).filter(|&count| count > 0);
            let overall = reached.map(|count| percent(flow.taken(block, way), count)).unwrap_or_default();
            // The instructions tell one line's branches apart.
            let text = if std::mem::replace(&mut previous, branch.line) == branch.line {
                branch.disassembly()
            } else {
                branch.text()
            };
            [branch.place(), text, branch.outcome(way), overall, branch.inlined().unwrap_or_default()]
        });
        let hidden = self.decisions.len().saturating_sub(limit) as u64;
        let more = ["…", &format!("and {} more", grouped(hidden)), "", "", ""].map(String::from);
        Table::new(columns, rows.chain((hidden > 0).then_some(more)))
    }

    fn start(&self) -> u64 {
        self.routine.blocks[self.blocks[0] as usize].address
    }
}
