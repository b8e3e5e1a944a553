//! Adding one to a 64-bit counter, which threads and signal handlers may share.

use super::Lowering;
use super::operands::Address;
use crate::assembler::Target;
use crate::lower::Attempt;
use crate::snippet::{Base, Local, Location};
use crate::sparc::abi::{G0, GLOBALS, OUTS};
use crate::sparc::encode::{self, *};
use crate::sparc::word::ALWAYS;
use crate::sparc::{Version, reference};
use crate::{Reg, RegSet};

impl Lowering<'_> {
    pub(super) fn count(&mut self, at: Location) -> Attempt {
        match self.isa.version {
            Version::V8 => self.count_by_swapping(at),
            _ if self.site.is_undisturbed() && !matches!(at.base, Base::Fixed(_)) => self.count_alone(at),
            _ => self.count_by_comparing(at),
        }
    }

    /// The registers that keep 64 bits.
    fn wide_registers(&self) -> RegSet {
        if self.isa.is_wide() { RegSet::ALL } else { GLOBALS | OUTS }
    }

    fn count_alone(&mut self, at: Location) -> Attempt {
        let count = self.locals.take_among(self.wide_registers())?;
        let address = self.address(at, None)?;
        self.with_address(LDX, address, count);
        self.emit(ADD, count, 1, count);
        self.with_address(STX, address, count);
        Ok(())
    }

    /// A register that points to `at`. The registers in `spare` may be overwritten, and none of them is the result.
    fn pointer_to(&mut self, mut at: Location, spare: &[Reg]) -> Attempt<Reg> {
        let own = match at.index {
            // An index that nothing needs any more turns into the pointer.
            Some((index @ Local::Variable(number), shift @ 1..))
                if self.is_last_step && self.site.spent_variables >> number & 1 != 0 =>
            {
                let register = self.locals.register(index)?;
                self.shift(SLL, register, shift.into(), register);
                at.index = Some((index, 0));
                Ok(register)
            }
            _ => self.locals.take(),
        };
        for &register in spare.iter() {
            self.locals.give_back(register);
        }
        match self.address(at, own.as_ref().ok().copied())? {
            Address::Known(pointer, Source::Immediate(0)) if !spare.contains(&pointer) => Ok(pointer),
            address => own.inspect(|&pointer| self.with_address(ADD, address, pointer)),
        }
    }

    fn count_by_comparing(&mut self, at: Location) -> Attempt {
        let wide = self.wide_registers();
        let (old, new) = (self.locals.take_among(wide)?, self.locals.take_among(wide)?);
        let pointer = self.pointer_to(at, &[old, new])?;
        let (load, retry) = (arithmetic(LDX, pointer, 0, old), self.out.label());
        self.put(load);
        self.out.bind(retry);
        self.emit(ADD, old, 1, new);
        self.put(compare_and_swap(pointer, old, new));
        self.emit(XOR, old, new, new);
        self.out.reference(reference::branch(branch_on_register(new, false), load, Target::Label(retry)));
        Ok(())
    }

    /// With only `swap`, a sum is stored whatever is there. If that is not what was loaded, the difference is owed and
    /// gets added in turn. Each swap that takes the low half across zero, either way, owes the high half one.
    fn count_by_swapping(&mut self, at: Location) -> Attempt {
        self.locals.clobber_flags()?;
        let mut take = || self.locals.take();
        let [owed, carry, old, new] = [take()?, take()?, take()?, take()?];
        let pointer = self.pointer_to(at, &[owed, carry, old, new])?;
        let [low, high, done] = [(); 3].map(|()| self.out.label());
        let unless = |condition, label| reference::branch(encode::branch(condition, false), NOP, Target::Label(label));
        // Adds `amount` to the word at `offset`, and leaves the sum in `amount` and what it replaced in `new`.
        let swap = |offset, amount| {
            [
                arithmetic(LDUW, pointer, offset, old),
                arithmetic(ADD, old, amount, amount),
                mov(amount, new),
                arithmetic(SWAP, pointer, offset, new),
            ]
        };
        put(self.out, &[mov(1, owed), mov(0, carry)]);
        self.out.bind(low);
        put(self.out, &swap(4, owed));
        self.emit(SUB, owed, new, owed);
        self.emit(ADD | CC, new, owed, G0);
        self.emit(SRA, owed, 31, owed);
        self.emit(ADDC, carry, owed, carry);
        self.emit(SUBCC, new, old, owed);
        self.out.reference(unless(EQUAL ^ ALWAYS, low));
        self.emit(SUBCC, carry, 0, G0);
        self.out.reference(unless(EQUAL, done));
        self.out.bind(high);
        put(self.out, &swap(0, carry));
        self.emit(SUBCC, new, old, carry);
        self.out.reference(unless(EQUAL ^ ALWAYS, high));
        self.out.bind(done);
        Ok(())
    }
}
