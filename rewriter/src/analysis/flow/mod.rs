//! The control-flow graph of one routine.
//!
//! Building a graph and slicing it depend on each other: a jump table adds blocks, and new blocks can undo what was
//! proved about a table. So the routine is walked and sliced in turn until the facts stop changing, and a fact that
//! once failed is never tried again.

mod bases;
mod body;
mod checks;
mod decoded;
mod findings;
mod handovers;
mod jumps;
mod labels;
mod nonsense;
pub(crate) mod slice;
mod tables;
mod unproven;
mod walk;

use std::ops::Range;

use eelrs_arch::graph::{Entrances, Graph};
use eelrs_arch::{Addr, Flow, Traits};
use rustc_hash::{FxHashMap, FxHashSet};

pub use self::body::Dispatch;
pub(crate) use self::body::{Body, CallSites};
pub(crate) use self::handovers::Handover;
use self::handovers::Made;
pub(crate) use self::jumps::{Cloning, Switch};
use self::labels::Coverage;
use self::slice::Slicer;
use self::walk::{Facts, Walker};
use super::{Doubt, Program, Recovery, Survey, frame};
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
    let mut explorer = Explorer {
        around,
        outline,
        frames: Default::default(),
        padded: Default::default(),
        last_entries: Default::default(),
        lengthenings: Default::default(),
        missing: Default::default(),
        facts: Default::default(),
        refuted: Default::default(),
        body: Default::default(),
    };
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
        let awaits_jump = slicer.program.abi().builds_addresses() && labels::keeps_stack_pointer(&slicer);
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
        self.body.traits = graph.all_instructions().iter().map(|instruction| instruction.traits).collect();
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
        Body { switches: self.facts.switches, ..self.body }.with_calls_listed(self.around.program())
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
        let program = self.around.program();
        let has_frame = |table: &FrameTable<'_>| {
            !table.is_entry_row(table.row_at(address)) && frame::left_by_epilogue(program, table, address).is_none()
        };
        program.abi().delay_slot.is_none() && self.table_at(address).is_some_and(has_frame)
    }

    fn table_at(&self, address: Addr) -> Option<&FrameTable<'_>> {
        self.frames[self.outline.fragment_at(address)?].as_ref()
    }
}
