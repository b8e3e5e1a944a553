//! The control-flow graph of one routine.
//!
//! Building a graph and slicing it depend on each other: a jump table adds blocks, and new blocks can undo what was
//! proved about a table. So the routine is walked and sliced in turn until the facts stop changing, and a fact that
//! once failed is never tried again.

mod jumps;
mod labels;
pub(crate) mod slice;
mod walk;

use std::collections::BTreeMap;
use std::ops::Range;

use eelrs_arch::graph::{BlockId, Destination, EdgeId, Entrances, Graph};
use eelrs_arch::{Addr, Flow, Instruction, SystemCall, Traits};
use rustc_hash::{FxHashMap, FxHashSet};

pub(crate) use self::jumps::{Cloning, Switch};
use self::jumps::{Pointee, Source};
use self::labels::Coverage;
use self::slice::{Point, Slicer};
use self::walk::{Facts, Walker};
use super::{Callee, Doubt, Library, Program, Survey, frame};
use crate::unwind::FrameTable;

/// Each round can uncover one more level of nested jump tables.
const MAX_ROUNDS: usize = 64;
/// A table of addresses that more jumps than this share belongs to a threaded interpreter. Its labels start paths of
/// their own, where edges from every jump to every label would tie all the handlers into one tangle.
const MAX_JUMPS_PER_TABLE: usize = 2;

/// What is known about a routine before it is explored.
pub(crate) struct Outline {
    pub(crate) fragments: Vec<Range<Addr>>,
    /// The ends of the fragments are declared, rather than just limits.
    pub(crate) has_size: bool,
    /// The main entry first.
    pub(crate) entries: Vec<Addr>,
}

impl Outline {
    fn contains(&self, address: Addr) -> bool {
        self.fragments.iter().any(|fragment| fragment.contains(&address))
    }

    fn starts_fragment(&self, address: Addr) -> bool {
        self.fragments.iter().any(|fragment| fragment.start == address)
    }
}

/// What exploring a routine needs to know about the rest of the program.
pub(crate) trait Surroundings {
    fn program(&self) -> &Program<'_>;
    fn survey(&self) -> &Survey;
    fn never_returns(&self, routine: Addr) -> bool;
    fn starts_region(&self, address: Addr) -> bool;
    /// Whether the code there is declared, but not as a routine by name.
    fn may_be_fragment(&self, address: Addr) -> bool;
    /// Whether the code there is certainly a fragment of some routine.
    fn is_cold(&self, address: Addr) -> bool;
}

/// Where the indirect jumps of a routine that have no table may land within it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dispatch {
    /// Nowhere: they are tail calls, or there are none.
    #[default]
    None,
    /// At labels whose address is taken.
    Labels,
    /// At any instruction, so each is a block with a label, and targets are translated at run time.
    Anywhere,
}

/// An explored routine.
#[derive(Clone, Default)]
pub(crate) struct Body {
    pub(crate) graph: Graph,
    /// For each block, what its last instruction calls, or jumps to indirectly.
    callees: Vec<Callee>,
    /// The calls and jumps that load the address of an import, each with the word that it is in. Sorted.
    pub(crate) import_slots: Vec<(Addr, Addr)>,
    /// What its calls through pointers reach if the pointer was only spilled, and not changed by other code.
    pub(crate) likely_callees: Vec<Addr>,
    /// By the address of the jump.
    pub(crate) switches: BTreeMap<Addr, Switch>,
    pub(crate) dispatch: Dispatch,
    /// The labels whose address is taken, sorted.
    pub(crate) labels: Vec<Addr>,
    /// Instructions that are only a guess, and might be data. Their bytes must stay as they are.
    pub(crate) guessed: FxHashSet<Addr>,
    /// Its original code may still run, entered through bytes that were taken for data.
    pub(crate) may_leak: bool,
    /// Landing pads outside it, each with the start of the fragment that uses it.
    pub(crate) foreign_pads: Vec<(Addr, Addr)>,
    pub(crate) doubt: Option<Doubt>,
}

impl Body {
    pub(crate) fn callee(&self, block: BlockId) -> Callee {
        self.callees[block.index()]
    }

    /// Whether `block` ends in a jump whose target is known only at run time.
    pub(crate) fn is_computed(&self, block: BlockId) -> bool {
        self.callee(block) == Callee::Unknown
            && self.graph.edges_from(block).any(|edge| self.graph[edge].to == Destination::Computed)
    }

    /// What `edge` jumps to, if it is a tail call or a computed jump.
    pub(crate) fn tail_callee(&self, program: &Program<'_>, edge: EdgeId) -> Option<Callee> {
        match self.graph[edge].to {
            Destination::Outside(target) => Some(program.callee_at(target)),
            Destination::Computed => Some(self.callee(self.graph[edge].from)),
            _ => None,
        }
    }

    /// The blocks that end in a call, each with what it calls.
    pub(crate) fn calls(&self) -> impl Iterator<Item = (BlockId, Callee)> {
        let calls = self.graph.blocks().filter(|&block| self.graph.last(block).flow.is_call());
        calls.map(|block| (block, self.callee(block)))
    }

    /// The same routine with `graph`, whose blocks are copies of the `origins`.
    pub(crate) fn with_graph(&self, graph: Graph, origins: &[BlockId]) -> Self {
        let callees = origins.iter().map(|&origin| self.callee(origin)).collect();
        Self { graph, callees, ..self.clone() }
    }

    /// Whether some of its code may be missing from the graph.
    pub(crate) fn is_opaque(&self) -> bool {
        use Doubt::*;
        matches!(self.doubt, Some(Undecodable(_) | TooInvolved | CallsInside(_) | CalleeChangesReturn(_)))
    }

    /// The end of the last of its instructions in `range`.
    pub(crate) fn end_within(&self, range: &Range<Addr>) -> Option<Addr> {
        let lasts = self.graph.blocks().rev().map(|block| self.graph.last(block));
        lasts.filter(|last| range.contains(&last.address)).map(Instruction::end).next()
    }

    pub(crate) fn instruction_at(&self, address: Addr) -> Option<&Instruction> {
        let all = self.graph.all_instructions();
        let near = all.partition_point(|instruction| instruction.address < address);
        // Where blocks overlap, instructions are slightly out of order.
        all[near.saturating_sub(4)..].iter().take(8).find(|instruction| instruction.address == address)
    }
}

/// What slicing one graph found.
#[derive(Default)]
struct Findings {
    callees: Vec<Callee>,
    import_slots: Vec<(Addr, Addr)>,
    switches: BTreeMap<Addr, Switch>,
    stops: FxHashSet<Addr>,
    /// Jumps whose target is not known.
    computed: Vec<Addr>,
    has_arithmetic: bool,
}

struct Explorer<'a, S> {
    around: &'a S,
    outline: &'a Outline,
    frames: Vec<(Range<Addr>, FrameTable<'a>)>,
    facts: Facts,
    /// Jumps and calls about which something was believed that did not hold.
    refuted: FxHashSet<Addr>,
    body: Body,
}

/// Builds the graph of a routine.
pub(crate) fn explore<S: Surroundings>(around: &S, outline: &Outline) -> Body {
    let (frames, facts, refuted, body) = Default::default();
    let mut explorer = Explorer { around, outline, frames, facts, refuted, body };
    explorer.facts.roots.extend(outline.entries.iter().map(|&entry| (entry, Entrances::CALL)));
    explorer.read_frames();
    let mut walker = Walker::new(around, outline);
    for round in 1.. {
        let (graph, undecodable) = walker.walk(&explorer.facts);
        let is_settled = !explorer.learn(&graph);
        if is_settled || round == MAX_ROUNDS {
            explorer.body.graph = graph;
            let doubt = if is_settled { undecodable.map(Doubt::Undecodable) } else { Some(Doubt::TooInvolved) };
            explorer.body.doubt = explorer.body.doubt.take().or(doubt).or_else(|| explorer.check());
            break;
        }
    }
    Body { switches: explorer.facts.switches, ..explorer.body }
}

impl<S: Surroundings> Explorer<'_, S> {
    fn read_frames(&mut self) {
        let frames = &self.around.program().frames;
        for fragment in &self.outline.fragments {
            let Some(frame) = frames.covering(fragment.start) else { continue };
            match frames.evaluate(frame) {
                _ if frame.is_signal_frame => self.body.doubt = Some(Doubt::SignalReturn),
                Err(error) => self.body.doubt = Some(Doubt::Unwind(error.to_string())),
                Ok(table) => {
                    for pad in table.landing_pads() {
                        if self.outline.contains(pad) {
                            *self.facts.roots.entry(pad).or_default() |= Entrances::LANDING_PAD;
                        } else {
                            self.body.foreign_pads.push((fragment.start, pad));
                        }
                    }
                    self.frames.push((fragment.clone(), table));
                }
            }
        }
    }

    /// Slices `graph` and updates the facts. Returns whether they changed.
    fn learn(&mut self, graph: &Graph) -> bool {
        let slicer = Slicer::new(self.around.program(), graph);
        let mut found = self.slice(&slicer);
        self.body.callees = std::mem::take(&mut found.callees);
        self.body.import_slots = std::mem::take(&mut found.import_slots);
        self.body.import_slots.sort_unstable();
        self.body.likely_callees = jumps::likely_callees(&slicer, &self.body.callees);
        // What is no longer reached is simply forgotten; what is reached and no longer holds is refuted.
        let is_reached = |address: &Addr| graph.blocks().any(|block| graph.last(block).address == *address);
        let lost_stops = self.facts.stops.difference(&found.stops);
        let lost_switches = self.facts.switches.keys().filter(|jump| !found.switches.contains_key(jump));
        self.refuted.extend(lost_stops.chain(lost_switches).filter(|address| is_reached(address)));
        if found.stops != self.facts.stops || found.switches != self.facts.switches {
            (self.facts.stops, self.facts.switches) = (found.stops, found.switches);
            return true;
        }

        let has_pointers = |fragment: &Range<Addr>| {
            let pointers = self.around.survey().pointers_into(fragment.clone());
            pointers.iter().any(|pointer| pointer.target != self.outline.entries[0])
        };
        if self.facts.all_are_labels || found.computed.is_empty() && !self.outline.fragments.iter().any(has_pointers) {
            return false;
        }
        let coverage = Coverage::new(self.around, self.outline, graph);
        let labels = coverage.labels(&self.facts, &slicer, !found.computed.is_empty());
        self.body.may_leak = labels.has_unexplained;
        let known = self.body.labels.len();
        self.body.labels.extend(&labels.code);
        self.body.labels.sort_unstable();
        self.body.labels.dedup();
        if self.body.labels.len() > known {
            labels.code.iter().for_each(|&label| *self.facts.roots.entry(label).or_default() |= Entrances::LABEL);
            return true;
        }

        if found.computed.is_empty() {
            return false;
        }
        let stays_inside = self.body.labels.is_empty() && {
            let framed = frame::jumps_within_frame(slicer.program, graph);
            found.computed.iter().any(|jump| self.has_frame_at(*jump) || framed.contains(jump))
        };
        if found.has_arithmetic || stays_inside || labels.has_unexplained || labels.are_computed_with(&slicer) {
            self.dispatch_anywhere(graph, &coverage);
            return true;
        }
        self.body.dispatch = if self.body.labels.is_empty() { Dispatch::None } else { Dispatch::Labels };
        false
    }

    /// Gives up on knowing where indirect jumps land. Tables go too, since any block can now come before any other.
    fn dispatch_anywhere(&mut self, graph: &Graph, coverage: &Coverage<'_, S>) {
        let known: FxHashSet<Addr> = graph.all_instructions().iter().map(|instruction| instruction.address).collect();
        for start in graph.blocks().map(|block| graph.address(block)).chain(coverage.possible_code()) {
            self.facts.roots.entry(start).or_default();
        }
        self.facts.switches.clear();
        self.facts.stops.clear();
        self.facts.all_are_labels = true;
        self.body.dispatch = Dispatch::Anywhere;
        let (all, _) = Walker::new(self.around, self.outline).walk(&self.facts);
        let addresses = all.all_instructions().iter().map(|instruction| instruction.address);
        self.body.guessed = addresses.filter(|address| !known.contains(address)).collect();
    }

    /// Whether the unwind table says that the routine has a frame at `address`, so that a jump there is no tail call.
    fn has_frame_at(&self, address: Addr) -> bool {
        let table = self.frames.iter().find(|(range, _)| range.contains(&address));
        // A delay slot may still take the frame down.
        let has_slot = self.around.program().abi().slot_size > 0;
        !has_slot && table.is_some_and(|(_, table)| !table.is_entry_row(table.row_at(address)))
    }

    fn slice(&self, slicer: &Slicer<'_>) -> Findings {
        let (graph, program, survey) = (slicer.graph, slicer.program, self.around.survey());
        let mut found = Findings { callees: vec![Callee::Unknown; graph.len()], ..Findings::default() };
        let mut absolute_jumps: FxHashMap<Addr, Vec<Addr>> = FxHashMap::default();
        for block in graph.blocks() {
            let (last, point) = (graph.last(block), Point::before_last(graph, block));
            let is_open = !self.refuted.contains(&last.address) && !self.facts.all_are_labels;
            let callee = match last.flow {
                Flow::Call(target) => program.callee_at(target),
                Flow::SystemCall => {
                    let number = slicer.constant(program.abi().system_call_number, point);
                    Callee::System(number.map(|number| (program.abi().system_call)(number as u64)))
                }
                Flow::IndirectCall | Flow::IndirectJump => match jumps::source(slicer, block) {
                    Source::Fixed(Callee::Routine(target))
                        if last.flow == Flow::IndirectJump && self.outline.contains(target) =>
                    {
                        found.computed.push(last.address);
                        found.has_arithmetic = true;
                        Callee::Unknown
                    }
                    Source::Fixed(callee) => callee,
                    Source::Bound(slot) => {
                        found.import_slots.push((last.address, slot));
                        program.import_at(slot).unwrap_or(Callee::Unknown)
                    }
                    _ if last.flow == Flow::IndirectCall => Callee::Unknown,
                    Source::Table(read) => {
                        let switch =
                            || read.switch(slicer, survey.next_mention(read.table), |target| self.pointee(target));
                        match is_open.then(switch).flatten() {
                            Some(switch) => {
                                if read.is_absolute() {
                                    absolute_jumps.entry(read.table).or_default().push(last.address);
                                }
                                found.switches.insert(last.address, switch);
                            }
                            None => {
                                found.computed.push(last.address);
                                found.has_arithmetic |= !read.is_absolute();
                            }
                        }
                        Callee::Unknown
                    }
                    source => {
                        found.computed.push(last.address);
                        found.has_arithmetic |= matches!(source, Source::Arithmetic);
                        Callee::Unknown
                    }
                },
                _ => continue,
            };
            found.callees[block.index()] = callee;
            if is_open && last.flow.is_call() && self.stops(slicer, point, callee) {
                found.stops.insert(last.address);
            }
        }
        for (table, jumps) in absolute_jumps {
            // Other code that reads the table may hand its entries to any jump.
            if jumps.len() > MAX_JUMPS_PER_TABLE || survey.mentions_of(table) > jumps.len() {
                found.switches.retain(|jump, _| !jumps.contains(jump));
                found.computed.extend(jumps);
            }
        }
        found
    }

    /// Whether a call whose callee or arguments took slicing to find does not return.
    fn stops(&self, slicer: &Slicer<'_>, call: Point, callee: Callee) -> bool {
        let is_indirect = slicer.instruction(call).flow == Flow::IndirectCall;
        match callee {
            Callee::Import(Library::ExitOnStatus) => {
                slicer.argument(slicer.program.abi().first_argument, call).is_some_and(|status| status as i32 != 0)
            }
            Callee::Import(import) => is_indirect && !import.may_return(),
            Callee::Routine(routine) => is_indirect && self.around.never_returns(routine),
            Callee::System(call) => matches!(call, Some(SystemCall::ExitProcess | SystemCall::ExitThread)),
            Callee::Unknown => false,
        }
    }

    fn pointee(&self, target: Addr) -> Pointee {
        let is_boundary = self.around.survey().is_boundary(target);
        if self.outline.has_size && self.outline.fragments.iter().any(|fragment| fragment.end == target) {
            Pointee::Unreachable
        } else if !is_boundary {
            Pointee::Nonsense
        } else if self.outline.contains(target) && target != self.outline.entries[0] || self.around.is_cold(target) {
            Pointee::Own
        } else if self.around.starts_region(target) {
            Pointee::Routine
        } else if self.around.may_be_fragment(target) {
            Pointee::Distant
        } else {
            Pointee::Nonsense
        }
    }

    /// Unwinders look up the last byte of a call, and new code gets the call site of the first.
    fn splits_call_site(&self, call: &Instruction) -> bool {
        let slot_size = u64::from(self.around.program().abi().slot_size);
        let end = if slot_size == 0 { call.end() } else { call.address + 2 * slot_size };
        let mut tables = self.frames.iter().filter(|(fragment, _)| fragment.contains(&end.offset(-1)));
        tables.any(|(fragment, table)| {
            fragment.contains(&call.address) && table.call_site_at(call.address) != table.call_site_at(end.offset(-1))
        })
    }

    /// What is wrong with the finished graph, if anything.
    fn check(&self) -> Option<Doubt> {
        let graph = &self.body.graph;
        let is_inside = |target: Addr| self.outline.has_size && self.outline.contains(target);
        let ends = self.around.program().image.segments().iter().map(|segment| segment.address + segment.memory_size);
        let end = ends.max().unwrap_or(Addr(0));
        let is_beyond = |target: Addr| target >= end && target - end < 1 << 31;
        let in_instructions = graph.all_instructions().iter().find_map(|instruction| match instruction.flow {
            _ if instruction.traits.contains(Traits::IMMOVABLE) => Some(Doubt::Immovable(instruction.address)),
            // The new segments go there.
            Flow::Call(target) | Flow::Jump(target) | Flow::Branch(target) if is_beyond(target) => {
                Some(Doubt::Immovable(instruction.address))
            }
            _ if instruction.flow.is_call() && self.splits_call_site(instruction) => {
                Some(Doubt::Unwind(format!("a call site starts or ends within the call at {}", instruction.address)))
            }
            Flow::Call(target) if is_inside(target) && target != self.outline.entries[0] => {
                Some(Doubt::CallsInside(instruction.address))
            }
            Flow::Call(target) if target == instruction.end() && graph.block_at(target).is_some() => {
                Some(Doubt::CallsInside(instruction.address))
            }
            _ => None,
        });
        let returns_from_signal = self.body.callees.contains(&Callee::System(Some(SystemCall::SignalReturn)));
        let foreign_pad = self.body.foreign_pads.first();
        in_instructions.or(returns_from_signal.then_some(Doubt::SignalReturn)).or_else(|| {
            foreign_pad.map(|(_, pad)| Doubt::Unwind(format!("the landing pad at {pad} is in another routine")))
        })
    }
}
