//! Following control flow from a routine's entrances, and cutting what is reached into blocks.

use std::collections::BTreeMap;
use std::ops::Range;

use eelrs_arch::graph::{BlockId, Destination, EdgeKind, Entrances, Graph, GraphBuilder};
use eelrs_arch::{Addr, Effect, Expression, Flow, Instruction, Traits};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::decoded::Decoded;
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
    decoded: Decoded,
    /// For each of those, what the present walk has found it to be.
    roles: Vec<Role>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Unreached,
    Inner,
    /// It starts a block, which gets its number once all are known.
    Leader(BlockId),
}

/// Where control goes from the last instruction of a block.
enum Exit {
    To(EdgeKind, Addr),
    Away(Destination),
}

impl<'a, S: Surroundings> Walker<'a, S> {
    pub(super) fn new(around: &'a S, outline: &'a Outline) -> Self {
        let size = outline.fragments.iter().map(|fragment| fragment.end - fragment.start).sum::<u64>();
        let decoded = Decoded::with_capacity(if outline.has_size { size.min(1 << 20) as usize } else { 0 });
        Self { around, outline, decoded, roles: Vec::new() }
    }

    /// The graph, and the first address at which control meets something other than an instruction.
    pub(super) fn walk(&mut self, facts: &Facts) -> (Graph, Option<Addr>) {
        let (reached, undecodable) = self.reach(facts);
        let mut leaders: Vec<usize> =
            (0..self.roles.len()).filter(|&it| matches!(self.roles[it], Role::Leader(_))).collect();
        leaders.sort_by_key(|&leader| self.decoded.all[leader].address);
        for (number, &leader) in (0..).zip(&leaders) {
            self.roles[leader] = Role::Leader(BlockId(number));
        }

        let mut builder = GraphBuilder::with_capacity(reached, leaders.len());
        let label = if facts.all_are_labels { Entrances::LABEL } else { Entrances::empty() };
        let mut roots = facts.roots.iter().peekable();
        for leader in leaders {
            let mut last = self.decoded.all[leader];
            while roots.next_if(|&(&root, _)| root < last.address).is_some() {}
            let entrances = roots.next_if(|&(&root, _)| root == last.address).map(|(_, &entrances)| entrances);
            builder.block(entrances.unwrap_or_default() | label);
            builder.instruction(last);
            while last.flow == Flow::Next
                && let Some((next, Role::Inner)) = self.role_at(last.end())
            {
                last = self.decoded.all[next];
                builder.instruction(last);
            }
            for exit in self.exits(&last, facts) {
                match exit {
                    Exit::To(kind, target) => match self.role_at(target) {
                        Some((_, Role::Leader(block))) => builder.edge(kind, Destination::Block(block)),
                        _ => builder.edge(kind, Destination::Outside(target)),
                    },
                    Exit::Away(to) => builder.edge(EdgeKind::Taken, to),
                }
            }
        }
        (builder.finish(), undecodable)
    }

    /// The index and the role of the instruction at `address`, if it has been decoded.
    #[inline]
    fn role_at(&mut self, address: Addr) -> Option<(usize, Role)> {
        self.decoded.find(address).map(|index| (index, self.roles[index]))
    }

    /// Gives all instructions their roles. Returns how many can be reached, and the first address that has none.
    fn reach(&mut self, facts: &Facts) -> (usize, Option<Addr>) {
        let (program, outline) = (self.around.program(), self.outline);
        self.roles.fill(Role::Unreached);
        let (mut reached, mut undecodable) = (0, None);
        let mut pending: Vec<Addr> = facts.roots.keys().copied().collect();
        while let Some(mut address) = pending.pop() {
            let Some(fragment) = outline.fragment_at(address) else { continue };
            let (mut starts_block, mut link_is_computed) = (true, false);
            let mut end = outline.fragments[fragment].end;
            loop {
                if address >= end {
                    let Some(fragment) = outline.fragment_at(address) else { break };
                    // A fragment starts a block even where control falls into it, since it has unwind tables of its own.
                    starts_block = outline.fragments[fragment].start == address;
                    end = outline.fragments[fragment].end;
                }
                let Some(index) = self.decoded.find_or_decode(address, program, outline) else {
                    undecodable.get_or_insert(address);
                    break;
                };
                self.roles.resize(self.decoded.all.len(), Role::Unreached);
                let instruction = &mut self.decoded.all[index];
                if instruction.flow == Flow::Return && link_is_computed {
                    instruction.flow = Flow::IndirectJump;
                }
                let instruction = *instruction;
                let is_new = self.roles[index] == Role::Unreached;
                let is_leader = starts_block || !is_new || facts.all_are_labels;
                self.roles[index] = if is_leader { Role::Leader(BlockId(0)) } else { Role::Inner };
                if !is_new {
                    break;
                }
                reached += 1;
                if instruction.flow != Flow::Next {
                    for exit in self.exits(&instruction, facts) {
                        if let Exit::To(_, target) = exit {
                            pending.push(target);
                        }
                    }
                    break;
                }
                if facts.may_be_left_at(program, &instruction) {
                    pending.push(instruction.end());
                    break;
                }
                link_is_computed = computes_link(program, &instruction).unwrap_or(link_is_computed);
                (address, starts_block) = (instruction.end(), false);
            }
        }
        (reached, undecodable)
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
    let link = program.abi().registers.link_register.filter(|&link| instruction.writes.contains(link))?;
    Some(program.effects(instruction).iter().any(|effect| match *effect {
        Effect::Assign(register, value @ Expression::Load { .. }) => register == link && !program.is_reload(value),
        Effect::Assign(register, Expression::Sum(sum)) => register == link && sum.index.is_some(),
        _ => false,
    }))
}
