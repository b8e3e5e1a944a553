//! From bytes to [`Instruction`]s.

use std::cell::RefCell;

use iced_x86::{
    Code, Decoder, DecoderOptions, EncodingKind, FlowControl, Formatter, GasFormatter, Instruction as Iced,
    InstructionInfo, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};
use smallvec::SmallVec;

use super::abi::{self, FLAGS, GENERAL, R11, RAX, RCX, RSP, SYSTEM_CALL_ARGUMENTS, VECTORS};
use super::{X86_64, effects};
use crate::{
    Access, Addr, Decode, Effect, Flow, Instruction, Mention, MentionKind, Reach, Reg, RegSet, Slot, Sum, Traits,
};

thread_local! {
    static INFO: RefCell<InstructionInfoFactory> = RefCell::new(InstructionInfoFactory::new());
}

pub(super) fn decoder(code: &[u8], address: Addr) -> Decoder<'_> {
    Decoder::with_ip(64, code, address.0, DecoderOptions::NONE)
}

/// iced's view of an instruction that was decoded before.
pub(super) fn again(instruction: &Instruction, code: &[u8]) -> Iced {
    decoder(code, instruction.address).decode()
}

impl Decode for X86_64 {
    fn decode(&self, code: &[u8], address: Addr, mentions: &mut Vec<Mention>) -> Option<Instruction> {
        let iced = decoder(code, address).decode();
        if iced.is_invalid() {
            return None;
        }
        let mut instruction = Instruction {
            address,
            size: iced.len() as u8,
            slot: Slot::None,
            traits: traits(&iced, code),
            flow: flow(&iced),
            reads: RegSet::NONE,
            writes: RegSet::NONE,
            kills: RegSet::NONE,
        };
        if !instruction.traits.contains(Traits::NOP) {
            INFO.with_borrow_mut(|factory| add_uses(&mut instruction, &iced, factory.info(&iced)));
            add_hidden_uses(&mut instruction, &iced);
            self.add_mentions(&iced, mentions);
        }
        Some(instruction)
    }

    fn effects(&self, instruction: &Instruction, code: &[u8]) -> SmallVec<[Effect; 2]> {
        effects::of(&again(instruction, code)).into_iter().collect()
    }

    fn accesses(&self, instruction: &Instruction, code: &[u8]) -> Vec<Access> {
        let iced = again(instruction, code);
        let describe = |memory: &iced_x86::UsedMemory| {
            let is_plain =
                !matches!(memory.segment(), Register::FS | Register::GS) && !memory.index().is_vector_register();
            let at = is_plain.then(|| Sum {
                base: abi::from_iced(memory.base()),
                index: abi::from_iced(memory.index()),
                scale: memory.scale() as u8,
                offset: memory.displacement() as i64,
            });
            let (loads, stores) = (is_read(memory.access()), is_write(memory.access()));
            Access { at, size: memory.memory_size().size() as u16, loads, stores }
        };
        INFO.with_borrow_mut(|factory| factory.info(&iced).used_memory().iter().map(describe).collect())
    }

    fn reaches(&self, instruction: &Instruction, code: &[u8]) -> Vec<Reach> {
        let iced = again(instruction, code);
        let repeats = iced.is_string_instruction() && (iced.has_rep_prefix() || iced.has_repne_prefix());
        let describe = |(access, memory): (Access, &iced_x86::UsedMemory)| {
            let (base, index) = (abi::from_iced(memory.base()), abi::from_iced(memory.index()));
            let at = Sum { base, index, scale: memory.scale() as u8, offset: memory.displacement() as i64 };
            let is_odd = |register: Register| register != Register::None && !register.is_gpr64();
            let is_known = memory.segment() != Register::GS && !is_odd(memory.base()) && !is_odd(memory.index());
            let size = if repeats { iced.memory_size().size() as u16 } else { access.size };
            Reach {
                access: Access { at: is_known.then_some(at), size, ..access },
                is_thread_local: memory.segment() == Register::FS,
                is_in_file: base.is_none() && iced.is_ip_rel_memory_operand(),
                repeats: repeats.then_some(abi::RCX),
            }
        };
        let accesses = self.accesses(instruction, code).into_iter();
        let reaches: Vec<Reach> =
            INFO.with_borrow_mut(|factory| accesses.zip(factory.info(&iced).used_memory()).map(describe).collect());
        reaches.into_iter().filter(|reach| reach.access.loads || reach.access.stores).collect()
    }

    fn uses_unsaved_registers(&self, instruction: &Instruction, code: &[u8]) -> bool {
        let iced = again(instruction, code);
        let is_unsaved = |used: &iced_x86::UsedRegister| {
            let register = used.register();
            register.is_st() || register.is_mm() || register.is_k() || register.is_ymm() || register.is_zmm()
        };
        // The wide encodings clear the upper halves of what they write.
        INFO.with_borrow_mut(|factory| factory.info(&iced).used_registers().iter().any(is_unsaved))
            || instruction.traits.contains(Traits::WIDE_VECTORS)
    }

    fn register_name(&self, register: Reg) -> String {
        match ["of", "sf", "zf", "af", "cf", "pf"].into_iter().zip(abi::FLAGS.iter()).find(|flag| flag.1 == register) {
            Some((name, _)) => name.into(),
            None if register.0 >= abi::FIRST_MASK => format!("%k{}", register.0 - abi::FIRST_MASK),
            None => format!("%{:?}", abi::to_iced(register)).to_lowercase(),
        }
    }

    fn reveals_stack_pointer(&self, instruction: &Instruction, code: &[u8]) -> bool {
        let iced = again(instruction, code);
        let is_adjustment = iced.op0_register() == Register::RSP
            && matches!(iced.mnemonic(), Mnemonic::Add | Mnemonic::Sub | Mnemonic::Lea);
        let names_it = (0..iced.op_count()).any(|operand| iced.op_register(operand).full_register() == Register::RSP);
        !is_adjustment && (names_it || matches!(iced.mnemonic(), Mnemonic::Lea | Mnemonic::Enter | Mnemonic::Syscall))
    }

    fn text(&self, instruction: &Instruction, code: &[u8]) -> String {
        let (mut formatter, mut text) = (GasFormatter::new(), String::new());
        formatter.options_mut().set_uppercase_hex(false);
        formatter.options_mut().set_branch_leading_zeros(false);
        formatter.format(&again(instruction, code), &mut text);
        text
    }

    fn unknown_extension(&self, code: &[u8]) -> Option<&'static str> {
        const PREFIXES: [u8; 11] = [0x26, 0x2e, 0x36, 0x3e, 0x64, 0x65, 0x66, 0x67, 0xf0, 0xf2, 0xf3];
        let start = code.iter().take(15).position(|byte| !PREFIXES.contains(byte))?;
        let is_apx = match code[start..] {
            // REX2
            [0xd5, ..] => true,
            // EVEX with map 4, with one of the bits for the new registers, or around a general instruction of VEX.
            [0x62, first, second, _, opcode, ..] => {
                first & 7 == 4
                    || first & 8 != 0
                    || second & 4 == 0
                    || matches!((first & 7, opcode), (2 | 3, 0xe0..=0xf7) | (1, 0x90..=0x93))
            }
            _ => false,
        };
        is_apx.then_some("APX")
    }

    fn divides(&self, instruction: &Instruction, code: &[u8]) -> bool {
        instruction.writes.contains(RAX)
            && matches!(again(instruction, code).mnemonic(), Mnemonic::Div | Mnemonic::Idiv)
    }

    fn linkage_slot(&self, code: &[u8], address: Addr) -> Option<Addr> {
        // An `endbr64`, and with mold the symbol's index, may come before the jump.
        let jump = decoder(code, address).into_iter().take(3).find(|iced| iced.flow_control() != FlowControl::Next)?;
        (jump.code() == Code::Jmp_rm64 && jump.is_ip_rel_memory_operand()).then(|| Addr(jump.ip_rel_memory_address()))
    }
}

impl X86_64 {
    fn add_mentions(&self, iced: &Iced, mentions: &mut Vec<Mention>) {
        for kind in iced.op_kinds() {
            let (address, kind) = match kind {
                OpKind::Memory if self.fixed || iced.is_ip_rel_memory_operand() => {
                    let size = iced.memory_size().size().min(255) as u8;
                    let is_taken = iced.mnemonic() == Mnemonic::Lea;
                    (
                        iced.memory_displacement64(),
                        if is_taken { MentionKind::Taken } else { MentionKind::Accessed(size) },
                    )
                }
                OpKind::Immediate32 | OpKind::Immediate32to64 if self.fixed => {
                    (u64::from(iced.immediate32()), MentionKind::Taken)
                }
                OpKind::Immediate64 if self.fixed => (iced.immediate64(), MentionKind::Taken),
                _ => continue,
            };
            mentions.push(Mention { address: Addr(address), kind });
        }
    }
}

fn flow(iced: &Iced) -> Flow {
    let target = Addr(iced.near_branch_target());
    match iced.flow_control() {
        FlowControl::UnconditionalBranch => Flow::Jump(target),
        FlowControl::ConditionalBranch => Flow::Branch(target),
        FlowControl::XbeginXabortXend if iced.mnemonic() == Mnemonic::Xbegin => Flow::Branch(target),
        FlowControl::IndirectBranch => Flow::IndirectJump,
        FlowControl::Call if iced.is_call_near() => Flow::Call(target),
        FlowControl::Call => Flow::SystemCall,
        FlowControl::IndirectCall => Flow::IndirectCall,
        FlowControl::Return => Flow::Return,
        FlowControl::Exception => Flow::Trap,
        // A handler or a debugger may carry on after these.
        FlowControl::Interrupt => Flow::SystemCall,
        _ if iced.mnemonic() == Mnemonic::Hlt => Flow::Trap,
        FlowControl::Next | FlowControl::XbeginXabortXend => Flow::Next,
    }
}

fn traits(iced: &Iced, code: &[u8]) -> Traits {
    use Mnemonic::*;
    let mut traits = match iced.mnemonic() {
        Nop => return Traits::NOP | Traits::PADDING,
        Int3 => Traits::PADDING,
        Endbr64 => Traits::LANDING,
        Wrgsbase | Rdgsbase => Traits::USES_SHARD_REGISTER,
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
        traits |= Traits::USES_SHARD_REGISTER | Traits::UNUSUAL;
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

fn is_read(access: OpAccess) -> bool {
    matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

fn is_write(access: OpAccess) -> bool {
    matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

fn add_uses(instruction: &mut Instruction, iced: &Iced, info: &InstructionInfo) {
    for used in info.used_registers() {
        let Some(register) = abi::from_iced(used.register()) else { continue };
        if is_read(used.access()) {
            instruction.reads |= register;
        }
        if is_write(used.access()) {
            instruction.writes |= register;
        }
        // Legacy vector instructions keep the upper half, but so do snippets: only the lower half is tracked.
        if used.access() == OpAccess::Write && used.register().size() >= 4 {
            instruction.kills |= register;
        } else if used.access() == OpAccess::Write {
            instruction.traits |= Traits::WRITES_PART;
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
                instruction.traits |= traits;
            }
        }
    }
    let modified = abi::flags(iced.rflags_modified());
    instruction.reads |= abi::flags(iced.rflags_read());
    instruction.writes |= modified;
    instruction.kills |= modified;
}

/// Corrects what iced leaves out, or states too boldly for liveness.
fn add_hidden_uses(instruction: &mut Instruction, iced: &Iced) {
    use Mnemonic::*;
    let counts_in_cl = iced.op_count() > 1 && iced.op_register(iced.op_count() - 1) == Register::CL;
    match iced.mnemonic() {
        Syscall => {
            instruction.reads = SYSTEM_CALL_ARGUMENTS | RSP;
            instruction.kills = RegSet::of(&[RAX, RCX, R11]);
            instruction.writes = instruction.kills;
        }
        // Handlers, debuggers and the kernel's 32-bit entry may look at anything.
        _ if instruction.flow == Flow::SystemCall || instruction.flow == Flow::Next && iced.is_privileged() => {
            (instruction.reads, instruction.kills) = (GENERAL | abi::vectors(0, 15) | FLAGS, RegSet::NONE);
            instruction.writes |= RAX;
            instruction.traits = (instruction.traits - Traits::WRITES_PART) | Traits::TRAPS;
        }
        Fxsave | Fxsave64 | Xsave | Xsave64 | Xsavec | Xsavec64 | Xsaveopt | Xsaveopt64 => instruction.reads |= VECTORS,
        Fxrstor | Fxrstor64 | Xrstor | Xrstor64 => instruction.writes |= VECTORS,
        Vzeroupper => (instruction.reads, instruction.writes, instruction.kills) = Default::default(),
        // With a count of zero these leave the flags as they were.
        Shl | Sal | Shr | Sar | Rol | Ror | Rcl | Rcr | Shld | Shrd if counts_in_cl => instruction.kills -= FLAGS,
        _ if iced.is_string_instruction() => instruction.kills -= FLAGS,
        // With a source of zero these keep the destination, and without a shadow stack `rdssp` does; code relies on it.
        Bsf | Bsr => instruction.kills &= FLAGS,
        Rdsspd | Rdsspq | Xbegin => instruction.kills = RegSet::NONE,
        // `sbb %eax, %eax` and `or $-1, %eax` give the same whatever the register held.
        Sbb | Pcmpeqb | Pcmpeqw | Pcmpeqd if iced.op0_register() == iced.op1_register() => replaces(instruction, iced),
        Or if iced.try_immediate(1).is_ok_and(|mask| mask as i64 == -1) => replaces(instruction, iced),
        _ => {}
    }
}

fn replaces(instruction: &mut Instruction, iced: &Iced) {
    if let Some(register) = abi::from_iced(iced.op0_register()).filter(|_| iced.op0_register().size() >= 4) {
        instruction.reads -= register;
        instruction.kills |= register;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::x86_64::abi::{CARRY, RDI, SYSTEM_V};

    fn decode(code: &[u8]) -> Instruction {
        X86_64::default().decode(code, Addr(0x1000), &mut Vec::new()).unwrap()
    }

    #[test]
    fn only_whole_writes_kill() {
        assert!(decode(&[0x89, 0xf8]).kills.contains(RAX)); // mov %edi, %eax
        assert!(!decode(&[0x40, 0x88, 0xf8]).kills.contains(RAX)); // mov %dil, %al
        assert!(!decode(&[0x48, 0x0f, 0x44, 0xc7]).kills.contains(RAX)); // cmove %rdi, %rax
        assert!(!decode(&[0x0f, 0xbc, 0xc7]).kills.contains(RAX)); // bsf %edi, %eax
    }

    #[test]
    fn idioms_do_not_read_their_destination() {
        // xor %eax, %eax; sbb %eax, %eax; or $-1, %eax
        for code in [&[0x31, 0xc0][..], &[0x19, 0xc0], &[0x83, 0xc8, 0xff]] {
            let instruction = decode(code);
            assert!(!instruction.reads.contains(RAX) && instruction.kills.contains(RAX), "{code:x?}");
        }
    }

    #[test]
    fn flags_that_may_survive_are_not_killed() {
        assert!(!decode(&[0x48, 0xff, 0xc9]).kills.contains(CARRY)); // dec %rcx
        assert!(!decode(&[0x48, 0xd3, 0xe0]).kills.overlaps(FLAGS)); // shl %cl, %rax
        assert!(!decode(&[0xf3, 0xa6]).kills.overlaps(FLAGS)); // repe cmpsb
        assert_eq!(decode(&[0x48, 0x39, 0xf8]).kills, FLAGS); // cmp %rdi, %rax
    }

    #[test]
    fn vector_instructions_use_vector_registers() {
        let add = decode(&[0xc4, 0x41, 0x35, 0xfe, 0xc2]); // vpaddd %ymm10, %ymm9, %ymm8
        assert_eq!((add.reads & SYSTEM_V.spare).iter().count(), 2);
        assert_eq!(add.kills.first(), SYSTEM_V.spare.first());
        assert!(add.traits.contains(Traits::WIDE_VECTORS));
        let convert = decode(&[0xf2, 0x44, 0x0f, 0x2a, 0xc7]); // cvtsi2sd %edi, %xmm8
        assert!(convert.kills.is_empty() && convert.writes.overlaps(SYSTEM_V.spare));
    }

    #[test]
    fn accesses_include_those_of_the_stack() {
        let code = [0xff, 0x77, 0x08]; // push 8(%rdi)
        let accesses = X86_64::default().accesses(&decode(&code), &code);
        let load = Access { at: Some(Sum::offset(RDI, 8)), size: 8, loads: true, stores: false };
        let store = Access { at: Some(Sum::offset(RSP, -8)), size: 8, loads: false, stores: true };
        assert_eq!(accesses, [load, store]);
    }
}
