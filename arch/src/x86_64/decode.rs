//! From bytes to [`Instruction`]s.

use std::cell::RefCell;
use std::sync::LazyLock;

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, Formatter, GasFormatter, Instruction as Iced, InstructionInfoFactory,
    Mnemonic, OpKind, Register,
};
use smallvec::SmallVec;

use super::abi::{self, RAX};
use super::form::{self, is_read, is_write};
use super::{X86_64, effects};
use crate::{Access, Addr, Decode, Effect, Flow, Instruction, Mention, MentionKind, Reach, Reg, RegSet, Sum, Traits};

thread_local! {
    pub(super) static INFO: RefCell<InstructionInfoFactory> = RefCell::new(InstructionInfoFactory::new());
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
        self.describe(&decoder(code, address).decode(), code, mentions)
    }

    /// Setting a decoder up takes longer than decoding does.
    fn decode_run(&self, code: &[u8], address: Addr, take: &mut dyn FnMut(Instruction, &mut Vec<Mention>) -> bool) {
        let (mut decoder, mut iced, mut mentions) = (decoder(code, address), Iced::default(), Vec::new());
        loop {
            let rest = &code[decoder.position()..];
            decoder.decode_out(&mut iced);
            if !self.describe(&iced, rest, &mut mentions).is_some_and(|instruction| take(instruction, &mut mentions)) {
                return;
            }
            mentions.clear();
        }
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
                narrow_index: None,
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

    fn named_in(&self, operands: &str) -> RegSet {
        static BY_NAME: LazyLock<Vec<(String, Register)>> =
            LazyLock::new(|| Register::values().map(|it| (format!("{it:?}").to_lowercase(), it)).collect());
        let names = operands.split('%').skip(1).filter_map(|rest| rest.split(|c: char| !c.is_alphanumeric()).next());
        // What iced calls `r8l` is `r8b` to assemblers.
        let is_named =
            |own: &str, name: &str| own == name || own.strip_suffix('l') == name.strip_suffix('b').or(Some(""));
        names.filter_map(|name| abi::from_iced(BY_NAME.iter().find(|(own, _)| is_named(own, name))?.1)).collect()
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
    #[inline]
    fn describe(&self, iced: &Iced, code: &[u8], mentions: &mut Vec<Mention>) -> Option<Instruction> {
        if iced.is_invalid() {
            return None;
        }
        let form = form::of(iced, code);
        let is_verbatim = form.traits.contains(Traits::VERBATIM);
        if !form.traits.contains(Traits::NOP) && (self.fixed || !is_verbatim) {
            self.add_mentions(iced, mentions);
        }
        Some(Instruction { address: Addr(iced.ip()), flow: if is_verbatim { Flow::Next } else { flow(iced) }, form })
    }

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

pub(super) fn flow(iced: &Iced) -> Flow {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::x86_64::abi::{CARRY, FLAGS, RDI, RSP, SYSTEM_V};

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
        assert_eq!((add.reads & SYSTEM_V.registers.spare).iter().count(), 2);
        assert_eq!(add.kills.first(), SYSTEM_V.registers.spare.first());
        assert!(add.traits.contains(Traits::WIDE_VECTORS));
        let convert = decode(&[0xf2, 0x44, 0x0f, 0x2a, 0xc7]); // cvtsi2sd %edi, %xmm8
        assert!(convert.kills.is_empty() && convert.writes.overlaps(SYSTEM_V.registers.spare));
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
