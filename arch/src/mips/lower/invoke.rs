//! Calling a function of C from a snippet.

use super::{Lowering, STACK_ALIGNMENT};
use crate::lower::Attempt;
use crate::mips::abi::{GP, PRODUCT, RA, SP, T9, TEMPORARIES, V0};
use crate::mips::encode::{self, NOP};
use crate::mips::reference;
use crate::snippet::{Invocation, Local, MAX_ARGUMENTS};
use crate::{Isa, RegSet};

impl Lowering<'_> {
    /// The frame has any forwarded arguments, a word for each of the others, and then what is kept. Where a callee looks
    /// for its first arguments on the stack too, the two overlap.
    pub(super) fn invoke(&mut self, call: &Invocation) -> Attempt {
        let (mips, width) = (self.mips, self.mips.width());
        call.clobbers.overlaps(PRODUCT).then(|| self.locals.clobber_flags()).transpose()?;
        let homes =
            mips.abi().convention.integer_arguments.iter().copied().take(call.arguments.iter().flatten().count());
        let changed = call.clobbers | T9 | RA | homes.clone().collect::<RegSet>();
        let (arguments, result, kept) = self.locals.for_call(call, self.site, changed & (TEMPORARIES | GP | RA))?;
        let forwarded = call.forwarding.map_or(0, |forwarding| i64::from(forwarding.size));
        let first_argument = if mips.abi().convention.argument_homes > 0 { 0 } else { forwarded };
        let slots = || (MAX_ARGUMENTS as i64..).map(|index| forwarded + index * width).zip(kept.iter());
        let words = MAX_ARGUMENTS + kept.iter().count();
        let room = (forwarded as usize + words * width as usize).next_multiple_of(STACK_ALIGNMENT) as i32;

        self.move_stack(room);
        mips.put(self.out, slots().map(|(offset, register)| mips.store(register, SP, offset)));
        self.out.set_link_slot(slots().find(|&(_, register)| register == RA).map(|(offset, _)| offset as i32));
        if let Some(forwarding) = call.forwarding {
            let distance = i64::from(self.out.lowered());
            self.put(mips.add_immediate(result, SP, distance));
            self.call(forwarding.service, [Local::Register(result).into(), distance.into()], None)?;
        }
        let argument_slots = || (0..).map(|index| first_argument + index * width);
        mips.put(self.out, argument_slots().zip(arguments).map(|(offset, register)| mips.store(register, SP, offset)));
        if call.forwarding.is_some() {
            let borrowed = self.locals.borrowed();
            mips.put(
                self.out,
                (0..).zip(borrowed.iter()).map(|(index, it)| mips.load(it, SP, i64::from(room) + index * width)),
            );
        }
        mips.put(self.out, argument_slots().zip(homes).map(|(offset, register)| mips.load(register, SP, offset)));
        self.out.reference(reference::relative(T9, call.function, 0));
        mips.put(self.out, [encode::jump_register(T9, true), NOP, encode::copy(result, V0)]);
        mips.put(self.out, slots().map(|(offset, register)| mips.load(register, SP, offset)));
        self.out.set_link_slot(None);
        self.move_stack(-room);
        Ok(())
    }
}
