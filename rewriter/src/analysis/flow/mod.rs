//! The control-flow graph of one routine.
//!
//! Building a graph and slicing it depend on each other: a jump table adds blocks, and new blocks can undo what was
//! proved about a table. So the routine is walked and sliced in turn until the facts stop changing, and a fact that
//! once failed is never tried again.

mod bases;
mod handovers;
mod jumps;
mod labels;
mod nonsense;
pub(crate) mod slice;
mod tables;
mod unproven;
mod walk;

use std::collections::BTreeMap;
use std::ops::Range;

use eelrs_arch::graph::{BlockId, Destination, EdgeId, Entrances, Graph};
use eelrs_arch::{Addr, Flow, Instruction, SystemCall, Traits};
use rustc_hash::{FxHashMap, FxHashSet};

pub(crate) use self::handovers::Handover;
use self::handovers::Made;
use self::jumps::Source;
pub(crate) use self::jumps::{Cloning, Switch};
use self::labels::Coverage;
use self::slice::{Point, Slicer};
use self::walk::{Facts, Walker};
use super::{Callee, Doubt, Library, Program, Recovery, Survey, frame};
use crate::ranges;
use crate::unwind::FrameTable;

/// Each round can uncover one more level of nested jump tables.
const MAX_ROUNDS: usize = 64;

/// What is known about a routine before it is explored.
pub(crate) struct Outline {
    /// Sorted.
    pub(crate) fragments: Vec<Range<Addr>>,
    /// The ends of the fragments are declared, rather than just limits.
    pub(crate) has_size: bool,
    /// The main entry first.
    pub(crate) entries: Vec<Addr>,
}

impl Outline {
    /// The index of the fragment around `address`.
    fn fragment_at(&self, address: Addr) -> Option<usize> {
        ranges::position(&self.fragments, address)
    }

    pub(crate) fn contains(&self, address: Addr) -> bool {
        self.fragment_at(address).is_some()
    }

    fn starts_fragment(&self, address: Addr) -> bool {
        self.fragment_at(address).is_some_and(|index| self.fragments[index].start == address)
    }

    fn ends_fragment(&self, address: Addr) -> bool {
        self.fragment_at(address.offset(-1)).is_some_and(|index| self.fragments[index].end == address)
    }
}

/// What exploring a routine needs to know about the rest of the program.
pub(crate) trait Surroundings {
    fn program(&self) -> &Program<'_>;
    fn survey(&self) -> &Survey;
    fn recovery(&self) -> Recovery;
    fn never_returns(&self, routine: Addr) -> bool;
    fn starts_region(&self, address: Addr) -> bool;
    /// Whether the code there is declared, but not as a routine by name, and nothing leads to it but the routine with
    /// this outline and that routine's `table`.
    fn is_orphan(&self, address: Addr, outline: &Outline, table: &Range<Addr>) -> bool;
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
    /// Code outside it that its tables lead to, where the graph has no edge for that. Each comes after its jump.
    pub(crate) foreign_cases: Vec<(Addr, Addr)>,
    /// Code outside it that its computed jumps count their targets from.
    pub(crate) foreign_bases: Vec<Addr>,
    /// A jump or call through a table of distances that does not start where the code says, and leads out of it.
    pub(crate) stray_jump: Option<Addr>,
    /// The jumps and returns that go with a return address of its own making.
    pub(crate) handovers: BTreeMap<Addr, Handover>,
    /// The code outside it that those addresses lead to, each after its jump or return.
    pub(crate) handed_to: Vec<(Addr, Addr)>,
    /// The last instructions of blocks that may be left by an exception or by a jump out of a signal handler, whatever
    /// they call.
    pub(crate) side_exits: FxHashSet<Addr>,
    pub(crate) call_sites: CallSites,
    pub(crate) doubt: Option<Doubt>,
}

/// How many call sites of a routine have a landing pad.
#[derive(Clone, Copy, Default)]
pub(crate) struct CallSites {
    pub(crate) all: usize,
    /// Those that are there for an instruction which may fault.
    pub(crate) without_call: usize,
}

impl Body {
    pub(crate) fn callee(&self, block: BlockId) -> Callee {
        self.callees[block.index()]
    }

    /// The name of the import that the last instruction of `block` calls or jumps to.
    pub(crate) fn import_name<'a>(&self, program: &Program<'a>, block: BlockId) -> Option<&'a str> {
        let last = self.graph.last(block);
        let slot = match last.flow {
            Flow::Call(stub) | Flow::Jump(stub) | Flow::Branch(stub) if !program.is_text(stub) => {
                program.isa.linkage_slot(program.image.bytes_at(stub), stub)?
            }
            _ => self.import_slots[self.import_slots.binary_search_by_key(&last.address, |&(site, _)| site).ok()?].1,
        };
        Some(program.image.import_at(slot)?.name)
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

    /// What its tail calls and computed jumps lead to, with repeats.
    pub(crate) fn tail_callees(&self, program: &Program<'_>) -> impl Iterator<Item = Callee> {
        self.graph.edges().filter_map(move |edge| self.tail_callee(program, edge))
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
        matches!(
            self.doubt,
            Some(
                Undecodable(_)
                    | UnknownExtension(..)
                    | TooInvolved
                    | MayRunUncounted(_)
                    | AmongStrayJumps(_)
                    | CallsInside(_)
                    | CalleeChangesReturn(_)
                    | NamedByTable(_)
                    | UsedAsData(_)
                    | Restartable(_)
            )
        )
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
    /// Those of them whose target is the result of arithmetic.
    arithmetic: Vec<Addr>,
    stray_jump: Option<Addr>,
}

struct Explorer<'a, S> {
    around: &'a S,
    outline: &'a Outline,
    /// By fragment.
    frames: Vec<Option<FrameTable<'a>>>,
    /// The call sites that have a landing pad, sorted.
    padded: Vec<Range<Addr>>,
    /// For the tables that go on beyond an address which code names, the last entry that has shown that.
    last_entries: FxHashMap<Addr, Addr>,
    lengthenings: usize,
    /// What speaks against the present graph, if it stays as it is.
    missing: Option<Addr>,
    facts: Facts,
    /// Jumps and calls about which something was believed that did not hold.
    refuted: FxHashSet<Addr>,
    body: Body,
}

/// Builds the graph of a routine.
pub(crate) fn explore<S: Surroundings>(around: &S, outline: &Outline) -> Body {
    let (frames, padded, last_entries, lengthenings, missing, facts, refuted, body) = Default::default();
    let mut explorer =
        Explorer { around, outline, frames, padded, last_entries, lengthenings, missing, facts, refuted, body };
    explorer.facts.roots.extend(outline.entries.iter().map(|&entry| (entry, Entrances::CALL)));
    explorer.read_frames();
    let mut walker = Walker::new(around, outline);
    for round in 1.. {
        let (graph, undecodable) = walker.walk(&explorer.facts);
        let is_settled = !explorer.learn(&graph);
        if is_settled || round == MAX_ROUNDS {
            explorer.body.graph = graph;
            let doubt =
                if is_settled { undecodable.map(|at| explorer.undecodable(at)) } else { Some(Doubt::TooInvolved) };
            explorer.body.doubt = explorer.body.doubt.take().or(doubt).or_else(|| explorer.check());
            break;
        }
    }
    explorer.finish()
}

impl<S: Surroundings> Explorer<'_, S> {
    fn read_frames(&mut self) {
        let frames = &self.around.program().frames;
        for fragment in &self.outline.fragments {
            let mut table = None;
            if let Some(frame) = frames.covering(fragment.start) {
                match frames.evaluate(frame) {
                    _ if frame.is_signal_frame => self.body.doubt = Some(Doubt::SignalReturn),
                    Err(error) => self.body.doubt = Some(Doubt::Unwind(error.to_string())),
                    Ok(evaluated) => table = Some(evaluated),
                }
            }
            for pad in table.iter().flat_map(FrameTable::landing_pads) {
                if self.outline.contains(pad) {
                    *self.facts.roots.entry(pad).or_default() |= Entrances::LANDING_PAD;
                } else {
                    self.body.foreign_pads.push((fragment.start, pad));
                }
            }
            let sites = table.iter().flat_map(FrameTable::sites_with_pads);
            self.padded.extend(sites.filter(|site| site.start < fragment.end && fragment.start < site.end));
            self.frames.push(table);
        }
        self.facts.recovering = match self.around.recovery() {
            Recovery::None | Recovery::FromSignals | Recovery::FromAnySignal => Vec::new(),
            Recovery::AtLandingPads => self.padded.clone(),
            Recovery::FromFaults => self.outline.fragments.clone(),
        };
    }

    /// Slices `graph` and updates the facts. Returns whether they changed.
    fn learn(&mut self, graph: &Graph) -> bool {
        let slicer = Slicer::new(self.around.program(), graph);
        let mut found = self.slice(&slicer);
        self.body.callees = std::mem::take(&mut found.callees);
        self.body.import_slots = std::mem::take(&mut found.import_slots);
        self.body.import_slots.sort_unstable();
        self.body.stray_jump = self.body.stray_jump.or(found.stray_jump);
        self.body.likely_callees = jumps::likely_callees(&slicer, &self.body.callees);
        // What is no longer reached is simply forgotten; what is reached and no longer holds is refuted.
        let is_reached =
            |&address: &Addr| graph.block_holding(address).is_some_and(|it| graph.last(it).address == address);
        let lost_stops = self.facts.stops.difference(&found.stops);
        let lost_switches = self.facts.switches.keys().filter(|jump| !found.switches.contains_key(jump));
        self.refuted.extend(lost_stops.chain(lost_switches).filter(|address| is_reached(address)));
        if found.stops != self.facts.stops || found.switches != self.facts.switches {
            (self.facts.stops, self.facts.switches) = (found.stops, found.switches);
            return true;
        }

        if self.facts.all_are_labels {
            return false;
        }
        if self.learn_side_ways(&slicer) {
            return true;
        }
        let has_pointers = |fragment: &Range<Addr>| {
            let pointers = self.around.survey().pointers_into(fragment.clone());
            pointers.iter().any(|pointer| pointer.target != self.outline.entries[0])
        };
        let returns_anywhere = self.facts.handovers.values().any(|made| !matches!(made, Made::Constant(_)));
        let dispatches = !found.computed.is_empty() || returns_anywhere;
        let awaits_jump = slicer.program.abi().builds_addresses && labels::keeps_stack_pointer(&slicer);
        let may_have_labels = dispatches || awaits_jump || self.outline.fragments.iter().any(has_pointers);
        let has_open_table = self.facts.switches.values().any(|switch| !switch.is_whole);
        let has_trap = graph.blocks().any(|block| graph.last(block).flow == Flow::Trap);
        if !may_have_labels && !has_open_table && !has_trap {
            return false;
        }

        let coverage = Coverage::new(self.around, self.outline, graph, &self.facts);
        let labels = if may_have_labels {
            coverage.labels(&slicer, dispatches, !found.arithmetic.is_empty())
        } else {
            Default::default()
        };
        (self.body.may_leak, self.missing) = (labels.has_unexplained, labels.likely_code);
        if self.add_labels(&labels.code) {
            return true;
        }
        // The address of a landing may be built from a spilled register, so that no pointer shows it.
        if awaits_jump && !dispatches && !has_open_table && self.add_labels(&coverage.unexplained_code()) {
            return true;
        }
        let traps = coverage.passable_traps();
        if !traps.is_empty() {
            self.facts.passable_traps.extend(traps);
            return true;
        }

        let unexplained = if dispatches || has_open_table { coverage.unexplained_code() } else { Vec::new() };
        let unreached = unexplained.iter().copied().find(|&start| dispatches && coverage.needs_a_jump(start));
        let further = |switch: &Switch| Some((switch.table, coverage.further_entry(switch, &unexplained)?));
        let further: Vec<(Addr, Addr)> = self.facts.switches.values().filter_map(further).collect();
        if self.lengthen_tables(&further) {
            return true;
        }
        if returns_anywhere {
            // The target of a return cannot be translated.
            let computed = self.facts.handovers.iter().find(|(_, made)| **made == Made::Arithmetic);
            self.missing = self.missing.or(unreached).or(computed.map(|(&address, _)| address));
        }
        let has_jumps = !found.computed.is_empty();
        let stays_inside = has_jumps && self.body.labels.is_empty() && {
            let framed = frame::jumps_within_frame(slicer.program, graph);
            // A `longjmp` leaves with its frame standing, once it has loaded another stack pointer.
            let changes_stack = |jump: Addr| {
                let before = graph.block_holding(jump).map_or(&[][..], |block| graph.instructions(block));
                before.iter().any(|it| it.traits.contains(Traits::SWITCHES_STACK))
            };
            let mut jumps = found
                .computed
                .iter()
                .filter(|&&jump| !self.facts.handovers.contains_key(&jump) && !changes_stack(jump));
            jumps.any(|jump| self.has_frame_at(*jump) || framed.binary_search(jump).is_ok())
        };
        let is_lost = !found.arithmetic.is_empty() || stays_inside || labels.has_unexplained || unreached.is_some();
        if has_jumps && (is_lost || labels.are_computed_with(&slicer)) || !further.is_empty() {
            self.missing = self.missing.filter(|_| returns_anywhere);
            self.note_foreign_bases(&slicer, &found.arithmetic);
            self.dispatch_anywhere(graph, &coverage);
            return true;
        }
        self.body.dispatch = if has_jumps && !self.body.labels.is_empty() { Dispatch::Labels } else { Dispatch::None };
        false
    }

    /// Learns of return addresses that are made by hand, and of call sites that are there for faults. Returns whether
    /// there was any news.
    fn learn_side_ways(&mut self, slicer: &Slicer<'_>) -> bool {
        let (mut labels, known) = (Vec::new(), self.facts.handovers.len());
        for (address, made) in handovers::find(slicer) {
            self.facts.handovers.insert(address, made);
            if let Made::Constant(target) = made
                && self.outline.contains(target)
                && target != self.outline.entries[0]
            {
                labels.push(target);
            }
        }
        let is_for_fault = |site: &&Range<Addr>| {
            let all = slicer.graph.all_instructions();
            let rest = &all[all.partition_point(|instruction| instruction.end() <= site.start)..];
            let inside = || rest.iter().take_while(|instruction| instruction.address < site.end);
            !inside().any(|it| it.flow.is_call()) && inside().any(|it| slicer.program.may_fault(it))
        };
        let without_call = self.padded.iter().filter(is_for_fault).count();
        self.body.call_sites = CallSites { all: self.padded.len(), without_call };
        let starts_recovering = without_call > 0 && self.facts.recovering.is_empty();
        if starts_recovering {
            self.facts.recovering = self.padded.clone();
        }
        self.add_labels(&labels) || starts_recovering || self.facts.handovers.len() > known
    }

    /// Returns whether any of `labels` is new.
    fn add_labels(&mut self, labels: &[Addr]) -> bool {
        let known = self.body.labels.len();
        self.body.labels.extend(labels);
        self.body.labels.sort_unstable();
        self.body.labels.dedup();
        for &label in labels {
            *self.facts.roots.entry(label).or_default() |= Entrances::LABEL;
        }
        self.body.labels.len() > known
    }

    fn undecodable(&self, address: Addr) -> Doubt {
        let program = self.around.program();
        match program.isa.unknown_extension(program.image.bytes_at(address)) {
            Some(extension) => Doubt::UnknownExtension(address, extension),
            None => Doubt::Undecodable(address),
        }
    }

    fn finish(mut self) -> Body {
        let graph = &self.body.graph;
        for last in graph.blocks().map(|block| graph.last(block)) {
            let may_throw = last.flow.is_routine_call() && ranges::contain(&self.padded, last.address);
            if may_throw || last.flow == Flow::Trap || self.facts.may_be_left_at(self.around.program(), last) {
                self.body.side_exits.insert(last.address);
            }
        }
        for (&address, &made) in &self.facts.handovers {
            let comes_back = match made {
                Made::Constant(target) => self.body.labels.binary_search(&target).is_ok(),
                Made::Pointer | Made::Arithmetic => !self.body.labels.is_empty(),
            };
            if let Made::Constant(target) = made
                && !self.outline.contains(target)
            {
                self.body.handed_to.push((address, target));
            }
            self.body.handovers.insert(address, if comes_back { Handover::ComesBack } else { Handover::Leaves });
        }
        Body { switches: self.facts.switches, ..self.body }
    }

    fn note_foreign_bases(&mut self, slicer: &Slicer<'_>, jumps: &[Addr]) {
        for block in jumps.iter().filter_map(|&jump| slicer.graph.block_holding(jump)) {
            for base in bases::of(slicer, block) {
                if slicer.program.is_text(base) && !self.outline.contains(base) {
                    self.body.foreign_bases.push(base);
                }
            }
        }
    }

    /// Gives up on knowing where indirect jumps land. Tables go too, since any block can now come before any other.
    fn dispatch_anywhere(&mut self, graph: &Graph, coverage: &Coverage<'_, S>) {
        let known: FxHashSet<Addr> = graph.all_instructions().iter().map(|instruction| instruction.address).collect();
        for start in graph.blocks().map(|block| graph.address(block)).chain(coverage.possible_code()) {
            self.facts.roots.entry(start).or_default();
        }
        for (jump, switch) in std::mem::take(&mut self.facts.switches) {
            let outside = switch.targets().filter(|&target| !self.outline.contains(target));
            self.body.foreign_cases.extend(outside.map(|target| (jump, target)));
        }
        self.facts.stops.clear();
        self.facts.all_are_labels = true;
        self.body.dispatch = Dispatch::Anywhere;
        let (all, _) = Walker::new(self.around, self.outline).walk(&self.facts);
        let addresses = all.all_instructions().iter().map(|instruction| instruction.address);
        self.body.guessed = addresses.filter(|address| !known.contains(address)).collect();
    }

    /// Whether the unwind table says that the routine has a frame at `address`, so that a jump there is no tail call.
    fn has_frame_at(&self, address: Addr) -> bool {
        // A delay slot may still take the frame down.
        let has_slot = self.around.program().abi().slot_size > 0;
        !has_slot && self.table_at(address).is_some_and(|table| !table.is_entry_row(table.row_at(address)))
    }

    fn table_at(&self, address: Addr) -> Option<&FrameTable<'_>> {
        self.frames[self.outline.fragment_at(address)?].as_ref()
    }

    fn slice(&self, slicer: &Slicer<'_>) -> Findings {
        let (graph, program) = (slicer.graph, slicer.program);
        let mut found = Findings { callees: vec![Callee::Unknown; graph.len()], ..Findings::default() };
        let mut reads = Vec::new();
        for block in graph.blocks() {
            let (last, point) = (graph.last(block), Point::before_last(graph, block));
            let is_open = !self.refuted.contains(&last.address) && !self.facts.all_are_labels;
            let callee = match last.flow {
                Flow::Call(target) => program.callee_at(target),
                // A breakpoint or another interrupt does not go by that number.
                Flow::SystemCall if last.traits.intersects(Traits::PADDING | Traits::UNUSUAL) => Callee::System(None),
                Flow::SystemCall => {
                    let number = slicer.constant(program.abi().system_call_number, point);
                    Callee::System(number.map(|number| (program.abi().system_call)(number as u64)))
                }
                Flow::IndirectCall | Flow::IndirectJump => match jumps::source(slicer, block) {
                    Source::Fixed(Callee::Routine(target))
                        if last.flow == Flow::IndirectJump && self.outline.contains(target) =>
                    {
                        found.computed.push(last.address);
                        found.arithmetic.push(last.address);
                        Callee::Unknown
                    }
                    Source::Fixed(callee) => callee,
                    Source::Bound(slot) => {
                        found.import_slots.push((last.address, slot));
                        program.import_at(slot).unwrap_or(Callee::Unknown)
                    }
                    Source::Table(read) => {
                        if self.strays(last.address, &read) {
                            found.stray_jump = Some(last.address);
                        }
                        if last.flow == Flow::IndirectJump {
                            reads.push((last.address, read));
                        }
                        Callee::Unknown
                    }
                    _ if last.flow == Flow::IndirectCall => Callee::Unknown,
                    source => {
                        found.computed.push(last.address);
                        if matches!(source, Source::Arithmetic) {
                            found.arithmetic.push(last.address);
                        }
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
        self.read_tables(slicer, reads, &mut found);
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

    /// Unwinders look up the last byte of a call, and new code gets the call site of the first.
    fn splits_call_site(&self, call: &Instruction) -> bool {
        let slot_size = u64::from(self.around.program().abi().slot_size);
        let end = if slot_size == 0 { call.end() } else { call.address + 2 * slot_size };
        let (first, last) = (call.address, end.offset(-1));
        self.outline.fragment_at(first) == self.outline.fragment_at(last)
            && self.table_at(first).is_some_and(|table| table.call_site_at(first) != table.call_site_at(last))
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
                Some(Doubt::Unwind(format!("a call site starts or ends within a call, at {}", instruction.address)))
            }
            Flow::Call(target) if is_inside(target) && target != self.outline.entries[0] => {
                Some(Doubt::CallsInside(instruction.address))
            }
            Flow::Call(target) if target == instruction.end() && graph.block_at(target).is_some() => {
                Some(Doubt::CallsInside(instruction.address))
            }
            _ => None,
        });
        let in_instructions = in_instructions.or_else(|| nonsense::find(self.around.program(), &self.body));
        let returns_from_signal = self.body.callees.contains(&Callee::System(Some(SystemCall::SignalReturn)));
        let foreign_pad = self.body.foreign_pads.first();
        in_instructions
            .or(returns_from_signal.then_some(Doubt::SignalReturn))
            .or(foreign_pad.map(|(_, pad)| Doubt::Unwind(format!("a landing pad is in another routine, at {pad}"))))
            .or(self.missing.map(Doubt::MayRunUncounted))
    }
}
