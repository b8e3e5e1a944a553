//! Calling the runtime, or a function of C, from a snippet.

use smallvec::SmallVec;

use super::Lowering;
use crate::aarch64::abi::{FLAGS, LR, PRESERVED, SP, STACK_ALIGNMENT, STANDARD, VOLATILE, X0};
use crate::aarch64::encode::{self, BL};
use crate::assembler::Target;
use crate::lower::{Attempt, Shortage};
use crate::snippet::{Invocation, Local, Operand};
use crate::{Reg, RegSet};

impl Lowering<'_> {
    /// Services take their arguments at the top of the stack, leave their result in the place of the first, and keep
    /// the flags and every register but the link. Calls are rare, so they save what they need for themselves.
    pub(super) fn call(&mut self, service: u8, arguments: [Operand; 2], result: Option<Reg>) -> Attempt {
        let free = self.locals.free();
        let is_argument = |register: &Reg| arguments.iter().any(|&it| self.involves(it, *register));
        let is_link_free = free.contains(LR) || result == Some(LR);
        let mut others = (VOLATILE - self.site.pinned - free).iter().rev().filter(|it| !is_argument(it));
        let mut borrowed: SmallVec<[Reg; 2]> = SmallVec::new();
        while (free & VOLATILE).len() + borrowed.len() < 2 {
            let anchor = self.site.anchor.map(|(register, _)| register);
            let other = others.find(|&it| Some(it) != result && Some(it) != anchor);
            borrowed.push(other.ok_or(Shortage::Register)?);
        }
        self.push(&borrowed);
        let usable = free | borrowed.iter().copied().collect::<RegSet>();
        self.locals.free_again(usable);
        let pair = [self.in_register_or_zero(arguments[0], None)?, self.in_register_or_zero(arguments[1], None)?];
        self.push(&pair);

        // The return address waits in a register, as the unwinder is told.
        let keeper = (usable & VOLATILE).last().filter(|_| !is_link_free);
        if let Some(keeper) = keeper {
            self.put(encode::copy(keeper, LR));
            self.out.set_link_keeper(Some(keeper.0));
        }
        self.branch(BL, Target::Runtime(service));
        if let Some(keeper) = keeper {
            self.put(encode::copy(LR, keeper));
            self.out.set_link_keeper(None);
        }

        match result {
            Some(register) => self.pop(&[register]),
            None => self.lower_stack(-STACK_ALIGNMENT)?,
        }
        self.pop(&borrowed);
        Ok(())
    }

    pub(super) fn invoke(&mut self, call: &Invocation) -> Attempt {
        if call.clobbers.contains(FLAGS) {
            self.locals.clobber_flags()?;
        }
        let homes = &STANDARD.convention.integer_arguments[..call.arguments.iter().flatten().count()];
        let changed = call.clobbers | LR | homes.iter().copied().collect::<RegSet>();
        let (arguments, result, kept) = self.locals.for_call(call, self.site, changed)?;
        let kept: SmallVec<[Reg; 20]> = ((kept & super::SUPPLY.general) - PRESERVED).iter().collect();

        self.push(&kept);
        self.out.set_link_slot(kept.iter().position(|&register| register == LR).map(|index| 8 * index as i32));
        let forwarded = call.forwarding.map_or(0, |forwarding| i32::from(forwarding.size));
        if let Some(forwarding) = call.forwarding {
            self.lower_stack(forwarded)?;
            let distance = i64::from(self.out.lowered());
            self.add_number(result, SP, distance)?;
            self.call(forwarding.service, [Local::Register(result).into(), distance.into()], None)?;
        }
        // By way of the stack, no argument overwrites another.
        if arguments[..] != *homes {
            self.push(&arguments);
            self.pop(homes);
        }
        if call.forwarding.is_some() {
            // What the snippet has borrowed may hold further arguments.
            let borrowed: SmallVec<[Reg; 4]> = self.locals.borrowed().iter().collect();
            let offsets = (self.out.lowered() as i32 - super::room_for(&borrowed)..).step_by(8);
            for (offset, &register) in offsets.zip(&borrowed).filter(|(_, register)| !homes.contains(register)) {
                self.put(encode::restore(&[register], offset));
            }
        }
        self.branch(BL, call.function);
        self.add_number(result, X0, 0)?;
        self.lower_stack(-forwarded)?;
        self.pop(&kept);
        self.out.set_link_slot(None);
        Ok(())
    }

    fn lower_stack(&mut self, bytes: i32) -> Attempt {
        if bytes != 0 {
            self.add_number(SP, SP, (-bytes).into())?;
            self.out.lower_stack(bytes);
        }
        Ok(())
    }
}
