//! Register numbers and the conventions of AAPCS64.
//!
//! General registers have their encoding as their number, and the stack pointer and the flags follow. Vector and
//! predicate registers are not tracked, since snippets never touch them.

use crate::{Abi, AddressForm, Convention, Reg, RegSet, Registers, SystemCall, Threads, Tuning};

pub(super) const X0: Reg = Reg(0);
pub(super) const X1: Reg = Reg(1);
pub(super) const X8: Reg = Reg(8);
pub(super) const X16: Reg = Reg(16);
pub(super) const X17: Reg = Reg(17);
/// A nested function's context, or the pointer of a shadow call stack, which a signal handler may use at any time.
const X18: Reg = Reg(18);
pub(super) const FP: Reg = Reg(29);
pub(super) const LR: Reg = Reg(30);
pub(super) const SP: Reg = Reg(31);
/// `nzcv`
pub(super) const FLAGS: Reg = Reg(32);
/// Stands for the zero register in what is encoded. It is in no set.
pub(super) const ZERO: Reg = Reg(63);

/// What the stubs and veneers of linkers overwrite.
pub(super) const LINKAGE: RegSet = RegSet::of(&[X16, X17]);
/// What a snippet may save and use.
pub(super) const VOLATILE: RegSet = RegSet::range(0, 17);
/// Profilers follow the frame pointer at any instruction, so it is not among these.
pub(super) const SCRATCH: RegSet = RegSet::range(0, 30).without(RegSet::of(&[X18, FP]));
pub(super) const PRESERVED: RegSet = RegSet::range(19, 29).with(RegSet::of(&[SP]));
pub(super) const SYSTEM_CALL_ARGUMENTS: RegSet = RegSet::range(0, 5).with(RegSet::of(&[X8]));
pub(super) const STACK_ALIGNMENT: i32 = 16;
pub(super) const PAGE: i64 = 1 << 12;

pub(super) static STANDARD: Abi = conventions(LINKAGE);
/// The loader has the routines that TLS descriptors lead to, whose callers keep values even in `x16` and `x17`.
pub(super) static OF_LOADER: Abi = conventions(RegSet::NONE);

const fn conventions(unclaimed: RegSet) -> Abi {
    Abi {
        name: "aarch64",
        word: 8,
        instruction_alignment: 4,
        delay_slot: None,
        registers: Registers {
            stack_pointer: SP,
            link_register: Some(LR),
            flags: RegSet::of(&[FLAGS]),
            scratch: SCRATCH,
            spare: RegSet::NONE,
            stack_home: None,
            dwarf_stack_pointer: SP.0 as u16,
            sampled: None,
            from_dwarf: |number| (number < 32).then_some(Reg(number as u8)),
        },
        convention: Convention {
            integer_arguments: &[X0, X1, Reg(2), Reg(3), Reg(4), Reg(5), Reg(6), Reg(7)],
            integer_result: X0,
            wide_results: RegSet::of(&[X1]),
            arguments: RegSet::range(0, 8).with(RegSet::of(&[LR])),
            rare_arguments: RegSet::of(&[X18]),
            results: RegSet::of(&[X0, X1]),
            preserved: PRESERVED,
            temporaries: RegSet::range(9, 17).with(RegSet::of(&[FLAGS])),
            unclaimed,
            linkage_scratch: X16,
            clobbered: RegSet::range(2, 18),
            argument_homes: 0,
            entry_register: None,
            global_pointer: None,
            system_call_number: X8,
            system_call,
            has_unmarked_routines: false,
            has_outlined_code: true,
        },
        // The control block is `dtv`, and then `private`.
        threads: Threads {
            room_in_glibc: None,
            word_in_glibc: 8,
            is_word_in_musl: false,
            pointer: 0,
            segment_claims: None,
        },
        addresses: AddressForm::InSteps,
        windows: None,
        frame_growth: Some(STACK_ALIGNMENT as u8),
        tuning: Tuning {
            adds_to_memory: true,
            // Loads reach 32 KiB, and the first counter may be anywhere in the anchor's page.
            anchor_reach: 14 << 10,
            anchor_page: Some(PAGE as u16),
            has_costly_numbers: true,
            relinks_calls: false,
            has_helpers: false,
            packs_slots: false,
        },
    }
}

fn system_call(number: u64) -> SystemCall {
    match number {
        56 => SystemCall::Open,
        93 => SystemCall::ExitThread,
        94 => SystemCall::ExitProcess,
        139 => SystemCall::SignalReturn,
        220 | 435 => SystemCall::Clone,
        221 | 281 => SystemCall::Exec,
        _ => SystemCall::Other,
    }
}
