//! From words to [`Instruction`]s.

use capstone::Capstone;
use capstone::arch::{BuildsCapstone, arm64};
use smallvec::SmallVec;

use super::abi::{FLAGS, FP, LR, SP, X16, X17};
use super::word::Field::{D, N};
use super::word::{Relative, Word};
use super::{AArch64, effects, encode, memory, uses, vectors};
use crate::{
    Access, Addr, Decode, DelaySlot, Effect, Expression, Flow, Form, Instruction, Mention, MentionKind, Reach, Reg,
    RegSet, Sum, Traits, fixed_width,
};

impl Decode for AArch64 {
    fn decode(&self, code: &[u8], address: Addr, mentions: &mut Vec<Mention>) -> Option<Instruction> {
        let word = Word::at(code, 0).filter(|_| address.0.is_multiple_of(4))?;
        let (uses::Uses { reads, writes, mut traits }, flow) = (uses::of(word)?, flow(word, address));
        let relative = word.relative();
        if flow == Flow::Next && relative.is_none() && !traits.intersects(Traits::NOP | Traits::LANDING) {
            traits |= Traits::VERBATIM;
        }
        if flow == Flow::Next && (reads | writes).contains(LR) {
            traits |= use_of_link(word, reads, writes);
        }
        if writes.contains(SP) && !reads.overlaps(RegSet::of(&[SP, FP])) {
            traits |= Traits::SWITCHES_STACK;
        }
        let kind = match relative {
            Some(Relative::Address) if !is_base_of_cases(word, code) => Some(MentionKind::Taken),
            Some(Relative::Literal) => memory::of(word).map(|it| MentionKind::Accessed(it.access.size as u8)),
            _ => None,
        };
        mentions.extend(kind.and_then(|kind| Some(Mention { address: word.target(address)?, kind })));
        let form = Form { size: 4, slot: DelaySlot::None, traits, reads, writes, kills: writes };
        Some(Instruction::new(address, flow, form))
    }

    fn effects(&self, instruction: &Instruction, code: &[u8]) -> SmallVec<[Effect; 2]> {
        effects::of(Word::first(code), instruction.address)
    }

    fn accesses(&self, instruction: &Instruction, code: &[u8]) -> Vec<Access> {
        self.reaches(instruction, code).into_iter().map(|reach| reach.access).collect()
    }

    fn reaches(&self, instruction: &Instruction, code: &[u8]) -> Vec<Reach> {
        let (loads, stores) = (instruction.traits.contains(Traits::LOADS), instruction.traits.contains(Traits::STORES));
        let word = Word::first(code);
        let reach = match memory::of(word) {
            _ if !loads && !stores => return Vec::new(),
            Some(memory) if word.relative().is_some() => {
                let at = word.target(instruction.address).map(|address| Sum::constant(address.0 as i64));
                Reach { is_in_file: true, ..Access { at, ..memory.access }.into() }
            }
            Some(memory) => Reach { narrow_index: memory.narrow_index, ..memory.access.into() },
            // Only the processor knows how long a scalable vector is, or a block of zeros.
            None => Access { at: None, size: 0, loads, stores }.into(),
        };
        vec![reach]
    }

    fn uses_unsaved_registers(&self, _: &Instruction, code: &[u8]) -> bool {
        vectors::are_used_by(Word::first(code))
    }

    fn register_name(&self, register: Reg) -> String {
        match register {
            SP => "sp".into(),
            FLAGS => "nzcv".into(),
            Reg(number) => format!("x{number}"),
        }
    }

    fn reveals_stack_pointer(&self, instruction: &Instruction, code: &[u8]) -> bool {
        let word = Word::first(code);
        let is_access = memory::of(word).is_some();
        !is_access && !is_hint(word) && instruction.flow == Flow::Next && instruction.writes != SP.into()
    }

    fn text(&self, instruction: &Instruction, code: &[u8]) -> String {
        let capstone =
            Capstone::new().arm64().mode(arm64::ArchMode::Arm).build().expect("Capstone is built for AArch64");
        fixed_width::text(&capstone, &code[..instruction.size.into()], instruction.address, u32::from_le_bytes)
    }

    /// ```text
    /// bti  c                  only where branches are guarded
    /// adrp x16, slot
    /// ldr  x17, [x16, :lo12:slot]
    /// ```
    fn linkage_slot(&self, code: &[u8], address: Addr) -> Option<Addr> {
        let start = usize::from(Word::at(code, 0)? == encode::BTI_C);
        let (page, load) = (Word::at(code, start)?, Word::at(code, start + 1)?);
        let is_stub = page.placeless() == encode::ADRP.with(D, X16)
            && load.with_bits(21, 10, 0) == encode::load(X17, X16, 0)
            && (2..5).any(|index| Word::at(code, start + index) == Some(encode::BR.with(N, X17)));
        Some(page.target(address + 4 * start as u64).filter(|_| is_stub)? + u64::from(8 * load.bits(21, 10)))
    }

    fn return_link(&self) -> Option<(Reg, i64)> {
        Some((LR, 0))
    }

    fn unknown_extension(&self, code: &[u8]) -> Option<&'static str> {
        Word::at(code, 0).filter(|word| word.bit(31) && word.bits(28, 25) == 0).map(|_| "SME")
    }
}

fn flow(word: Word, address: Addr) -> Flow {
    match (word.relative(), word.target(address)) {
        (Some(Relative::Jump), Some(target)) => Flow::Jump(target),
        (Some(Relative::OnFlags), Some(target)) if uses::is_unconditional(word) => Flow::Jump(target),
        (Some(Relative::Call), Some(target)) => Flow::Call(target),
        (Some(Relative::OnFlags | Relative::OnZero | Relative::OnBit), Some(target)) => Flow::Branch(target),
        _ => match word.bits(31, 21) {
            0x6b1 | 0x6b9 => Flow::IndirectCall,
            // The form that checks a signature names no register.
            0x6b2 if word.or_stack(N) == LR || word.bit(11) => Flow::Return,
            0x6b0 | 0x6b2 | 0x6b8 => Flow::IndirectJump,
            0x6a0 => Flow::SystemCall,
            0 | 0x6a1 | 0x6a2 => Flow::Trap,
            _ => Flow::Next,
        },
    }
}

fn is_hint(word: Word) -> bool {
    word.with_bits(11, 5, 0) == encode::NOP
}

/// What an instruction that names the link register does with the return address, if that is still there.
fn use_of_link(word: Word, reads: RegSet, writes: RegSet) -> Traits {
    let is_copy = word.with_registers(LR, SP, LR) == encode::copy(LR, LR);
    match memory::of(word).map(|memory| memory.access.at.and_then(|at| at.base)) {
        _ if is_hint(word) || word.relative().is_some() => Traits::empty(),
        Some(Some(SP)) => Traits::empty(),
        Some(Some(LR)) => Traits::CHANGES_RETURN_ADDRESS,
        None if writes.contains(LR) && !is_copy => Traits::CHANGES_RETURN_ADDRESS,
        _ if reads.contains(LR) => Traits::READS_RETURN_ADDRESS,
        _ => Traits::empty(),
    }
}

/// Whether the `adr` at the start of `code` names the label that the entries of a jump table count from. Nothing can
/// keep that address, since the entry is added at once. Clang loads the entry in between, and GCC before.
fn is_base_of_cases(address: Word, code: &[u8]) -> bool {
    let Some(next) = Word::at(code, 1) else { return false };
    let entry = memory::of(next).and_then(|load| load.moved[0].filter(|_| load.access.loads));
    let Some(addition) = Word::at(code, 1 + usize::from(entry.is_some())) else { return false };
    let (label, jump) = (address.register(D), encode::BR.with(N, addition.or_stack(D)));
    match effects::of(addition, Addr(0))[..] {
        [Effect::Assign(sum, Expression::Sum(Sum { base, index: Some(index), .. }))] => {
            base == label && Some(sum) == label && Some(index) == entry
        }
        [Effect::Assign(_, Expression::Indexed { base, .. })] => Some(base) == label && Word::at(code, 2) == Some(jump),
        _ => false,
    }
}
