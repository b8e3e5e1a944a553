//! Register numbers and the o32 and n64 conventions.
//!
//! General registers have their encoding as their number, and `hi` and `lo` follow. `$0` is in no set. Floating-point
//! registers are not tracked, since snippets never touch them.

use crate::{Abi, AddressForm, Convention, Reg, RegSet, Registers, StackHome, SystemCall, Threads, Tuning};

pub(super) const ZERO: Reg = Reg(0);
pub(super) const AT: Reg = Reg(1);
pub(super) const V0: Reg = Reg(2);
pub(super) const V1: Reg = Reg(3);
pub(super) const A0: Reg = Reg(4);
pub(super) const A3: Reg = Reg(7);
/// Holds a nested function's context.
pub(super) const T7: Reg = Reg(15);
const T8: Reg = Reg(24);
pub(super) const T9: Reg = Reg(25);
pub(super) const GP: Reg = Reg(28);
pub(super) const SP: Reg = Reg(29);
pub(super) const FP: Reg = Reg(30);
pub(super) const RA: Reg = Reg(31);
pub(super) const HI: Reg = Reg(32);
pub(super) const LO: Reg = Reg(33);
pub(super) const STACK_HOME: Reg = Reg(62);

/// Linux leaves this much between the stack pointer and a signal's frame. Far branches use its upper half.
pub(super) const SIGNAL_GAP: i32 = 32;

pub(super) const PRODUCT: RegSet = RegSet::of(&[HI, LO]);
pub(super) const TEMPORARIES: RegSet = RegSet::range(1, 15).with(RegSet::of(&[T8, T9]));
const SAVED: RegSet = RegSet::range(16, 23).with(RegSet::of(&[FP]));
pub(super) const SCRATCH: RegSet = TEMPORARIES.with(SAVED);
const RESULTS: RegSet = RegSet::of(&[V0, V1]);
/// What the unwinder returns to a landing pad. Without floating-point registers, a complex result takes them too.
const EXCEPTION: RegSet = RegSet::range(4, 5);
/// The callee's address, the table through which lazy stubs find the loader, and the way back.
const LINKAGE: RegSet = RegSet::of(&[T9, GP, RA]);

pub(super) static O32_BIG: Abi = o32("mips");
pub(super) static O32_LITTLE: Abi = o32("mipsel");
pub(super) static N64: Abi = Abi {
    word: 8,
    threads: threads(8),
    convention: Convention {
        argument_homes: 0,
        integer_arguments: &[A0, Reg(5), Reg(6), A3, Reg(8), Reg(9)],
        arguments: RegSet::range(4, 11).with(LINKAGE),
        results: RESULTS.with(EXCEPTION),
        preserved: SAVED.with(RegSet::of(&[SP, GP])),
        temporaries: RegSet::range(12, 15).with(RegSet::of(&[AT, T8])).with(PRODUCT),
        clobbered: TEMPORARIES.without(RESULTS).with(PRODUCT),
        system_call: n64_system_call,
        ..o32("").convention
    },
    ..o32("mips64el")
};

/// The control block ends 0x7000 bytes before the thread pointer. It is `dtv`, and then `__private`.
const fn threads(word: i32) -> Threads {
    let (word_in_glibc, pointer) = (-0x7000 - word, -0x7000 - 2 * word);
    Threads { room_in_glibc: None, word_in_glibc, is_word_in_musl: false, pointer, segment_claims: None }
}

const fn o32(name: &'static str) -> Abi {
    Abi {
        name,
        word: 4,
        instruction_alignment: 4,
        delay_slot: Some(4),
        registers: Registers {
            stack_pointer: SP,
            link_register: Some(RA),
            flags: PRODUCT,
            scratch: SCRATCH,
            spare: RegSet::of(&[AT]),
            stack_home: Some(StackHome { register: STACK_HOME, offsets: &[-SIGNAL_GAP] }),
            dwarf_stack_pointer: 29,
            sampled: None,
            from_dwarf,
        },
        convention: Convention {
            integer_arguments: &[A0, Reg(5), Reg(6), A3],
            integer_result: V0,
            wide_results: RegSet::of(&[V1]),
            arguments: RegSet::range(4, 7).with(LINKAGE),
            // `_mcount` takes its caller's return address in `$at`.
            rare_arguments: RegSet::of(&[AT, T7]),
            // Code that is not position-independent may never reload `$gp`.
            results: RESULTS.with(EXCEPTION).with(RegSet::of(&[GP])),
            preserved: SAVED.with(RegSet::of(&[SP])),
            temporaries: RegSet::range(8, 15).with(RegSet::of(&[AT, T8])).with(PRODUCT),
            // It is the assembler's, and any of its macros may overwrite it.
            unclaimed: RegSet::of(&[AT]),
            linkage_scratch: T9,
            clobbered: TEMPORARIES.without(RESULTS).with(PRODUCT).with(RegSet::of(&[GP])),
            argument_homes: 16,
            entry_register: Some(T9),
            global_pointer: Some(GP),
            system_call_number: V0,
            system_call: o32_system_call,
            has_unmarked_routines: false,
            has_outlined_code: false,
        },
        threads: threads(4),
        addresses: AddressForm::InSteps,
        windows: None,
        frame_growth: None,
        tuning: Tuning {
            adds_to_memory: false,
            anchor_reach: 1 << 15,
            anchor_page: None,
            has_costly_numbers: true,
            relinks_calls: true,
            has_helpers: false,
            packs_slots: false,
        },
    }
}

fn from_dwarf(number: u16) -> Option<Reg> {
    match number {
        1..=31 => Some(Reg(number as u8)),
        64 => Some(HI),
        65 => Some(LO),
        _ => None,
    }
}

fn o32_system_call(number: u64) -> SystemCall {
    match number {
        4001 => SystemCall::ExitThread,
        // The first takes the real number as an argument.
        4000 | 4120 | 4435 => SystemCall::Clone,
        4002 => SystemCall::Fork,
        4011 | 4356 => SystemCall::Exec,
        4119 | 4193 => SystemCall::SignalReturn,
        4246 => SystemCall::ExitProcess,
        _ => SystemCall::Other,
    }
}

fn n64_system_call(number: u64) -> SystemCall {
    match number {
        5055 | 5435 => SystemCall::Clone,
        5056 => SystemCall::Fork,
        5057 | 5316 => SystemCall::Exec,
        5058 => SystemCall::ExitThread,
        5205 => SystemCall::ExitProcess,
        5211 => SystemCall::SignalReturn,
        _ => SystemCall::Other,
    }
}
