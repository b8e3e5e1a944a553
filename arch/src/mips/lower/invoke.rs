//! Calling a function of C from a snippet.

use super::{Lowering, STACK_ALIGNMENT};
use crate::lower::Attempt;
use crate::mips::abi::{GP, PRODUCT, RA, SP, T9, TEMPORARIES, V0};
use crate::mips::encode::{self, NOP};
use crate::mips::reference;
use crate::snippet::{Invocation, MAX_ARGUMENTS};
use crate::{Isa, RegSet};

impl Lowering<'_> {
    /// The frame has a word for each argument, where an o32 callee looks for them, and then what is kept.
    pub(super) fn invoke(&mut self, call: &Invocation) -> Attempt {
        let (mips, width) = (self.mips, self.mips.width());
        call.clobbers.overlaps(PRODUCT).then(|| self.locals.clobber_flags()).transpose()?;
        let homes =
            mips.abi().convention.integer_arguments.iter().copied().take(call.arguments.iter().flatten().count());
        let changed = call.clobbers | T9 | RA | homes.clone().collect::<RegSet>();
        let (arguments, result, kept) = self.locals.for_call(call, self.site, changed & (TEMPORARIES | GP | RA))?;
        let slots = || (MAX_ARGUMENTS as i64..).map(|index| index * width).zip(kept.iter());
        let room = ((MAX_ARGUMENTS + kept.iter().count()) * width as usize).next_multiple_of(STACK_ALIGNMENT) as i32;

        self.move_stack(room);
        mips.put(self.out, slots().map(|(offset, register)| mips.store(register, SP, offset)));
        mips.put(self.out, (0..).zip(arguments).map(|(index, register)| mips.store(register, SP, index * width)));
        mips.put(self.out, (0..).zip(homes).map(|(index, register)| mips.load(register, SP, index * width)));
        self.out.reference(reference::relative(T9, call.function, 0));
        mips.put(self.out, [encode::jump_register(T9, true), NOP, encode::copy(result, V0)]);
        mips.put(self.out, slots().map(|(offset, register)| mips.load(register, SP, offset)));
        self.move_stack(-room);
        Ok(())
    }
}
