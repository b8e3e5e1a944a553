//! From path counters to the paths that ran.
//!
//! A path that runs through a call which may not come back is counted more than once: at the checkpoint before each
//! such call, and at its end. So each count answers only for its *last segment*, the part after the last checkpoint
//! that the path passed. The segments add up to exactly what ran, whether or not the path ever finished.

use std::fmt;

use eelrs_runtime::format::{Encoder, Sink};
use eelrs_runtime::interface::Kind;
use rustc_hash::FxHashMap;

use super::costs::{Costs, Merge};
use super::counts::reduce;
use super::{Way, add, sum};
use crate::map::{Arrival, Block, Departure, End, EndKind, Numbering, Path, Pin, ProgramMap, Routine};

/// Names a path within its routine, in every profile of the same rewritten file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PathId {
    /// Index into the routine's ends.
    pub(super) end: u32,
    pub(super) number: u64,
}

impl fmt::Display for PathId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.end, self.number)
    }
}

/// The summed path counters of one object.
#[derive(Debug, Default)]
pub(super) struct PathCounters {
    /// The ends of all routines, in order.
    ends: Vec<EndPlace>,
    /// Where each run of static counters starts, with the index in `ends` and the number of its first path; sorted.
    static_ends: Vec<(u64, u32, u64)>,
    /// By routine. Every key is a path that exists.
    tallies: Vec<PathTally>,
}

/// The paths of one routine, in all contexts or in one.
#[derive(Clone, Debug, Default)]
pub struct PathTally {
    pub(super) counts: FxHashMap<PathId, u64>,
    pub(super) costs: FxHashMap<PathId, Costs>,
    /// For the paths that had no record, the counters of [`Kind::Steps`]. Empty if there were none.
    pub(super) steps: Vec<u64>,
}

#[derive(Debug)]
struct EndPlace {
    routine: usize,
    end: u32,
    paths: u64,
}

impl PathCounters {
    pub fn new(map: &ProgramMap) -> Self {
        let mut ends = Vec::new();
        let mut static_ends = Vec::new();
        let has_paths = |routine: &Routine| (map.paths || map.trace) && !routine.ends.is_empty();
        for (index, routine) in map.routines.iter().enumerate().filter(|(_, routine)| has_paths(routine)) {
            let numbering = Numbering::new(&routine.blocks);
            let pinned = |pin: &Pin| Some((pin.counter?.into(), ends.len() as u32 + pin.end, pin.number));
            static_ends.extend(routine.pins.iter().filter_map(pinned));
            for (end, &End { from, first_counter, .. }) in (0..).zip(&routine.ends) {
                let paths = numbering.as_ref().map_or(0, |numbering| numbering.paths_to(from.block));
                if let Some(first) = first_counter.filter(|_| paths > 0) {
                    static_ends.push((first.into(), ends.len() as u32, 0));
                }
                ends.push(EndPlace { routine: index, end, paths });
            }
        }
        static_ends.sort_unstable();
        Self { ends, static_ends, tallies: vec![PathTally::default(); map.routines.len()] }
    }

    /// How many paths each end has.
    pub fn paths_by_end(&self) -> impl Iterator<Item = u64> {
        self.ends.iter().map(|place| place.paths)
    }

    /// The routine and the id of a path, if it exists. `end` is among those of all routines.
    pub fn find(&self, end: u32, number: u64) -> Option<(usize, PathId)> {
        let place = self.ends.get(end as usize).filter(|place| number < place.paths)?;
        Some((place.routine, PathId { end: place.end, number }))
    }

    /// `None` if there is no such path.
    pub fn add_costs(&mut self, end: u32, number: u64, costs: Costs) -> Option<()> {
        let (routine, id) = self.find(end, number)?;
        self.tallies[routine].costs.entry(id).or_default().merge(&costs);
        Some(())
    }

    pub fn total_costs(&self, routine: usize) -> Costs {
        self.tallies.get(routine).into_iter().flat_map(|tally| tally.costs.values()).copied().sum()
    }

    /// `None` if there is no such path.
    pub fn add(&mut self, end: u32, number: u64, count: u64) -> Option<()> {
        let (routine, id) = self.find(end, number)?;
        add(self.tallies[routine].counts.entry(id).or_default(), count);
        Some(())
    }

    /// `None` if no routine starts at this `end`, or has such a counter.
    pub fn add_step(&mut self, map: &ProgramMap, end: u32, index: u64, count: u64) -> Option<()> {
        let place = self.ends.get(end as usize).filter(|place| place.end == 0 && place.paths > 0)?;
        let (routine, steps) = (&map.routines[place.routine], &mut self.tallies[place.routine].steps);
        if steps.is_empty() {
            steps.resize(routine.ends.len() + routine.blocks.iter().map(|it| it.arrivals.len()).sum::<usize>(), 0);
        }
        steps.get_mut(index as usize).map(|step| add(step, count))
    }

    pub fn encode_steps(&self, encoder: &mut Encoder<impl Sink>) {
        for (end, place) in (0..).zip(&self.ends).filter(|(_, place)| place.end == 0) {
            encoder.counters(Kind::Steps.key(end), self.tallies[place.routine].steps.iter().copied().enumerate());
        }
    }

    /// `None` if no path has this counter.
    pub fn add_static(&mut self, index: u64, count: u64) -> Option<()> {
        let after = self.static_ends.partition_point(|&(first, ..)| first <= index);
        let (first, end, number) = self.static_ends[after.checked_sub(1)?];
        self.add(end, number.checked_add(index - first)?, count)
    }

    pub fn subtract(&mut self, earlier: &Self) {
        for (tally, earlier) in self.tallies.iter_mut().zip(&earlier.tallies) {
            tally.counts.retain(|id, count| reduce(count, earlier.counts.get(id)));
            tally.costs.retain(|id, costs| earlier.costs.get(id).is_none_or(|less| costs.reduce(less)));
            let mut has_steps = false;
            for (index, step) in tally.steps.iter_mut().enumerate() {
                has_steps |= reduce(step, earlier.steps.get(index));
            }
            if !has_steps {
                tally.steps.clear();
            }
        }
    }

    pub fn encode(&self, encoder: &mut Encoder<impl Sink>) {
        for (routine, PathTally { counts, costs, .. }) in self.tallies.iter().enumerate() {
            let first_end = self.ends.partition_point(|place| place.routine < routine) as u32;
            let mut sorted: Vec<_> = counts.iter().collect();
            sorted.sort_unstable();
            for (id, &count) in sorted {
                encoder.path(first_end + id.end, id.number, count);
            }
            let mut sorted: Vec<_> = costs.iter().collect();
            sorted.sort_unstable_by_key(|&(id, _)| id);
            for (id, costs) in sorted {
                encoder.sums(Kind::PathCost.key(first_end + id.end), 0, id.number, &mut costs.0.into_iter());
            }
        }
    }

    pub fn of<'a>(&'a self, map: &'a ProgramMap, index: usize) -> Option<RoutinePaths<'a>> {
        let tally = self.tallies.get(index).filter(|tally| !(tally.counts.is_empty() && tally.steps.is_empty()))?;
        let routine = &map.routines[index];
        let mut checkpoints = vec![None; routine.blocks.len()];
        for (index, end) in (0..).zip(&routine.ends).filter(|(_, end)| end.kind == EndKind::Checkpoint) {
            checkpoints[end.from.block as usize] = Some(index);
        }
        Some(RoutinePaths { routine, numbering: Numbering::new(&routine.blocks)?, checkpoints, tally, measured: None })
    }
}

/// The path counts of one routine.
#[derive(Debug)]
pub struct RoutinePaths<'a> {
    routine: &'a Routine,
    numbering: Numbering<'a>,
    /// For each block, the index of its checkpoint end.
    checkpoints: Vec<Option<u32>>,
    pub(super) tally: &'a PathTally,
    /// The routine's own time, if its paths were timed in laps.
    pub(super) measured: Option<super::laps::OwnTime>,
}

/// A path that ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    /// Which path.
    pub id: PathId,
    /// How often.
    pub count: u64,
    /// Its length in instructions, without those of its callees.
    pub length: u64,
    /// How it starts.
    pub start: Arrival,
    /// How it ends.
    pub end: EndKind,
    /// What all its executions have cost, without their callees.
    pub costs: Costs,
}

impl Run {
    /// It stops at a call from which it did not go on.
    pub fn is_unfinished(&self) -> bool {
        self.end == EndKind::Checkpoint
    }

    /// It is one piece of a longer path.
    pub fn is_split(&self) -> bool {
        matches!(self.start, Arrival::Cut | Arrival::Cold | Arrival::Resumed(_))
            || matches!(self.end, EndKind::Cut(_) | EndKind::Cold(_))
    }

    /// How it leaves each of its `blocks`. It has no way out of the last if it ends in a call or a trap.
    pub fn ways<'b>(&self, blocks: &'b [u32]) -> impl Iterator<Item = (u32, Way)> + use<'b> {
        let ways = blocks.iter().skip(1).map(|&next| Way::Block(next)).chain(Way::of(self.end));
        blocks.iter().copied().zip(ways)
    }

    /// The word for how it starts.
    pub fn start_name(&self) -> &'static str {
        match self.start {
            Arrival::Entry => "entry",
            Arrival::Edge(_) => "edge",
            Arrival::Loop => "loop",
            Arrival::Cut => "cut",
            Arrival::Cold => "cold",
            Arrival::Label => "label",
            Arrival::LandingPad => "exception",
            Arrival::Returned(_) => "returned",
            Arrival::Resumed(_) => "resumed",
        }
    }

    /// The word for how it ends.
    pub fn end_name(&self) -> &'static str {
        match self.end {
            EndKind::Return => "return",
            EndKind::Jump => "jump",
            EndKind::Loop(_) => "loop",
            EndKind::Cut(_) => "cut",
            EndKind::Cold(_) => "cold",
            EndKind::Stop => "stop",
            EndKind::Checkpoint => "call",
        }
    }

    /// The instructions of all its executions.
    pub fn executed(&self) -> u64 {
        self.count.saturating_mul(self.length)
    }
}

/// Instructions that a path runs in a row.
enum Piece<'a> {
    Block(&'a Block),
    /// The annulled delay slot that follows this block.
    SlotAfter(&'a Block),
}

/// Where the last segment of a path begins.
pub(super) enum SegmentStart {
    /// At the start of the path, in this block.
    Start(Arrival, u32),
    /// Just after the path so far was counted under this id.
    After(PathId),
}

const ONLY_VALID_IDS: &str = "path numbers are checked as they are added";

impl<'a> RoutinePaths<'a> {
    /// The routine that the paths run through.
    pub fn routine(&self) -> &'a Routine {
        self.routine
    }

    /// The paths that ran, by id. A checkpoint stands for the paths that got to it and no further.
    pub fn runs(&self) -> Vec<Run> {
        self.runs_in(self.tally)
    }

    /// Likewise the paths of the routine that ran in [one context](super::Object::paths_by_context).
    pub fn runs_in(&self, tally: &PathTally) -> Vec<Run> {
        self.listed(tally, false)
    }

    /// The [runs](Self::runs), and with a count of zero the checkpoints from which all went on.
    pub fn runs_and_prefixes(&self) -> Vec<Run> {
        self.listed(self.tally, true)
    }

    fn listed(&self, PathTally { counts, costs, .. }: &PathTally, with_prefixes: bool) -> Vec<Run> {
        let mut continued = FxHashMap::<PathId, u64>::default();
        for (&id, &count) in counts {
            if let SegmentStart::After(prefix) = self.walk_last_segment(id, |_, _| ()) {
                add(continued.entry(prefix).or_default(), count);
            }
        }
        // More continuations than arrivals means that a forked child finished what its parent began.
        let remaining = counts.iter().map(|(id, count)| (*id, count.saturating_sub(*continued.get(id).unwrap_or(&0))));
        // Where paths had no record, a checkpoint does not show whether they went on.
        let is_unknown = |id| !self.tally.steps.is_empty() && self.end(id).kind == EndKind::Checkpoint;
        let remaining = remaining.map(|(id, count)| (id, if is_unknown(id) { 0 } else { count }));
        let run = |(id, count)| Run { count, costs: costs.get(&id).copied().unwrap_or_default(), ..self.run(id) };
        let mut runs: Vec<_> = remaining.filter(|&(_, count)| count > 0 || with_prefixes).map(run).collect();
        runs.sort_unstable_by_key(|run| run.id);
        if let Some(measured) = self.measured {
            self.share_out(&mut runs, measured);
        }
        runs
    }

    /// The blocks of one of the [runs](Self::runs), in order.
    pub fn blocks(&self, run: &Run) -> Vec<u32> {
        let path = self.decode(run.id);
        path.edges.iter().map(|edge| edge.block).chain([path.last]).collect()
    }

    /// The addresses of its [blocks](Self::blocks).
    pub fn block_addresses(&self, run: &Run) -> Vec<u64> {
        self.blocks(run).into_iter().map(|block| self.routine.blocks[block as usize].address).collect()
    }

    /// The addresses of the instructions of a path's last segment, in the order in which they run.
    pub fn segment_addresses(&self, id: PathId) -> Vec<u64> {
        let mut backwards = Vec::new();
        self.walk_segment_pieces(id, |piece| match piece {
            Piece::SlotAfter(block) => backwards.push(block.address + block.size()),
            Piece::Block(block) => backwards.extend(block.addresses().collect::<Vec<_>>().into_iter().rev()),
        });
        backwards.reverse();
        backwards
    }

    /// How many of those there are.
    pub fn segment_length(&self, id: PathId) -> u64 {
        let mut length = 0;
        self.walk_segment_pieces(id, |piece| match piece {
            Piece::SlotAfter(_) => length += 1,
            Piece::Block(block) => length += block.sizes.len() as u64,
        });
        length
    }

    /// Visits the last segment backwards.
    fn walk_segment_pieces(&self, id: PathId, mut visit: impl FnMut(Piece<'_>)) {
        let mut take = |block: Option<u32>, edge: Option<Departure>| {
            if let Some(block) = block {
                visit(Piece::Block(&self.routine.blocks[block as usize]));
            }
            if let Some(from) = edge
                && from.slot != 0
            {
                visit(Piece::SlotAfter(&self.routine.blocks[from.block as usize]));
            }
        };
        take(None, Some(self.end(id).from));
        let start = self.walk_last_segment(id, |block, edge| take(Some(block), edge));
        if let SegmentStart::Start(Arrival::Returned(from) | Arrival::Resumed(from), _) = start {
            take(None, Some(from));
        }
    }

    /// One execution of a path that has been counted, without costs.
    pub fn run(&self, id: PathId) -> Run {
        let path = self.decode(id);
        let end = self.end(id);
        let slot = |from: &Departure| u64::from(from.slot != 0);
        let block_and_slot =
            |from: &Departure| self.routine.blocks[from.block as usize].sizes.len() as u64 + slot(from);
        let leading = match &path.start {
            Arrival::Returned(from) | Arrival::Resumed(from) => slot(from),
            _ => 0,
        };
        let length = leading + sum(path.edges.iter().chain([&end.from]).map(block_and_slot));
        Run { id, count: 1, length, start: path.start, end: end.kind, costs: Costs::default() }
    }

    fn decode(&self, id: PathId) -> Path {
        self.numbering.decode(self.end(id).from.block, id.number).expect(ONLY_VALID_IDS)
    }

    pub(super) fn end(&self, id: PathId) -> End {
        self.routine.ends[id.end as usize]
    }

    /// Visits the blocks of a path's last segment backwards, each with the edge that the path continues along to
    /// get there. The segment is empty if the path ends just after a checkpoint of its last block.
    pub(super) fn walk_last_segment(&self, id: PathId, mut visit: impl FnMut(u32, Option<Departure>)) -> SegmentStart {
        let (mut block, mut number) = (self.end(id).from.block, id.number);
        loop {
            let is_counted = |&end: &u32| self.routine.pins.binary_search(&Pin { end, number, counter: None }).is_err();
            if let Some(end) = self.checkpoints[block as usize].filter(|&end| end != id.end).filter(is_counted) {
                return SegmentStart::After(PathId { end, number });
            }
            match self.numbering.step_back(block, number).expect(ONLY_VALID_IDS) {
                (Arrival::Edge(from), before) => {
                    visit(block, Some(from));
                    (block, number) = (from.block, before);
                }
                (start, _) => {
                    visit(block, None);
                    return SegmentStart::Start(start, block);
                }
            }
        }
    }
}
