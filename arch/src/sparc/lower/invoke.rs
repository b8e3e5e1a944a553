//! Calling a function of C from a snippet.

use super::{Lowering, move_stack};
use crate::RegSet;
use crate::lower::Attempt;
use crate::snippet::{Invocation, MAX_ARGUMENTS};
use crate::sparc::abi::{self, ARGUMENTS, G0, O0, O7, SP, Y};
use crate::sparc::encode::*;
use crate::sparc::{Version, reference};

impl Lowering<'_> {
    /// The frame has a slot for each argument, one for `%y`, and then those for what is kept.
    pub(super) fn invoke(&mut self, call: &Invocation) -> Attempt {
        self.locals.clobber_flags()?;
        let (isa, abi) = (self.isa, abi::of(self.isa.version));
        let homes = ARGUMENTS.iter().take(call.arguments.iter().flatten().count());
        let changed = call.clobbers | O7 | homes.collect::<RegSet>();
        let (arguments, result, kept) = self.locals.for_call(call, self.site, changed)?;
        let (keeps_y, kept) = (kept.contains(Y), kept & (abi.registers.scratch - abi.convention.preserved));
        let [load, store] = if isa.version == Version::V8 { [LDUW, STW] } else { [LDX, STX] };
        let (y_slot, first_kept) = (isa.frame_slot(MAX_ARGUMENTS as i32), MAX_ARGUMENTS as i32 + 1);
        let slots = || (first_kept..).map(|index| isa.frame_slot(index)).zip(kept.iter());
        let frame = isa.frame_size(first_kept + kept.iter().count() as i32);

        move_stack(self.out, frame);
        for (offset, register) in slots() {
            self.emit(store, SP, offset, register);
        }
        for (index, &register) in (0..).zip(&arguments) {
            self.emit(store, SP, isa.frame_slot(index), register);
        }
        for (index, register) in (0..).zip(ARGUMENTS.iter().take(arguments.len())) {
            self.emit(load, SP, isa.frame_slot(index), register);
        }
        if keeps_y {
            put(self.out, &[arithmetic(RD, STATE_Y, G0, O7), arithmetic(STW, SP, y_slot, O7)]);
        }
        self.out.reference(reference::branch(CALL, NOP, call.function));
        if keeps_y {
            self.emit(LDUW, SP, y_slot, O7);
            put(self.out, &write_y(O7));
        }
        self.put(mov(O0, result));
        for (offset, register) in slots() {
            self.emit(load, SP, offset, register);
        }
        move_stack(self.out, -frame);
        Ok(())
    }
}
