//! Following control flow from a routine's entrances, and cutting what is reached into blocks.

use std::collections::BTreeMap;
use std::ops::Range;

use eelrs_arch::graph::{BlockId, Destination, EdgeKind, Entrances, Graph, GraphBuilder};
use eelrs_arch::{Addr, Effect, Expression, Flow, Instruction, Traits};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::handovers::Made;
use super::jumps::Switch;
use super::{Outline, Surroundings};
use crate::analysis::{Callee, Program};
use crate::ranges;
use crate::unwind::FrameTable;

/// What a walk takes as given.
#[derive(Default)]
pub(super) struct Facts {
    pub(super) roots: BTreeMap<Addr, Entrances>,
    /// The tables of jumps, by the address of the jump.
    pub(super) switches: BTreeMap<Addr, Switch>,
    /// Calls that slicing has shown not to return.
    pub(super) stops: FxHashSet<Addr>,
    /// Jumps and returns that go with a return address of the routine's own making.
    pub(super) handovers: BTreeMap<Addr, Made>,
    /// Traps after which control goes on, if a signal handler steps over them.
    pub(super) passable_traps: FxHashSet<Addr>,
    /// The code in which a fault may be left by an exception or a jump, and so ends its block. Sorted.
    pub(super) recovering: Vec<Range<Addr>>,
    /// Any instruction may be the target of an indirect jump.
    pub(super) all_are_labels: bool,
}

impl Facts {
    /// Whether `instruction` may fault, and the program then go on elsewhere.
    pub(super) fn may_be_left_at(&self, program: &Program<'_>, instruction: &Instruction) -> bool {
        ranges::contain(&self.recovering, instruction.address) && program.may_fault(instruction)
    }
}

/// Builds the graph of one routine, as often as the facts about it change.
pub(super) struct Walker<'a, S> {
    pub(super) around: &'a S,
    pub(super) outline: &'a Outline,
    /// Each instruction that has been decoded, with the last walk that reached it.
    decoded: FxHashMap<Addr, (Option<Instruction>, u32)>,
    walks: u32,
}

/// Where control goes from the last instruction of a block.
enum Exit {
    To(EdgeKind, Addr),
    Away(Destination),
}

impl<'a, S: Surroundings> Walker<'a, S> {
    pub(super) fn new(around: &'a S, outline: &'a Outline) -> Self {
        Self { around, outline, decoded: FxHashMap::default(), walks: 0 }
    }

    /// The graph, and the first address at which control meets something other than an instruction.
    pub(super) fn walk(&mut self, facts: &Facts) -> (Graph, Option<Addr>) {
        let (mut leaders, reached, undecodable) = self.reach(facts);
        leaders.sort_unstable();
        leaders.dedup();
        let block_at = |address: Addr| leaders.binary_search(&address).ok().map(|index| BlockId(index as u32));
        let mut builder = GraphBuilder::with_capacity(reached, leaders.len());
        for (index, &leader) in leaders.iter().enumerate() {
            let label = if facts.all_are_labels { Entrances::LABEL } else { Entrances::empty() };
            builder.block(facts.roots.get(&leader).copied().unwrap_or_default() | label);
            let mut address = leader;
            let last = loop {
                let instruction = self.decoded[&address].0.expect("leaders are instructions");
                builder.instruction(instruction);
                address = instruction.end();
                let next_leader = leaders.get(index + 1);
                let is_leader = next_leader.is_some_and(|&next| address >= next && block_at(address).is_some());
                if instruction.flow != Flow::Next || is_leader || !self.is_instruction(address) {
                    break instruction;
                }
            };
            for exit in self.exits(&last, facts) {
                match exit {
                    Exit::To(kind, target) => {
                        builder.edge(kind, block_at(target).map_or(Destination::Outside(target), Destination::Block));
                    }
                    Exit::Away(to) => builder.edge(EdgeKind::Taken, to),
                }
            }
        }
        (builder.finish(), undecodable)
    }

    fn is_instruction(&self, address: Addr) -> bool {
        self.decoded.get(&address).is_some_and(|(instruction, walk)| instruction.is_some() && *walk == self.walks)
    }

    /// Decodes all that can be reached. Returns where blocks start, and how many instructions there are.
    fn reach(&mut self, facts: &Facts) -> (Vec<Addr>, usize, Option<Addr>) {
        self.walks += 1;
        let (program, mut mentions) = (self.around.program(), Vec::new());
        let (mut leaders, mut reached, mut undecodable) = (Vec::new(), 0, None);
        let mut pending: Vec<Addr> = facts.roots.keys().copied().collect();
        while let Some(leader) = pending.pop() {
            let (mut address, mut link_is_computed) = (leader, false);
            while self.outline.contains(address) {
                let (decoded, walk) =
                    self.decoded.entry(address).or_insert_with(|| (program.decode_noting(address, &mut mentions), 0));
                let is_new = std::mem::replace(walk, self.walks) != self.walks;
                let Some(instruction) = decoded else {
                    undecodable.get_or_insert(address);
                    break;
                };
                if instruction.flow == Flow::Return && link_is_computed {
                    instruction.flow = Flow::IndirectJump;
                }
                let instruction = *instruction;
                link_is_computed = computes_link(program, &instruction).unwrap_or(link_is_computed);
                // A fragment starts a block even where control falls into it, since it has unwind tables of its own.
                if address == leader || !is_new || facts.all_are_labels || self.outline.starts_fragment(address) {
                    leaders.push(address);
                }
                if !is_new {
                    break;
                }
                reached += 1;
                if instruction.flow != Flow::Next {
                    let targets = self.exits(&instruction, facts).into_iter().filter_map(|exit| match exit {
                        Exit::To(_, target) => Some(target),
                        Exit::Away(_) => None,
                    });
                    pending.extend(targets);
                    break;
                }
                if facts.may_be_left_at(program, &instruction) {
                    pending.push(instruction.end());
                    break;
                }
                address = instruction.end();
            }
        }
        (leaders, reached, undecodable)
    }

    fn exits(&self, last: &Instruction, facts: &Facts) -> SmallVec<[Exit; 2]> {
        let next = Exit::To(EdgeKind::Next, last.end());
        let only = match last.flow {
            Flow::Next => next,
            Flow::Jump(target) => Exit::To(EdgeKind::Taken, target),
            Flow::Branch(target) => return SmallVec::from_buf([Exit::To(EdgeKind::Taken, target), next]),
            Flow::IndirectJump => match facts.switches.get(&last.address) {
                Some(switch) => {
                    let mut targets: Vec<Addr> = switch.targets().collect();
                    targets.sort_unstable();
                    targets.dedup();
                    return targets.into_iter().map(|target| Exit::To(EdgeKind::Case, target)).collect();
                }
                None => Exit::Away(Destination::Computed),
            },
            Flow::Return if facts.handovers.contains_key(&last.address) => Exit::Away(Destination::Computed),
            Flow::Return => Exit::Away(Destination::Return),
            Flow::Trap if facts.passable_traps.contains(&last.address) => next,
            Flow::Trap => Exit::Away(Destination::Nowhere),
            _ if facts.stops.contains(&last.address) || self.stops(last) => Exit::Away(Destination::Nowhere),
            Flow::Call(_) | Flow::IndirectCall | Flow::SystemCall => next,
        };
        SmallVec::from_iter([only])
    }

    /// Whether the call is known not to return without looking at its arguments.
    fn stops(&self, call: &Instruction) -> bool {
        let program = self.around.program();
        let is_stuck = match call.flow {
            Flow::Call(target) => match program.callee_at(target) {
                Callee::Routine(routine) => self.around.never_returns(routine),
                Callee::Import(import) => !import.may_return(),
                _ => false,
            },
            // A system call may be the last instruction of a frame: the new thread of a `clone` has none.
            Flow::SystemCall if !call.traits.contains(Traits::PADDING) => return false,
            _ => false,
        };
        is_stuck || self.is_last(call)
    }

    /// Whether nothing but padding follows `call` in its routine, as compilers leave it after a call that cannot return.
    fn is_last(&self, call: &Instruction) -> bool {
        let (program, mut address) = (self.around.program(), call.end());
        if !self.outline.contains(address) {
            // Hand-written code may fall from a call into the next routine, but then it has no frame.
            let has_frame = |table: FrameTable<'_>| !table.is_entry_row(table.row_at(call.address));
            let falls = match program.frames.covering(call.address) {
                Some(_) => {
                    self.around.starts_region(address)
                        && program.frame_table(call.address).is_some_and(|it| !has_frame(it))
                }
                None => program.is_text(address),
            };
            return !falls;
        }
        while !self.outline.has_size
            && let Some(filler) = program.decode(address).filter(|next| next.traits.contains(Traits::PADDING))
        {
            address = filler.end();
            if !self.outline.contains(address) {
                return true;
            }
        }
        false
    }
}

/// If `instruction` writes the link register, whether that then holds something other than a return address, so that
/// a jump through it is like any other.
fn computes_link(program: &Program<'_>, instruction: &Instruction) -> Option<bool> {
    let link = program.abi().link_register.filter(|&link| instruction.writes.contains(link))?;
    Some(program.effects(instruction).iter().any(|effect| match *effect {
        Effect::Assign(register, value @ Expression::Load { .. }) => register == link && !program.is_reload(value),
        Effect::Assign(register, Expression::Sum(sum)) => register == link && sum.index.is_some(),
        _ => false,
    }))
}
