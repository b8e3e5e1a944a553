//! What the registers and the stack of the new code hold, in terms of what the original's registers would hold.

use eelrs_arch::{Flow, Instruction, NewAddr, Reg, RegSet, Sum, Traits};
use smallvec::SmallVec;

use crate::analysis::{RedZoneUse, Routine};

/// Stands for the word that the original's next jump reads its target from. No back end has a register of this number.
pub(super) const JUMP_TARGET: Reg = Reg(63);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Value {
    /// A number, or a sum of the original's registers in the form that [`add`] gives.
    Sum(Sum),
    /// A copy of these flags of the original.
    Flags(RegSet),
    /// The word that is on top of the stack at the routine's entry.
    ReturnAddress,
    /// Something that only probes have a use for.
    Other,
}

impl Value {
    pub(super) fn of(register: Reg) -> Self {
        Self::Sum(Sum::offset(register, 0))
    }

    pub(super) fn sum(self) -> Option<Sum> {
        if let Self::Sum(sum) = self { Some(sum) } else { None }
    }

    pub(super) fn constant(self) -> Option<i64> {
        self.sum().filter(|sum| registers(sum).is_empty()).map(|sum| sum.offset)
    }

    pub(super) fn flags(self) -> RegSet {
        if let Self::Flags(flags) = self { flags } else { RegSet::NONE }
    }

    /// Whether it is still of use once the original has written these registers.
    pub(super) fn outlasts(self, written: RegSet) -> bool {
        self.sum().map(|sum| registers(&sum)).is_some_and(|used| !used.is_empty() && !used.overlaps(written))
    }
}

fn registers(sum: &Sum) -> RegSet {
    sum.base.into_iter().chain(sum.index).collect()
}

/// `a + b * factor`, if it is a [`Sum`], in a form that is the same for equal sums.
pub(super) fn add(a: Sum, b: Sum, factor: i64) -> Option<Sum> {
    let mut terms: SmallVec<[(i64, Reg); 4]> = SmallVec::new();
    for (sum, factor) in [(a, 1), (b, factor)] {
        for (register, scale) in [(sum.base, 1), (sum.index, i64::from(sum.scale))] {
            match terms.iter_mut().find(|term| Some(term.1) == register) {
                Some(term) => term.0 += scale * factor,
                None => terms.extend(register.map(|register| (scale * factor, register))),
            }
        }
    }
    terms.retain(|term| term.0 != 0);
    terms.sort_unstable();
    let (base, index) = match terms[..] {
        [] => (None, None),
        [(1, base)] => (Some(base), None),
        [index] => (None, Some(index)),
        [(1, base), index] => (Some(base), Some(index)),
        _ => return None,
    };
    let scale = index.map_or(Ok(1), |(scale, _)| u8::try_from(scale)).ok()?;
    Some(Sum {
        base,
        index: index.map(|term| term.1),
        scale,
        offset: a.offset.wrapping_add(b.offset.wrapping_mul(factor)),
    })
}

/// How far `a` is above `b`, if that is always the same.
pub(super) fn distance(a: Sum, b: Sum) -> Option<i64> {
    Value::Sum(add(a, b, -1)?).constant()
}

/// What is known about the memory just below the program's frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum RedZone {
    Unused,
    InUse,
    /// A probe has written there while it was in use.
    Spoilt,
}

/// Whether `instruction` may put that memory to use. Where a pointer to the frame leads is the analysis's to say.
pub(super) fn reaches_below_stack(routine: Routine<'_>, instruction: &Instruction) -> bool {
    let only_points = !instruction.traits.intersects(Traits::LOADS | Traits::STORES);
    instruction.traits.contains(Traits::BELOW_STACK) && !(only_points && routine.red_zone().used == RedZoneUse::Never)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct State {
    /// The registers that hold what they would in the original.
    pub(super) intact: RegSet,
    /// What others hold.
    registers: SmallVec<[(Reg, Value); 2]>,
    /// What probes have stored, by offset from the original's stack pointer, with the size.
    stack: Vec<(i64, u16, Value)>,
    pub(super) red_zone: RedZone,
    /// How far the routine's frame is below the original's. The stack pointer counts as intact all the same.
    pub(super) grown: u8,
    /// Where the helper returns to, while one runs.
    pub(super) after_helper: Option<NewAddr>,
    /// How far above the original's table the next jump has read its target.
    pub(super) table_shift: Option<i64>,
    /// The address that a probe last took from the target of the next jump, in order to look up the rest.
    pub(super) lookup_start: Option<i64>,
    /// The register that the original has just jumped through, and the address that it therefore holds there.
    pub(super) jumped_to: Option<(Reg, i64)>,
}

impl State {
    pub(super) fn new(intact: RegSet, red_zone: RedZone, grown: u8) -> Self {
        let (table_shift, lookup_start, jumped_to) = (None, None, None);
        Self {
            intact,
            registers: SmallVec::new(),
            stack: Vec::new(),
            red_zone,
            grown,
            after_helper: None,
            table_shift,
            lookup_start,
            jumped_to,
        }
    }

    /// Whether nothing is known but which registers are intact.
    pub(super) fn is_plain(&self) -> bool {
        self.registers.is_empty() && self.stack.is_empty() && self.grown == 0
    }

    pub(super) fn value(&self, register: Reg) -> Value {
        if self.intact.contains(register) {
            return Value::of(register);
        }
        self.registers.iter().find(|known| known.0 == register).map_or(Value::Other, |known| known.1)
    }

    /// A sum of the new code's registers as one of the original's.
    pub(super) fn sum(&self, sum: Sum) -> Option<Sum> {
        let mut terms = [(sum.base, 1), (sum.index, i64::from(sum.scale))].into_iter();
        terms.try_fold(Sum::constant(sum.offset), |total, (register, scale)| match register {
            Some(register) => add(total, self.value(register).sum()?, scale),
            None => Some(total),
        })
    }

    pub(super) fn spoil(&mut self, written: RegSet) {
        self.intact -= written;
        self.registers.retain(|known| !written.contains(known.0));
    }

    pub(super) fn set(&mut self, register: Reg, value: Value) {
        self.spoil(register.into());
        match value {
            Value::Other => {}
            _ if value == Value::of(register) => self.intact |= register,
            _ if value.constant().is_some_and(|it| self.jumped_to == Some((register, it))) => self.intact |= register,
            _ => self.registers.push((register, value)),
        }
    }

    pub(super) fn load(&self, offset: i64, size: u16) -> Value {
        self.stack.iter().find(|slot| (slot.0, slot.1) == (offset, size)).map_or(Value::Other, |slot| slot.2)
    }

    pub(super) fn store(&mut self, offset: i64, size: u16, value: Value) {
        self.stack.retain(|slot| slot.0 + i64::from(slot.1) <= offset || offset + i64::from(size) <= slot.0);
        self.stack.extend(Some((offset, size, value)).filter(|_| value != Value::Other));
    }

    /// Forgets what is stored below `offset`, where a signal handler may overwrite it.
    pub(super) fn release_below(&mut self, offset: i64) {
        self.stack.retain(|slot| slot.0 >= offset);
    }

    /// Both the original and the new code run `instruction`. Probes keep things on the stack only below a lowered stack
    /// pointer, for the time of a jump, or at the offset of the `stack_home`, which the program leaves alone.
    pub(super) fn run(&mut self, instruction: &Instruction, is_lowered: bool, stack_home: Option<i64>) {
        let written = instruction.writes;
        self.intact |= instruction.kills;
        self.jumped_to = None;
        self.registers.retain(|known| !written.contains(known.0) && known.1.outlasts(written));
        let keeps_stack = is_lowered || instruction.flow == Flow::IndirectJump;
        self.stack.retain(|slot| (keeps_stack || Some(slot.0) == stack_home) && slot.2.outlasts(written));
    }

    /// Keeps only what also holds in `other`, and returns whether that is less.
    pub(super) fn join(&mut self, other: &Self) -> bool {
        if self == other {
            return false;
        }
        let before = self.clone();
        self.intact &= other.intact;
        self.registers.retain(|(register, value)| match (*value, other.value(*register)) {
            (Value::Flags(ours), Value::Flags(theirs)) => {
                *value = Value::Flags(ours & theirs);
                true
            }
            (ours, theirs) => ours == theirs,
        });
        self.stack.retain(|slot| other.stack.contains(slot));
        self.red_zone = self.red_zone.max(other.red_zone);
        self.table_shift.take_if(|shift| Some(*shift) != other.table_shift);
        self.lookup_start.take_if(|start| Some(*start) != other.lookup_start);
        self.jumped_to.take_if(|jump| Some(*jump) != other.jumped_to);
        *self != before
    }
}
