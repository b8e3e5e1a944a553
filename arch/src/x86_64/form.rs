//! The [`Form`] of an instruction: what it reads and writes, and what is unusual about it.

use std::cell::RefCell;

use iced_x86::{Code, EncodingKind, Instruction as Iced, InstructionInfo, Mnemonic, OpAccess, OpKind, Register};
use rustc_hash::FxHashMap;

use super::abi::{self, FLAGS, GENERAL, R11, RAX, RCX, RSP, SYSTEM_CALL_ARGUMENTS, VECTORS};
use super::decode::{INFO, flow};
use crate::{Flow, Form, RegSet, Traits, forms};

thread_local! {
    /// Working a form out takes several times as long as decoding does.
    static KNOWN: RefCell<FxHashMap<Key, &'static Form>> = RefCell::default();
}

/// All that the form of an instruction depends on. Of its numbers, only their kind counts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key(u64, u64);

impl Key {
    fn of(iced: &Iced, code: &[u8]) -> Self {
        let operands = [iced.op0_register(), iced.op1_register(), iced.op2_register(), iced.op3_register()];
        let others = [iced.memory_base(), iced.memory_index(), iced.segment_prefix(), iced.op_mask()];
        let registers = operands.into_iter().chain(others).fold(0, |all, register| all << 8 | register as u64);

        let displacement = (iced.memory_displacement64() as i64).signum() + 1;
        let immediate = match iced.op_count().checked_sub(1).map(|last| iced.try_immediate(last)) {
            // Which flags a shift changes depends on its count.
            Some(Ok(count)) if is_shift(iced.mnemonic()) => count & 0x3f,
            // From the second level on, `enter` loads frame pointers.
            Some(Ok(level)) if iced.mnemonic() == Mnemonic::Enter => level & 0x1f,
            // `lock or $0` is a fence, and `or $-1` ignores its operand.
            Some(Ok(number)) => u64::from(number != 0) + u64::from(number as i64 == -1),
            _ => 0,
        };
        let prefixes = [iced.has_lock_prefix(), iced.has_rep_prefix(), iced.has_repne_prefix(), iced.zeroing_masking()];
        let flags = prefixes.into_iter().chain([iced.is_broadcast(), code.starts_with(&[0, 0])]);
        let flags = flags.fold(displacement as u64, |all, is_set| all << 1 | u64::from(is_set));
        let bytes = [iced.len() as u64, iced.op0_kind() as u64, iced.op1_kind() as u64, immediate, flags];
        Self(registers, bytes.into_iter().fold(iced.code() as u64, |all, byte| all << 8 | byte))
    }
}

fn is_shift(mnemonic: Mnemonic) -> bool {
    use Mnemonic::*;
    matches!(mnemonic, Shl | Sal | Shr | Sar | Rol | Ror | Rcl | Rcr | Shld | Shrd)
}

/// `code` starts with the bytes of `iced`.
#[inline]
pub(super) fn of(iced: &Iced, code: &[u8]) -> &'static Form {
    KNOWN.with_borrow_mut(|known| {
        *known.entry(Key::of(iced, code)).or_insert_with(|| forms::shared(work_out(iced, code)))
    })
}

fn work_out(iced: &Iced, code: &[u8]) -> Form {
    let mut form = Form { size: iced.len() as u8, traits: traits(iced, code), ..Form::default() };
    if form.traits.contains(Traits::NOP) {
        return form;
    }
    INFO.with_borrow_mut(|factory| add_uses(&mut form, iced, factory.info(iced)));
    add_hidden_uses(&mut form, iced);
    if flow(iced) == Flow::Next && !iced.is_ip_rel_memory_operand() && !form.traits.contains(Traits::LANDING) {
        form.traits |= Traits::VERBATIM;
    }
    form
}

fn traits(iced: &Iced, code: &[u8]) -> Traits {
    use Mnemonic::*;
    let mut traits = match iced.mnemonic() {
        Nop => return Traits::NOP | Traits::PADDING,
        Int3 => Traits::PADDING,
        Endbr64 => Traits::LANDING,
        Wrgsbase | Rdgsbase | Wrfsbase => Traits::CLAIMS_SEGMENT,
        Retf | Iret | Iretd | Iretq | Sysenter => Traits::IMMOVABLE | Traits::UNUSUAL,
        Int | Int1 | Enter | Xlatb | Lahf | Sahf | Cmc | Std | Rcl | Rcr | Loope | Loopne | Wait => Traits::UNUSUAL,
        Pop => Traits::CHANGES_RETURN_ADDRESS,
        Hlt => Traits::empty(),
        _ if iced.is_privileged() || code.starts_with(&[0, 0]) => Traits::UNUSUAL,
        _ => Traits::empty(),
    };
    let names = |register| (0..iced.op_count()).any(|operand| iced.op_register(operand) == register);
    let has_memory = iced.op_kinds().any(|kind| kind == OpKind::Memory);
    if has_memory && iced.segment_prefix() == Register::GS || names(Register::GS) {
        traits |= Traits::CLAIMS_SEGMENT | Traits::UNUSUAL;
    }
    let is_far = iced.is_jmp_far_indirect() || iced.is_call_far_indirect();
    if is_far || iced.memory_base() == Register::EIP || iced.code() == Code::Xbegin_rel16 {
        traits |= Traits::IMMOVABLE | Traits::UNUSUAL;
    }
    if iced.encoding() != EncodingKind::Legacy && (0..iced.op_count()).any(|n| iced.op_register(n).is_vector_register())
    {
        traits |= Traits::WIDE_VECTORS;
    }
    let writes_stack_pointer = iced.op0_register() == Register::RSP;
    // LLVM's fence, `lock or $0, -64(%rsp)`, keeps nothing there.
    let is_fence =
        iced.has_lock_prefix() && matches!(iced.mnemonic(), Or | Add) && iced.try_immediate(1).ok() == Some(0);
    if has_memory && iced.memory_base() == Register::RSP && !writes_stack_pointer && !is_fence {
        traits.set(Traits::BELOW_STACK, (iced.memory_displacement64() as i64) < 0);
    }
    let copies_stack_pointer = iced.mnemonic() == Lea && iced.memory_base() == Register::RSP || names(Register::RSP);
    if copies_stack_pointer && !writes_stack_pointer {
        traits |= Traits::BELOW_STACK;
    }
    let from_frame =
        matches!(iced.memory_base(), Register::RSP | Register::RBP) || iced.op1_register() == Register::RBP;
    if writes_stack_pointer && (matches!(iced.mnemonic(), Mov | Pop | Xchg) || iced.mnemonic() == Lea && !from_frame) {
        traits.set(Traits::SWITCHES_STACK, iced.op1_register() != Register::RBP);
    }
    traits
}

pub(super) fn is_read(access: OpAccess) -> bool {
    matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

pub(super) fn is_write(access: OpAccess) -> bool {
    matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

fn add_uses(form: &mut Form, iced: &Iced, info: &InstructionInfo) {
    for used in info.used_registers() {
        let Some(register) = abi::from_iced(used.register()) else { continue };
        if is_read(used.access()) {
            form.reads |= register;
        }
        if is_write(used.access()) {
            form.writes |= register;
        }
        // Legacy vector instructions keep the upper half, but so do snippets: only the lower half is tracked.
        if used.access() == OpAccess::Write && used.register().size() >= 4 {
            form.kills |= register;
        } else if used.access() == OpAccess::Write {
            form.traits |= Traits::WRITES_PART;
        }
    }
    for memory in info.used_memory() {
        let (loads, stores) = (is_read(memory.access()), is_write(memory.access()));
        let is_top_of_stack = iced.memory_base() == Register::RSP
            && iced.memory_index() == Register::None
            && iced.memory_displacement64() == 0;
        for (applies, traits) in [
            (loads, Traits::LOADS),
            (stores, Traits::STORES),
            (loads && is_top_of_stack, Traits::READS_RETURN_ADDRESS),
            // `lock or $0, (%rsp)` is a fence.
            (stores && is_top_of_stack && !iced.has_lock_prefix(), Traits::CHANGES_RETURN_ADDRESS),
        ] {
            if applies {
                form.traits |= traits;
            }
        }
    }
    let modified = abi::flags(iced.rflags_modified());
    form.reads |= abi::flags(iced.rflags_read());
    form.writes |= modified;
    form.kills |= modified;
}

/// Corrects what iced leaves out, or states too boldly for liveness.
fn add_hidden_uses(form: &mut Form, iced: &Iced) {
    use Mnemonic::*;
    let flow = flow(iced);
    let counts_in_cl = iced.op_count() > 1 && iced.op_register(iced.op_count() - 1) == Register::CL;
    match iced.mnemonic() {
        Syscall => {
            form.reads = SYSTEM_CALL_ARGUMENTS | RSP;
            form.kills = RegSet::of(&[RAX, RCX, R11]);
            form.writes = form.kills;
        }
        // Handlers, debuggers and the kernel's 32-bit entry may look at anything.
        _ if flow == Flow::SystemCall || flow == Flow::Next && iced.is_privileged() => {
            (form.reads, form.kills) = (GENERAL | abi::vectors(0, 15) | FLAGS, RegSet::NONE);
            form.writes |= RAX;
            form.traits = (form.traits - Traits::WRITES_PART) | Traits::TRAPS;
        }
        Fxsave | Fxsave64 | Xsave | Xsave64 | Xsavec | Xsavec64 | Xsaveopt | Xsaveopt64 => form.reads |= VECTORS,
        Fxrstor | Fxrstor64 | Xrstor | Xrstor64 => form.writes |= VECTORS,
        Vzeroupper => (form.reads, form.writes, form.kills) = Default::default(),
        // With a count of zero these leave the flags as they were.
        mnemonic if is_shift(mnemonic) && counts_in_cl => form.kills -= FLAGS,
        _ if iced.is_string_instruction() => form.kills -= FLAGS,
        // With a source of zero these keep the destination, and without a shadow stack `rdssp` does; code relies on it.
        Bsf | Bsr => form.kills &= FLAGS,
        Rdsspd | Rdsspq | Xbegin => form.kills = RegSet::NONE,
        // `sbb %eax, %eax` and `or $-1, %eax` give the same whatever the register held.
        Sbb | Pcmpeqb | Pcmpeqw | Pcmpeqd if iced.op0_register() == iced.op1_register() => replaces(form, iced),
        Or if iced.try_immediate(1).is_ok_and(|mask| mask as i64 == -1) => replaces(form, iced),
        _ => {}
    }
}

fn replaces(form: &mut Form, iced: &Iced) {
    if let Some(register) = abi::from_iced(iced.op0_register()).filter(|_| iced.op0_register().size() >= 4) {
        form.reads -= register;
        form.kills |= register;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Addr;
    use crate::x86_64::decode::decoder;

    #[test]
    fn instructions_with_one_key_have_one_form() {
        // Decoding from every byte of a real program gives both common instructions and odd ones.
        let program = std::fs::read(std::env::current_exe().unwrap()).unwrap();
        let mut decoded = 0;
        for code in program.windows(15).step_by(3).take(1_000_000) {
            let iced = decoder(code, Addr(0x1000)).decode();
            if !iced.is_invalid() {
                assert_eq!(*of(&iced, code), work_out(&iced, code), "{code:x?}");
                decoded += 1;
            }
        }
        assert!(decoded > 100_000);
    }

    #[test]
    fn the_level_of_enter_is_part_of_its_key() {
        for level in 0..=u8::MAX {
            let code = [0xc8, 16, 0, level];
            let iced = decoder(&code, Addr(0x1000)).decode();
            assert_eq!(*of(&iced, &code), work_out(&iced, &code), "{level}");
        }
    }
}
