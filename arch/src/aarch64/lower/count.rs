//! Changing a word of memory in one step.
//!
//! A load, an addition and a store do for a word that is the thread's own, unless a signal handler may add to it in
//! between. Otherwise the store is an exclusive one, which fails after a signal or another thread's store.

use super::Lowering;
use super::operands::Spare;
use crate::Reg;
use crate::aarch64::encode::{self, CBNZ, EOR};
use crate::aarch64::word::Field::D;
use crate::aarch64::word::Word;
use crate::assembler::{Label, Target};
use crate::lower::Attempt;
use crate::snippet::{Base, Extension, Local, Location, Operand, Place};

impl Lowering<'_> {
    pub(super) fn count(&mut self, at: Location) -> Attempt {
        let mut spare = match at.index {
            // An index that nothing needs any more turns into the pointer.
            Some((index @ Local::Variable(number), _))
                if self.is_last_step && self.site.spent_variables >> number & 1 != 0 =>
            {
                Spare(Some(self.locals.register(index)?))
            }
            _ => Spare(None),
        };
        if self.site.is_undisturbed() {
            let (address, count) = (self.address(at, 8, &mut spare)?, self.locals.take()?);
            self.put(address.load(count, 8, Extension::Zero));
            self.add_number(count, count, 1)?;
            self.put(address.store(count, 8));
            return Ok(());
        }
        let free = self.locals.free();
        let pointer = self.pointer_to(at, &mut spare)?;
        self.locals.free_again(free - pointer);
        let (count, status, retry) = (self.locals.take()?, self.locals.take()?, self.out.here());
        self.put(encode::load_exclusive(count, pointer, 8));
        self.add_number(count, count, 1)?;
        self.store_or_retry(encode::store_exclusive(status, count, pointer, 8), status, retry);
        Ok(())
    }

    /// `old` must not be a register that `at` or `amount` needs.
    pub(super) fn fetch_add(&mut self, old: Reg, at: Location, amount: Operand) -> Attempt {
        let is_short = matches!(amount, Operand::Constant(number) if encode::add_number(old, old, number).is_some());
        let (amount, constant) = match amount {
            Operand::Constant(number) if is_short => (0.into(), number),
            _ => (Local::Register(self.in_register(amount, None)?).into(), 0),
        };
        let is_own = matches!(at.base, Base::Area(_));
        if is_own && self.site.is_undisturbed() {
            let (address, new) = (self.address(at, 8, &mut Spare(None))?, self.locals.take()?);
            self.put(address.load(old, 8, Extension::Zero));
            self.sum(new, Local::Register(old).into(), amount, constant)?;
            self.put(address.store(new, 8));
            return Ok(());
        }
        let ordered = |word| if is_own { word } else { encode::ordered(word) };
        let pointer = self.pointer_to(at, &mut Spare(None))?;
        let (new, status, retry) = (self.locals.take()?, self.locals.take()?, self.out.here());
        self.put(ordered(encode::load_exclusive(old, pointer, 8)));
        self.sum(new, Local::Register(old).into(), amount, constant)?;
        self.store_or_retry(ordered(encode::store_exclusive(status, new, pointer, 8)), status, retry);
        Ok(())
    }

    pub(super) fn replace_narrow(&mut self, at: Location, old: Reg, new: Operand, otherwise: Place) -> Attempt {
        let (new, pointer) = (self.in_register_or_zero(new, None)?, self.pointer_to(at, &mut Spare(None))?);
        let (found, retry) = (self.locals.take()?, self.out.here());
        self.put(encode::load_exclusive(found, pointer, 4));
        self.put(encode::narrow(EOR.with_registers(found, found, old)));
        self.branch(CBNZ.with(D, found), self.locals.target(otherwise));
        self.store_or_retry(encode::store_exclusive(found, new, pointer, 4), found, retry);
        Ok(())
    }

    fn store_or_retry(&mut self, store: Word, status: Reg, retry: Label) {
        self.put(store);
        self.branch(CBNZ.with(D, status), Target::Label(retry));
    }
}
