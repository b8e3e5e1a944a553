//! What is to be added to one routine.

mod poison;

use std::collections::{BTreeMap, BTreeSet};

use eelrs_arch::graph::{BlockId, BlockMap, Destination, EdgeId, EdgeMap, Entrance, Graph};
use eelrs_arch::snippet::Location;
use eelrs_arch::{Addr, DelaySlot, Flow, Snippet};

use crate::analysis::OwnImport;

/// A counter that a service of the runtime finds by its key.
#[derive(Clone, Copy, Debug)]
pub(crate) struct KeyedCounter {
    pub(crate) service: u8,
    pub(crate) key: [i64; 2],
}

impl KeyedCounter {
    pub(crate) fn count(self, s: &mut Snippet) {
        let record = s.scratch();
        s.call(self.service, self.key[0], self.key[1], Some(record));
        s.count(Location::at(record, 0));
    }
}

/// A call of an import that goes straight to the file's own definition, as long as the loader has chosen that.
#[derive(Debug)]
pub(crate) struct BoundCall {
    pub(crate) import: OwnImport,
    /// These run before the call that goes straight there.
    pub(crate) if_own: Vec<Snippet>,
    /// These run before and after the call that goes by the loader's choice.
    pub(crate) before: Vec<Snippet>,
    pub(crate) after: Vec<Snippet>,
}

/// The snippets for one routine. Those at one place run in the order in which they were added.
#[derive(Debug)]
pub struct Edits<'g> {
    graph: &'g Graph,
    /// For each block, its snippets in order, each with the index of the instruction that it comes before. Those of
    /// a block's only way out have the index after the last, though they run before the jump or return.
    pub(crate) inside: BlockMap<Vec<(u32, Snippet)>>,
    pub(crate) on_edges: EdgeMap<Vec<Snippet>>,
    pub(crate) on_entrances: BTreeMap<(BlockId, Entrance), Vec<Snippet>>,
    pub(crate) bound_calls: BTreeMap<BlockId, BoundCall>,
    /// The blocks whose direct or bound call passes by the callee's [`Entrance::Unprepared`].
    pub(crate) prepared_calls: BTreeSet<BlockId>,
    /// Counts the jumps that take an entry beyond the known end of their table, and so go on in the original code.
    pub(crate) escapes: Option<KeyedCounter>,
    /// The instructions that are left out.
    pub(crate) deleted: BTreeSet<Addr>,
    /// The frame gets its [added word](crate::analysis::RoutineFacts::added_words).
    pub(crate) grows_frame: bool,
    /// How often each edge is thought to run, if the tool knows better than the analysis.
    pub(crate) weights: Option<EdgeMap<f32>>,
}

impl<'g> Edits<'g> {
    /// No edit yet.
    pub fn new(graph: &'g Graph) -> Self {
        let (inside, on_edges) = (graph.block_map(Vec::new()), graph.edge_map(Vec::new()));
        Self {
            graph,
            inside,
            on_edges,
            on_entrances: BTreeMap::new(),
            bound_calls: BTreeMap::new(),
            prepared_calls: BTreeSet::new(),
            escapes: None,
            deleted: BTreeSet::new(),
            grows_frame: false,
            weights: None,
        }
    }

    /// Says how often each edge runs, so that the busy ones get the cheap places.
    pub fn set_weights(&mut self, weights: EdgeMap<f32>) {
        assert_eq!(weights.len(), self.on_edges.len(), "there is one weight for each edge");
        self.weights = Some(weights);
    }

    /// Runs `snippet` before the instruction of `block` that has this index.
    pub fn before(&mut self, block: BlockId, index: usize, snippet: Snippet) {
        assert!(index < self.graph.instructions(block).len(), "the block has no such instruction");
        self.insert(block, index, snippet);
    }

    /// Runs `snippet` before the last instruction of `block`.
    pub fn before_last(&mut self, block: BlockId, snippet: Snippet) {
        self.insert(block, self.graph.instructions(block).len() - 1, snippet);
    }

    /// Runs `snippet` whenever control takes `edge`. After a call, that is once the call has returned.
    pub fn on_edge(&mut self, edge: EdgeId, snippet: Snippet) {
        let from = self.graph[edge].from;
        let is_only_way = self.graph.edges_from(from).len() == 1;
        match self.graph.last(from).flow {
            _ if snippet.is_empty() || self.graph[edge].to == Destination::Nowhere => {}
            Flow::Jump(_) | Flow::IndirectJump | Flow::Return if is_only_way => {
                self.insert(from, self.graph.instructions(from).len(), snippet);
            }
            _ => self.on_edges[edge].push(snippet),
        }
    }

    /// As [`Self::on_edge`], but after the delay slot of a jump that stays in the routine, which takes another jump.
    pub fn past_slot(&mut self, edge: EdgeId, snippet: Snippet) {
        let jump = self.graph.last(self.graph[edge].from);
        match jump.flow {
            Flow::Jump(_)
                if jump.slot != DelaySlot::None && self.graph[edge].target().is_some() && !snippet.is_empty() =>
            {
                self.on_edges[edge].push(snippet);
            }
            _ => self.on_edge(edge, snippet),
        }
    }

    /// Runs `snippet` whenever `block` is entered in this way, if it can be.
    pub fn on_entrance(&mut self, block: BlockId, entrance: Entrance, snippet: Snippet) {
        if !snippet.is_empty() && entrance.applies(self.graph[block].entrances) {
            self.on_entrances.entry((block, entrance)).or_default().push(snippet);
        }
    }

    /// Leaves out the instruction at `address`, after which control has to go on. A delay slot that always runs stays.
    pub fn delete(&mut self, address: Addr) {
        self.deleted.insert(address);
    }

    /// At each place, puts `first` before the first snippet that is `wanted`, and `last` after all.
    pub fn enclose(&mut self, [first, last]: [&Snippet; 2], wanted: impl Fn(&Snippet) -> bool) {
        let enclose = |snippets: &mut Vec<Snippet>| {
            if let Some(position) = snippets.iter().position(&wanted) {
                snippets.insert(position, first.clone());
                snippets.push(last.clone());
            }
        };
        for snippets in self.on_edges.values_mut().chain(self.on_entrances.values_mut()) {
            enclose(snippets);
        }
        for in_block in self.inside.values_mut() {
            for place in std::mem::take(in_block).chunk_by(|a, b| a.0 == b.0) {
                let mut snippets = place.iter().map(|(_, snippet)| snippet.clone()).collect();
                enclose(&mut snippets);
                in_block.extend(snippets.into_iter().map(|snippet| (place[0].0, snippet)));
            }
        }
    }

    fn insert(&mut self, block: BlockId, index: usize, snippet: Snippet) {
        if !snippet.is_empty() {
            let snippets = &mut self.inside[block];
            snippets.insert(snippets.partition_point(|(other, _)| *other as usize <= index), (index as u32, snippet));
        }
    }

    /// The snippets of `block` in order, each with the index of the instruction that it comes before.
    pub(crate) fn within(&self, block: BlockId) -> impl DoubleEndedIterator<Item = (usize, &Snippet)> {
        self.from(block, 0)
    }

    /// Those of them that come no earlier than just before the instruction with the index `first`.
    pub(crate) fn from(&self, block: BlockId, first: usize) -> impl DoubleEndedIterator<Item = (usize, &Snippet)> {
        let (last, all) = (self.graph.instructions(block).len() - 1, &self.inside[block]);
        all[all.partition_point(|(index, _)| last.min(*index as usize) < first)..]
            .iter()
            .map(move |(index, snippet)| (last.min(*index as usize), snippet))
    }

    pub(crate) fn at_entrance(&self, block: BlockId, entrance: Entrance) -> &[Snippet] {
        self.on_entrances.get(&(block, entrance)).map_or(&[], Vec::as_slice)
    }

    /// How many snippets there are, leaving aside those for calls from outside the new code.
    pub(crate) fn count_inner(&self) -> usize {
        let outside = self.on_entrances.iter().filter(|((_, entrance), _)| *entrance == Entrance::Outside);
        self.snippets().count() - outside.map(|(_, snippets)| snippets.len()).sum::<usize>()
    }

    pub(crate) fn snippets(&self) -> impl Iterator<Item = &Snippet> {
        let inside = self.inside.values().flatten().map(|(_, snippet)| snippet);
        inside.chain(self.on_edges.values().flatten()).chain(self.on_entrances.values().flatten())
    }
}
