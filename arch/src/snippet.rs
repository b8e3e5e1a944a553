//! Snippets: short machine-neutral programs that are spliced into a routine.
//!
//! A snippet computes with words. It asks for scratch registers and gets dead ones; only where there are none does the
//! back end save and restore a live one. Whatever it does, the program's flags and stack are as before.

mod forwarding;
mod operands;
mod variables;

use std::cell::Cell;
use std::ops::Range;

use smallvec::SmallVec;

pub use self::operands::{Base, Extension, Local, Location, Operand, Route};
use self::variables::VariableUses;
use crate::assembler::Target;
use crate::{RegSet, Relation};

/// Arithmetic on two words. It wraps around, and shifts take a constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    /// `a - b`
    Subtract,
    /// `a * b`
    Multiply,
    /// `a & b`
    And,
    /// `a | b`
    Or,
    /// `a ^ b`
    Xor,
    /// `a << b`
    ShiftLeft,
    /// `a >> b`, unsigned.
    ShiftRight,
}

/// A place in a snippet. Branches only go forward.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place(pub u8);

/// The most arguments of an [`Invocation`].
pub const MAX_ARGUMENTS: usize = 6;

/// A call of a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Invocation {
    /// The function.
    pub function: Target,
    /// Its integer arguments, and then `None`s.
    pub arguments: [Option<Local>; MAX_ARGUMENTS],
    /// Gets its integer result.
    pub result: Local,
    /// The registers that it may change.
    pub clobbers: RegSet,
    /// Those that are to stay as it leaves them.
    pub passes: RegSet,
    /// If so, the snippet is at the entry of a stub, and the function gets that stub's other arguments too.
    pub forwarding: Option<Forwarding>,
}

/// How the arguments on the stack get to the function of an [`Invocation`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Forwarding {
    /// The service that copies them from the address `a` to `b` bytes lower.
    pub service: u8,
    /// How many bytes it copies: a multiple of 16.
    pub size: u16,
}

/// A snippet that others call rather than repeat, on machines that [have those](crate::Tuning::has_helpers).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Helper {
    /// Means something only to its author.
    pub name: [u8; 4],
    /// How many arguments it takes. It may overwrite them, and leaves any result in the place of the first.
    pub arguments: u8,
    /// How many registers it needs, with those.
    pub registers: u8,
    /// Is added to the first argument.
    pub addend: i32,
}

/// One step of a snippet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    /// The local gets the sum of two operands and a constant.
    Sum(Local, Operand, Operand, i64),
    /// The local gets the result.
    Compute(Local, Arithmetic, Operand, Operand),
    /// Writes a word, all at once.
    Store(Location, Operand),
    /// Writes the low 1, 2 or 4 bytes of a word.
    StoreNarrow(Location, Operand, u8),
    /// Adds to a word in one step, as `Count` does. The local gets what the word held.
    FetchAdd(Local, Location, Operand),
    /// Writes the low 4 bytes of a word where those of the local are, in one step that no signal divides. Goes to the
    /// place if others are there, or if that cannot be done here.
    ReplaceNarrow(Location, Local, Operand, Place),
    /// Adds one to a 64-bit counter, so that neither a signal nor a thread that shares the counter can undo it.
    Count(Location),
    /// The same, unless the counter is zero: then it goes to the place. Only where slots are
    /// [packed](crate::Tuning::packs_slots).
    CountAgain(Location, Place),
    /// Goes to the place if the relation holds.
    BranchIf(Operand, Relation, Operand, Place),
    /// Goes to the place.
    Jump(Place),
    /// The place is here.
    Bind(Place),
    /// Calls the runtime's service of this number with two arguments. The local gets the result.
    Call(u8, [Operand; 2], Option<Local>),
    /// The same for a helper, which changes the flags.
    Helper(Helper, [Operand; 2], Option<Local>),
    /// Calls a function by the conventions of C, and keeps whatever is live.
    Invoke(Invocation),
    /// Ends the snippet, and goes on at the target instead of after it.
    Escape(Target),
    /// Machine code of the snippet's own.
    Raw {
        /// Which of its pieces.
        index: u8,
        /// The flags have to be dead or saved.
        changes_flags: bool,
    },
    /// What follows seldom runs and is kept out of the way, or no longer is. Control does not fall across this.
    Cold(bool),
}

impl Op {
    /// What it reads, with a location that it writes as the word there.
    pub fn operands(&self) -> impl Iterator<Item = Operand> + use<> {
        let operands = match *self {
            Self::Sum(_, a, b, _) | Self::Compute(_, _, a, b) | Self::BranchIf(a, _, b, _) => [Some(a), Some(b)],
            Self::Call(_, [a, b], _) | Self::Helper(_, [a, b], _) => [Some(a), Some(b)],
            Self::Store(at, value) | Self::StoreNarrow(at, value, _) | Self::FetchAdd(_, at, value) => {
                [Some(Operand::Word(at)), Some(value)]
            }
            Self::ReplaceNarrow(at, _, value, _) => [Some(Operand::Word(at)), Some(value)],
            Self::Count(at) | Self::CountAgain(at, _) => [Some(Operand::Word(at)), None],
            Self::Jump(_) | Self::Bind(_) | Self::Cold(_) | Self::Invoke(_) | Self::Escape(_) | Self::Raw { .. } => {
                [None, None]
            }
        };
        operands.into_iter().flatten()
    }

    /// The locals that it reads.
    pub fn reads(&self) -> impl Iterator<Item = Local> + use<> {
        let arguments = if let Self::Invoke(invocation) = self { Some(invocation.arguments) } else { None };
        let expected = if let Self::ReplaceNarrow(_, expected, ..) = self { Some(*expected) } else { None };
        let others = arguments.into_iter().flatten().flatten().chain(expected);
        self.operands().flat_map(|operand| operand.locals()).chain(others)
    }

    /// Whether it calls the runtime or a function.
    pub fn calls(&self) -> bool {
        matches!(self, Self::Call(..) | Self::Helper(..) | Self::Invoke(_))
    }

    /// The local that it sets.
    pub fn writes(&self) -> Option<Local> {
        match *self {
            Self::Sum(local, ..) | Self::Compute(local, ..) | Self::FetchAdd(local, ..) => Some(local),
            Self::Invoke(invocation) => Some(invocation.result),
            Self::Call(_, _, result) | Self::Helper(_, _, result) => result,
            _ => None,
        }
    }
}

/// What an earlier poison has overwritten, and the program has not touched since.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StillJunk {
    /// These registers, where they are dead.
    pub registers: RegSet,
    /// All that is below the stack pointer.
    pub stack: bool,
}

/// Code to splice in, and its builder.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Snippet {
    ops: Vec<Op>,
    /// For each scratch register, the steps from the first to the last that mentions it.
    lifetimes: SmallVec<[Range<u16>; 4]>,
    places: u8,
    /// The most that one of its helpers needs.
    helper_registers: u8,
    variables: VariableUses,
    /// The program's registers that it names.
    registers: RegSet,
    reads_jump_target: bool,
    calls: bool,
    uses_area: bool,
    moves_area: bool,
    raw: Vec<Box<[u8]>>,
    poison: Option<StillJunk>,
}

impl Snippet {
    /// The snippet that `write` builds.
    pub fn build(write: impl FnOnce(&mut Self)) -> Self {
        thread_local! {
            /// Steps are collected here, so that each snippet allocates once and no more than it needs.
            static BUFFER: Cell<Vec<Op>> = const { Cell::new(Vec::new()) };
        }
        let mut snippet = Self { ops: BUFFER.take(), ..Self::default() };
        write(&mut snippet);
        let exact = snippet.ops.to_vec();
        snippet.ops.clear();
        BUFFER.set(std::mem::replace(&mut snippet.ops, exact));
        snippet
    }

    /// The snippet that overwrites all that it could use, but for what is junk `already`. It has no steps:
    /// [`Emit::poison`](crate::Emit) writes it.
    pub fn poison(already: StillJunk) -> Self {
        Self { poison: Some(already), ..Self::default() }
    }

    /// Whether it is [that one](Self::poison).
    pub fn is_poison(&self) -> bool {
        self.poison.is_some()
    }

    /// If so, what it leaves as it is.
    pub fn still_junk(&self) -> Option<StillJunk> {
        self.poison
    }

    /// Asks for a scratch register.
    #[inline]
    pub fn scratch(&mut self) -> Local {
        self.lifetimes.push(0..0);
        Local::Scratch(self.lifetimes.len() as u8 - 1)
    }

    /// A place that is not yet bound.
    #[inline]
    pub fn place(&mut self) -> Place {
        self.places += 1;
        Place(self.places - 1)
    }

    /// Puts `place` here.
    #[inline]
    pub fn bind(&mut self, place: Place) {
        self.push(Op::Bind(place));
    }

    /// `local = value`
    #[inline]
    pub fn set(&mut self, local: Local, value: impl Into<Operand>) {
        self.sum(local, value, 0, 0);
    }

    /// `local = a + b`
    #[inline]
    pub fn add(&mut self, local: Local, a: impl Into<Operand>, b: impl Into<Operand>) {
        self.sum(local, a, b, 0);
    }

    /// `local = a + b + constant`
    #[inline]
    pub fn sum(&mut self, local: Local, a: impl Into<Operand>, b: impl Into<Operand>, constant: i64) {
        // Back ends find constants in the last position only, and a missing operand as a zero in the second.
        let op = match (a.into(), b.into()) {
            (Operand::Constant(a), Operand::Constant(b)) => {
                Op::Sum(local, a.wrapping_add(b).wrapping_add(constant).into(), 0.into(), 0)
            }
            (Operand::Constant(number), other) | (other, Operand::Constant(number)) => {
                Op::Sum(local, other, 0.into(), number.wrapping_add(constant))
            }
            (a, b) => Op::Sum(local, a, b, constant),
        };
        self.push(op);
    }

    /// `local = a op b`
    #[inline]
    pub fn compute(&mut self, local: Local, a: impl Into<Operand>, op: Arithmetic, b: impl Into<Operand>) {
        self.push(Op::Compute(local, op, a.into(), b.into()));
    }

    /// Writes a word.
    #[inline]
    pub fn store(&mut self, at: Location, value: impl Into<Operand>) {
        self.push(Op::Store(at, value.into()));
    }

    /// Adds one to a 64-bit counter, exactly, whatever signals and other threads do.
    #[inline]
    pub fn count(&mut self, at: Location) {
        self.push(Op::Count(at));
    }

    /// Goes to `place` if `a` stands in this relation to `b`.
    #[inline]
    pub fn branch_if(&mut self, a: impl Into<Operand>, relation: Relation, b: impl Into<Operand>, place: Place) {
        self.push(Op::BranchIf(a.into(), relation, b.into(), place));
    }

    /// Goes to `place`.
    #[inline]
    pub fn jump(&mut self, place: Place) {
        self.push(Op::Jump(place));
    }

    /// Calls a service of the runtime.
    pub fn call(&mut self, service: u8, a: impl Into<Operand>, b: impl Into<Operand>, result: Option<Local>) {
        self.push(Op::Call(service, [a.into(), b.into()], result));
    }

    /// Code that is kept out of the way: branches to `place` run it, and then control goes on from here.
    pub fn seldom(&mut self, place: Place, write: impl FnOnce(&mut Self)) {
        let back = self.place();
        self.push(Op::Cold(true));
        self.bind(place);
        write(self);
        self.jump(back);
        self.push(Op::Cold(false));
        self.bind(back);
    }

    /// Adds machine code that uses these `registers`, and whose flow of control stays within it.
    pub fn raw(&mut self, code: &[u8], registers: RegSet, changes_flags: bool) {
        self.registers |= registers;
        self.push(Op::Raw { index: self.raw.len() as u8, changes_flags });
        self.raw.push(code.into());
    }

    /// The machine code of an [`Op::Raw`].
    pub fn raw_code(&self, index: u8) -> &[u8] {
        &self.raw[usize::from(index)]
    }

    /// Whether it can take `more` further scratch registers, places and pieces of machine code, with their steps.
    pub fn has_room(&self, more: usize) -> bool {
        let most = [self.lifetimes.len(), self.places.into(), self.raw.len()].into_iter().max().unwrap_or(0);
        most + more < u8::MAX.into() && self.ops.len() + 8 * more < u16::MAX.into()
    }

    /// Adds any step.
    #[inline(always)]
    pub fn push(&mut self, op: Op) {
        match op {
            Op::Sum(_, a, b, _)
            | Op::Compute(_, _, a, b)
            | Op::BranchIf(a, _, b, _)
            | Op::Call(_, [a, b], _)
            | Op::Helper(_, [a, b], _) => {
                self.note_operand(a);
                self.note_operand(b);
            }
            Op::Store(at, value) | Op::StoreNarrow(at, value, _) | Op::FetchAdd(_, at, value) => {
                self.note_location(at);
                self.note_operand(value);
            }
            Op::ReplaceNarrow(at, expected, value, _) => {
                self.note_location(at);
                self.note_read(expected);
                self.note_operand(value);
            }
            Op::Count(at) | Op::CountAgain(at, _) => self.note_location(at),
            Op::Invoke(invocation) => {
                for argument in invocation.arguments.into_iter().flatten() {
                    self.note_read(argument);
                }
            }
            Op::Jump(_) | Op::Bind(_) | Op::Cold(_) | Op::Escape(_) | Op::Raw { .. } => {}
        }
        if let Some(local) = op.writes() {
            self.note_mention(local);
        }
        self.variables.pass(&op);
        self.calls |= op.calls();
        if let Op::Helper(helper, ..) = op {
            self.helper_registers = self.helper_registers.max(helper.registers);
        }
        self.ops.push(op);
    }

    #[inline]
    fn note_operand(&mut self, operand: Operand) {
        match operand {
            Operand::Local(local) => self.note_read(local),
            Operand::Word(at) | Operand::Narrow(at, ..) => self.note_location(at),
            Operand::JumpTarget => self.reads_jump_target = true,
            _ => {}
        }
    }

    #[inline]
    fn note_location(&mut self, at: Location) {
        match at.base {
            Base::Local(base) => self.note_read(base),
            Base::Area(_) => self.uses_area = true,
            _ => {}
        }
        if let Some((index, _)) = at.index {
            self.note_read(index);
        }
    }

    #[inline]
    fn note_read(&mut self, local: Local) {
        match local {
            Local::Variable(number) => self.variables.read(number),
            _ => self.note_mention(local),
        }
    }

    #[inline]
    fn note_mention(&mut self, local: Local) {
        match local {
            Local::Scratch(number) => {
                let (lifetime, step) = (&mut self.lifetimes[usize::from(number)], self.ops.len() as u16);
                *lifetime = if lifetime.end == 0 { step } else { lifetime.start }..step + 1;
            }
            Local::Variable(_) => {}
            Local::Register(register) => self.registers |= register,
        }
    }

    /// Whether it calls the runtime or a function.
    pub fn calls(&self) -> bool {
        self.calls
    }

    /// Whether it reads or writes the thread's area.
    pub(crate) fn uses_area(&self) -> bool {
        self.uses_area
    }

    /// Notes that the thread may have another area afterwards, or none before.
    pub fn move_area(&mut self) {
        self.moves_area = true;
    }

    /// Whether that is so.
    pub fn moves_area(&self) -> bool {
        self.moves_area
    }

    /// The most scratch registers that are in use at one step.
    pub fn most_scratch(&self) -> usize {
        let in_use_at = |step: u16| self.lifetimes.iter().filter(|lifetime| lifetime.contains(&step)).count();
        let most = self.lifetimes.iter().map(|lifetime| in_use_at(lifetime.start)).max().unwrap_or(0);
        most.max(self.helper_registers.into())
    }

    /// The program's registers that it reads or sets by name.
    pub fn registers(&self) -> RegSet {
        self.registers
    }

    /// Whether it reads [`Operand::JumpTarget`].
    pub fn reads_jump_target(&self) -> bool {
        self.reads_jump_target
    }

    /// Its steps.
    pub fn ops(&self) -> &[Op] {
        &self.ops
    }

    /// For each scratch register, the steps from the first to the last that mentions it. Branches only go forward, so
    /// two that do not overlap can share a register.
    pub fn scratch_lifetimes(&self) -> &[Range<u16>] {
        &self.lifetimes
    }

    /// The offsets that it uses, apart from what seldom runs: into the thread's area if it `has_area`, and otherwise
    /// into the state.
    pub fn usual_state(&self, has_area: bool) -> impl Iterator<Item = i64> {
        let mut is_cold = false;
        let usual = self.ops.iter().filter(move |op| {
            if let Op::Cold(cold) = op {
                is_cold = *cold;
            }
            !is_cold
        });
        usual.flat_map(Op::operands).filter_map(move |operand| match operand {
            Operand::Word(at) | Operand::Narrow(at, ..) => {
                Some(i64::from(at.anchored_offset(has_area)?) + i64::from(at.offset))
            }
            _ => None,
        })
    }

    /// Whether it reads or writes memory, or calls what may.
    pub fn uses_memory(&self) -> bool {
        let in_memory = |operand| matches!(operand, Operand::Word(_) | Operand::Narrow(..));
        self.ops.iter().any(|op| op.calls() || matches!(op, Op::Raw { .. }) || op.operands().any(in_memory))
    }

    /// How many places it has.
    pub fn place_count(&self) -> u8 {
        self.places
    }

    /// One more than the highest number of a variable that it mentions.
    pub fn variable_count(&self) -> u8 {
        self.variables.count()
    }

    /// Whether it does nothing.
    pub fn is_empty(&self) -> bool {
        self.ops.is_empty() && !self.is_poison()
    }

    /// Whether some step sets `local`.
    pub fn writes(&self, local: Local) -> bool {
        match local {
            Local::Variable(number) => self.variables.is_written(number),
            _ => self.ops.iter().any(|op| op.writes() == Some(local)),
        }
    }

    /// Whether some step reads or sets `local`.
    pub fn mentions(&self, local: Local) -> bool {
        match local {
            Local::Variable(number) => self.variables.is_mentioned(number),
            Local::Register(register) => self.registers.contains(register),
            Local::Scratch(number) => !self.lifetimes[usize::from(number)].is_empty(),
        }
    }

    /// Whether the value that `local` has before the snippet matters, given whether its value afterwards does. Only
    /// for a variable is that known exactly.
    #[inline]
    pub fn needs(&self, local: Local, needed_after: bool) -> bool {
        match local {
            Local::Variable(number) => self.variables.is_needed(number, needed_after),
            _ => needed_after || self.mentions(local),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VARIABLE: Local = Local::Variable(0);

    #[test]
    fn a_value_that_is_always_replaced_is_not_needed() {
        let snippet = Snippet::build(|s| {
            let rare = s.place();
            s.branch_if(Operand::StackPointer, Relation::Equal, 0, rare);
            s.set(VARIABLE, 1);
            s.seldom(rare, |s| s.set(VARIABLE, 2));
            s.add(VARIABLE, VARIABLE, 1);
        });
        assert!(!snippet.needs(VARIABLE, true));
    }

    #[test]
    fn a_value_that_one_branch_keeps_is_needed_if_it_is_needed_later() {
        let snippet = Snippet::build(|s| {
            let skip = s.place();
            s.branch_if(Operand::StackPointer, Relation::Equal, 0, skip);
            s.set(VARIABLE, 1);
            s.bind(skip);
        });
        assert!(snippet.needs(VARIABLE, true));
        assert!(!snippet.needs(VARIABLE, false));
    }

    #[test]
    fn an_index_is_a_read() {
        let snippet = Snippet::build(|s| s.count(Location::area(0).element(VARIABLE, 8)));
        assert!(snippet.needs(VARIABLE, false));
    }
}
