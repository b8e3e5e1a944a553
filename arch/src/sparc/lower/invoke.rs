//! Calling a function of C from a snippet.

use super::{Lowering, SLOT_SIZE, move_stack};
use crate::RegSet;
use crate::lower::Attempt;
use crate::snippet::{Invocation, Local, MAX_ARGUMENTS};
use crate::sparc::abi::{self, ARGUMENTS, G0, O0, O7, SP, Y};
use crate::sparc::encode::*;
use crate::sparc::{Version, reference};

impl Lowering<'_> {
    /// The frame has any forwarded arguments, a slot for each of the others, one for `%y`, and then those for what is kept.
    pub(super) fn invoke(&mut self, call: &Invocation) -> Attempt {
        self.locals.clobber_flags()?;
        let (isa, abi) = (self.isa, abi::of(self.isa.version));
        let homes = ARGUMENTS.iter().take(call.arguments.iter().flatten().count());
        let changed = call.clobbers | O7 | homes.collect::<RegSet>();
        let (arguments, result, kept) = self.locals.for_call(call, self.site, changed)?;
        let (keeps_y, kept) = (kept.contains(Y), kept & (abi.registers.scratch - abi.convention.preserved));
        let [load, store] = if isa.version == Version::V8 { [LDUW, STW] } else { [LDX, STX] };
        let first_argument = call.forwarding.map_or(0, |forwarding| i32::from(forwarding.size) / SLOT_SIZE);
        let first_kept = first_argument + MAX_ARGUMENTS as i32 + 1;
        let y_slot = isa.frame_slot(first_kept - 1);
        let slots = || (first_kept..).map(|index| isa.frame_slot(index)).zip(kept.iter());
        let frame = isa.frame_size(first_kept + kept.iter().count() as i32);

        move_stack(self.out, frame);
        for (offset, register) in slots() {
            self.emit(store, SP, offset, register);
        }
        // V8+ saves 64 bits, of which an address is the later half.
        let padding = if isa.version == Version::V8 || isa.is_wide() { 0 } else { 4 };
        self.out.set_link_slot(slots().find(|&(_, register)| register == O7).map(|(offset, _)| offset + padding));
        for (index, &register) in (first_argument..).zip(&arguments) {
            self.emit(store, SP, isa.frame_slot(index), register);
        }
        if let Some(forwarding) = call.forwarding {
            let distance = self.out.lowered() as i32;
            // The 32-bit convention has the place for a result that is a structure before the arguments.
            self.emit(ADD, SP, distance + if isa.is_wide() { isa.frame_slot(0) } else { 64 }, result);
            self.call(
                forwarding.service,
                Some(O7),
                [Local::Register(result).into(), i64::from(distance).into()],
                None,
            )?;
            for (index, register) in (0..).zip(self.locals.borrowed().iter()) {
                self.emit(load, SP, frame + isa.frame_slot(index), register);
            }
        }
        for (index, register) in (first_argument..).zip(ARGUMENTS.iter().take(arguments.len())) {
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
        self.out.set_link_slot(None);
        move_stack(self.out, -frame);
        Ok(())
    }
}
