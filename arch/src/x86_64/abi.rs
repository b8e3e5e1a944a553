//! Register numbers and the System V conventions.
//!
//! General registers have their encoding as their number, vector registers follow from 16, mask registers from 48, and
//! the status flags from 56. The x87 stack is not tracked, since snippets never touch it.

use iced_x86::{Register, RflagsBits};

use crate::{
    Abi, AddressForm, Convention, Reg, RegSet, Registers, SampledRegisters, StackHome, SystemCall, Threads, Tuning,
};

pub(super) const RAX: Reg = Reg(0);
pub(super) const RCX: Reg = Reg(1);
pub(super) const RDX: Reg = Reg(2);
pub(super) const RBX: Reg = Reg(3);
pub(super) const RSP: Reg = Reg(4);
pub(super) const RBP: Reg = Reg(5);
pub(super) const RSI: Reg = Reg(6);
pub(super) const RDI: Reg = Reg(7);
pub(super) const R8: Reg = Reg(8);
pub(super) const R9: Reg = Reg(9);
pub(super) const R10: Reg = Reg(10);
pub(super) const R11: Reg = Reg(11);

const FIRST_VECTOR: u8 = 16;
pub(super) const FIRST_MASK: u8 = 48;
const FIRST_FLAG: u8 = 56;

pub(super) const GENERAL: RegSet = RegSet::range(0, 15);
pub(super) const VECTORS: RegSet = RegSet::range(FIRST_VECTOR, FIRST_MASK + 7);
pub(super) const FLAGS: RegSet = RegSet::range(FIRST_FLAG, FIRST_FLAG + 5);
/// Every unsigned comparison involves it, so it stands for the result of one.
pub(super) const CARRY: Reg = Reg(FIRST_FLAG + RflagsBits::CF.trailing_zeros() as u8);
pub(super) const PRESERVED: RegSet = RegSet::of(&[RBX, RSP, RBP]).with(RegSet::range(12, 15));
pub(super) const SYSTEM_CALL_ARGUMENTS: RegSet = RegSet::of(&[RAX, RDI, RSI, RDX, R10, R8, R9]);
pub(super) const RED_ZONE: i32 = 128;
/// Two words keep the stack aligned.
pub(super) const FRAME_GROWTH: u8 = 16;
pub(super) const STACK_HOME: Reg = Reg(62);

pub(super) const fn vectors(first: u8, last: u8) -> RegSet {
    RegSet::range(FIRST_VECTOR + first, FIRST_VECTOR + last)
}

pub(super) static SYSTEM_V: Abi = Abi {
    name: "x86_64",
    word: 8,
    instruction_alignment: 1,
    delay_slot: None,
    registers: Registers {
        stack_pointer: RSP,
        link_register: None,
        flags: FLAGS,
        scratch: GENERAL.without(RegSet::of(&[RSP])),
        spare: vectors(8, 15),
        stack_home: Some(StackHome { register: STACK_HOME, offsets: &[-128, -120, -112, -104, -96, -88] }),
        dwarf_stack_pointer: 7,
        sampled: Some(SampledRegisters { program_counter: 8, others: &[(6, 6), (7, 7)] }),
        from_dwarf,
    },
    convention: Convention {
        integer_arguments: &[RDI, RSI, RDX, RCX, R8, R9],
        integer_result: RAX,
        wide_results: RegSet::of(&[RDX]).with(vectors(0, 1)),
        arguments: RegSet::of(&[RDI, RSI, RDX, RCX, R8, R9, RAX]).with(vectors(0, 7)),
        rare_arguments: RegSet::of(&[R10]),
        // Microsoft's convention, which GCC and Clang offer as an attribute, keeps `rsi`, `rdi` and `xmm6-15`.
        results: RegSet::of(&[RAX, RDX, RSI, RDI]).with(vectors(0, 7)),
        preserved: PRESERVED,
        temporaries: RegSet::of(&[R10, R11]).with(vectors(8, 15)).with(FLAGS),
        unclaimed: RegSet::NONE,
        linkage_scratch: R11,
        clobbered: RegSet::of(&[RCX, RSI, RDI, R8, R9, R10, R11]),
        argument_homes: 0,
        entry_register: None,
        global_pointer: None,
        system_call_number: RAX,
        system_call,
        has_unmarked_routines: false,
        has_outlined_code: false,
    },
    threads: Threads {
        room_in_glibc: Some(0x240), // the end of `__glibc_unused2`
        word_in_glibc: 0x20,        // `sysinfo`
        is_word_in_musl: true,
        pointer: 0,
        // mov $ARCH_SET_GS, %edi or %esi
        segment_claims: Some(&[&[0xbf, 0x01, 0x10, 0, 0], &[0xbe, 0x01, 0x10, 0, 0]]),
    },
    addresses: AddressForm::Whole,
    windows: None,
    frame_growth: Some(FRAME_GROWTH),
    tuning: Tuning {
        adds_to_memory: true,
        anchor_reach: 0,
        anchor_page: None,
        has_costly_numbers: false,
        relinks_calls: false,
        has_helpers: true,
        packs_slots: true,
    },
};

fn from_dwarf(number: u16) -> Option<Reg> {
    match number {
        0..=7 => Some([RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP][usize::from(number)]),
        8..=15 => Some(Reg(number as u8)),
        17..=32 => Some(Reg(FIRST_VECTOR + number as u8 - 17)),
        _ => None,
    }
}

fn system_call(number: u64) -> SystemCall {
    match number {
        2 | 257 => SystemCall::Open,
        15 => SystemCall::SignalReturn,
        56 | 435 => SystemCall::Clone,
        57 | 58 => SystemCall::Fork,
        59 | 322 => SystemCall::Exec,
        60 => SystemCall::ExitThread,
        231 => SystemCall::ExitProcess,
        _ => SystemCall::Other,
    }
}

/// The register that `register` is, or is a part of.
pub(super) fn from_iced(register: Register) -> Option<Reg> {
    let number = || register.full_register().number() as u8;
    if register.is_gpr() {
        Some(Reg(number()))
    } else if register.is_vector_register() {
        Some(Reg(FIRST_VECTOR + number()))
    } else {
        register.is_k().then(|| Reg(FIRST_MASK + number()))
    }
}

/// The 64-bit general register, or the 128-bit vector register.
pub(super) fn to_iced(register: Reg) -> Register {
    match register.0.checked_sub(FIRST_VECTOR) {
        None => Register::RAX + u32::from(register.0),
        Some(number) => Register::XMM0 + u32::from(number),
    }
}

/// The status flags among iced's flag bits, of which they are the lowest six.
pub(super) fn flags(bits: u32) -> RegSet {
    RegSet(u64::from(bits) << FIRST_FLAG) & FLAGS
}
