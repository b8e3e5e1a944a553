//! The changes in cost as tables, for a terminal or for a pull request.

use std::io::{self, Write};

use super::Comparison;
use super::costs::{Costs, change};
use super::gate::{Gate, comparison};
use crate::names::on_one_line;
use crate::original::SourceLine;
use crate::render::markdown;
use crate::render::text::{Column, Page, Table, grouped};
use crate::report::Options;

const ROWS: usize = 10;
const LONGEST_TEXT: usize = 200;

/// A table with its title, and how many rows it leaves out.
struct Section(&'static str, Table, usize);

fn signed(change: i128) -> String {
    match change {
        0 => String::new(),
        _ => format!("{}{}", if change > 0 { '+' } else { '-' }, grouped(change.unsigned_abs() as u64)),
    }
}

impl Comparison<'_, '_> {
    /// The change, its share of all that A executed, and each side's instructions.
    fn cells(&self, executed: [u64; 2]) -> [String; 4] {
        let share = 100.0 * change(executed) as f64 / self.executed[0].max(1) as f64;
        [signed(change(executed)), format!("{share:+.2}%"), grouped(executed[0]), grouped(executed[1])]
    }

    fn sections(&self, options: &Options) -> Vec<Section> {
        let Costs { mut functions, lines } = Costs::new(self, options);
        functions.retain(|function| change(function.executed) != 0);
        let limit = options.limit(ROWS);
        let [changed, of_all, in_a, in_b] = ["change", "of all", "in A", "in B"].map(Column::Number);

        let calls = Column::Number("calls");
        let columns = [
            changed,
            of_all,
            in_a,
            in_b,
            calls,
            Column::Name("function"),
            Column::Text("source"),
            Column::Name("from"),
        ];
        let rows = functions.iter().take(limit).map(|function| {
            let [changed, of_all, in_a, in_b] = self.cells(function.executed);
            let name = match self.objects.len() {
                1 => function.name.clone(),
                _ => format!("{}`{}", function.object, function.name),
            };
            let source = function.source.map(SourceLine::brief).unwrap_or_default();
            let caller = function.caller.as_ref().map(|(name, _)| name.clone()).unwrap_or_default();
            [changed, of_all, in_a, in_b, signed(change(function.calls)), name, source, caller]
        });
        let of_functions = Section("Functions", Table::new(columns, rows), functions.len().saturating_sub(limit));

        let columns =
            [changed, of_all, in_a, in_b, Column::Text("line"), Column::Text("inlined at"), Column::Name("source")];
        let rows = lines.iter().take(limit).map(|line| {
            let [changed, of_all, in_a, in_b] = self.cells(line.executed);
            let place = match line.places {
                [_, Some(own)] => own.brief(),
                [gone, None] => gone.map(|gone| format!("{} of A", gone.brief())).unwrap_or_default(),
            };
            let text =
                line.text.as_ref().map_or_else(|| format!("in {}", line.function), |it| on_one_line(it, LONGEST_TEXT));
            [changed, of_all, in_a, in_b, place, line.on_behalf_of.map(SourceLine::brief).unwrap_or_default(), text]
        });
        let of_lines = Section("Lines", Table::new(columns, rows), lines.len().saturating_sub(limit));
        [of_functions, of_lines].into_iter().filter(|section| section.1.row_count() > 0).collect()
    }

    pub(super) fn costs_text(&self, options: &Options, gate: Option<&Gate>, page: &mut Page<'_>) -> io::Result<()> {
        page.line(&format!("B executed {}.", comparison(self.executed)))?;
        if let Some(gate) = gate {
            page.note(&format!("{}: {gate}.", verdict(gate)))?;
        }
        for Section(title, table, hidden) in self.sections(options) {
            page.line("")?;
            page.heading(title, ", by the change in their own instructions")?;
            page.table(&table)?;
            page.more(hidden)?;
        }
        page.line("")
    }

    pub(super) fn markdown(&self, options: &Options, gate: Option<&Gate>, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "### B executed {}\n", comparison(self.executed))?;
        if let Some(gate) = gate {
            writeln!(out, "**{}**: {gate}.\n", verdict(gate))?;
        }
        let [a, b] = self.executed.map(grouped);
        writeln!(out, "A has {a} instructions, and B has {b}.\n")?;
        for Section(title, table, hidden) in self.sections(options) {
            writeln!(out, "#### {title}\n")?;
            markdown::table(&table, out)?;
            if hidden > 0 {
                writeln!(out, "{} more changed by less.\n", grouped(hidden as u64))?;
            }
        }
        self.caveats().iter().try_for_each(|note| writeln!(out, "- {}", markdown::code(note)))
    }
}

fn verdict(gate: &Gate) -> &'static str {
    if gate.passes() { "Passed" } else { "Failed" }
}
