//! Register numbers and the System V conventions.
//!
//! Integer registers have their encoding as their number. Of the floating-point registers, only two that compilers
//! seldom use are tracked: snippets never touch the others.

use super::Version;
use crate::{Abi, AddressForm, Convention, Reg, RegSet, Registers, SystemCall, Threads, Tuning, Windows};

pub(super) const G0: Reg = Reg(0);
pub(super) const G1: Reg = Reg(1);
pub(super) const G5: Reg = Reg(5);
pub(super) const G7: Reg = Reg(7);
pub(super) const O0: Reg = Reg(8);
pub(super) const O1: Reg = Reg(9);
pub(super) const SP: Reg = Reg(14);
pub(super) const O7: Reg = Reg(15);
pub(super) const FP: Reg = Reg(30);
pub(super) const I7: Reg = Reg(31);
/// `%icc` and `%xcc`, which are always set together.
pub(super) const CODES: Reg = Reg(32);
pub(super) const Y: Reg = Reg(33);
/// `%d60` and `%d62`
pub(super) const LAST_DOUBLES: RegSet = RegSet::range(34, 35);

pub(super) const GLOBALS: RegSet = RegSet::range(1, 7);
pub(super) const OUTS: RegSet = RegSet::range(8, 15);
pub(super) const LOCALS: RegSet = RegSet::range(16, 23);
pub(super) const INS: RegSet = RegSet::range(24, 31);
pub(super) const WINDOW: RegSet = OUTS.with(LOCALS).with(INS);
pub(super) const ARGUMENTS: RegSet = RegSet::range(8, 13);
const STATUS: RegSet = RegSet::of(&[CODES, Y]);
/// `%g6` and `%g7`
const SYSTEM: RegSet = RegSet::range(6, 7);

/// The outs of `set`, by the names that they have after `save`.
pub(super) const fn outs_as_ins(set: RegSet) -> RegSet {
    RegSet((set.0 & OUTS.0) << 16)
}

/// The ins of `set`, by the names that they have after `restore`.
pub(super) const fn ins_as_outs(set: RegSet) -> RegSet {
    RegSet((set.0 & INS.0) >> 16)
}

/// How instructions name one of [`LAST_DOUBLES`].
pub(super) fn double_field(register: Reg) -> Reg {
    if Some(register) == LAST_DOUBLES.first() { Reg(29) } else { Reg(31) }
}

pub(super) fn of(version: Version) -> &'static Abi {
    // The context of a nested function is in `%g5`, or in 32-bit code, where that is the system's, in `%g2`.
    static V9: Abi = conventions("sparc64", 8, G5, SYSTEM, LAST_DOUBLES);
    static V8_PLUS: Abi = conventions("sparc32plus", 4, Reg(2), SYSTEM.with(RegSet::of(&[G5])), LAST_DOUBLES);
    static V8: Abi = conventions("sparc", 4, Reg(2), SYSTEM.with(RegSet::of(&[G5])), RegSet::of(&[Y]));
    match version {
        Version::V8 => &V8,
        Version::V8Plus => &V8_PLUS,
        Version::V9 => &V9,
    }
}

const fn conventions(name: &'static str, word: u8, context: Reg, reserved: RegSet, spare: RegSet) -> Abi {
    let volatile = GLOBALS.without(reserved);
    Abi {
        name,
        word,
        instruction_alignment: 4,
        delay_slot: Some(4),
        registers: Registers {
            stack_pointer: SP,
            link_register: None,
            flags: RegSet::of(&[CODES]),
            scratch: volatile.with(WINDOW).without(RegSet::of(&[SP, FP, I7])),
            spare,
            stack_home: None,
            dwarf_stack_pointer: SP.0 as u16,
            sampled: None,
            from_dwarf: |number| (1..32).contains(&number).then_some(Reg(number as u8)),
        },
        convention: Convention {
            integer_arguments: &[O0, O1, Reg(10), Reg(11), Reg(12), Reg(13)],
            integer_result: O0,
            wide_results: RegSet::range(9, 11),
            arguments: ARGUMENTS.with(RegSet::of(&[O7])),
            rare_arguments: RegSet::of(&[context]),
            results: RegSet::range(8, 11),
            preserved: LOCALS.with(INS).with(reserved).with(RegSet::of(&[SP])),
            temporaries: volatile.with(STATUS).with(spare),
            unclaimed: spare,
            linkage_scratch: G1,
            clobbered: volatile.with(RegSet::of(&[Reg(12), Reg(13), O7])),
            argument_homes: 0,
            entry_register: None,
            global_pointer: None,
            system_call_number: G1,
            system_call,
            has_unmarked_routines: true,
            has_outlined_code: false,
        },
        // The control block has 24 words, of which glibc uses the first seven. The second is `dtv`.
        threads: Threads {
            room_in_glibc: Some(16 * word as i32),
            word_in_glibc: 16 * word as i32,
            is_word_in_musl: false,
            pointer: 2 * word as i32 - 4,
            segment_claims: None,
        },
        addresses: AddressForm::InSteps,
        windows: Some(Windows { locals: LOCALS, arguments: outs_as_ins(ARGUMENTS) }),
        frame_growth: None,
        tuning: Tuning {
            adds_to_memory: false,
            anchor_reach: 1 << 12,
            anchor_page: None,
            has_costly_numbers: true,
            relinks_calls: true,
            has_helpers: false,
            packs_slots: false,
        },
    }
}

fn system_call(number: u64) -> SystemCall {
    match number {
        1 => SystemCall::ExitThread,
        217 | 435 => SystemCall::Clone,
        2 | 66 => SystemCall::Fork,
        11 | 59 | 350 => SystemCall::Exec,
        101 | 216 => SystemCall::SignalReturn,
        188 => SystemCall::ExitProcess,
        _ => SystemCall::Other,
    }
}
