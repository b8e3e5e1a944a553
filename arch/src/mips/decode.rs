//! From words to [`Instruction`]s. Extensions that compilers use only on request (DSP, MSA, vendors' own) do not
//! decode, so routines that have them are left alone.

use capstone::{Arch, Capstone, Endian, Mode, NO_EXTRA_MODE};
use smallvec::SmallVec;

use super::abi::{A3, AT, FP, GP, HI, LO, PRODUCT, RA, SP, T9, TEMPORARIES, V0, ZERO};
use super::encode::{self, NOP, Word, function, op};
use super::{Mips, effects};
use crate::{
    Access, Addr, Decode, DelaySlot, Effect, Flow, Form, Instruction, Mention, Reg, RegSet, Sum, Traits, fixed_width,
};

/// What assemblers pad with for processors that mistake `nop`.
const LOONGSON_NOP: Word = encode::copy(AT, AT);

impl Decode for Mips {
    fn decode(&self, code: &[u8], address: Addr, _: &mut Vec<Mention>) -> Option<Instruction> {
        let word = self.word(code, 0).filter(|_| address.0.is_multiple_of(4))?;
        let first = self.single(word, address)?;
        if first.slot == DelaySlot::None {
            return Some(first);
        }
        let slot = self.single(self.word(code, 1)?, address + 4)?;
        let is_branch = slot.slot != DelaySlot::None;
        (!is_branch).then(|| with_slot(first, slot))
    }

    fn effects(&self, instruction: &Instruction, code: &[u8]) -> SmallVec<[Effect; 2]> {
        let (first, slot) = self.words(instruction, code);
        if instruction.slot == DelaySlot::None {
            return effects::of(*self, first).into_iter().collect();
        }
        effects::of_transfer(instruction, first).into_iter().chain(effects::of(*self, slot)).collect()
    }

    fn accesses(&self, instruction: &Instruction, code: &[u8]) -> Vec<Access> {
        let (first, slot) = self.words(instruction, code);
        [first, slot].into_iter().filter_map(access).collect()
    }

    fn uses_unsaved_registers(&self, instruction: &Instruction, code: &[u8]) -> bool {
        let is_floating = |word: Word| matches!(word.opcode(), op::COP1 | op::COP1X | op::LWC1 | op::LDC1);
        <[Word; 2]>::from(self.words(instruction, code)).into_iter().any(is_floating)
    }

    fn register_name(&self, register: Reg) -> String {
        match register {
            HI => "hi".into(),
            LO => "lo".into(),
            _ => format!("${}", register.0),
        }
    }

    fn text(&self, instruction: &Instruction, code: &[u8]) -> String {
        let (endian, read): (_, fn([u8; 4]) -> u32) =
            if self.big_endian { (Endian::Big, u32::from_be_bytes) } else { (Endian::Little, u32::from_le_bytes) };
        // The 64-bit mode knows every 32-bit instruction too.
        let capstone = Capstone::new_raw(Arch::MIPS, Mode::Mips64, NO_EXTRA_MODE, Some(endian));
        let code = &code[..usize::from(instruction.size)];
        let text = fixed_width::text(&capstone.expect("capstone is built with MIPS"), code, instruction.address, read);
        // Capstone takes some indexed loads and stores for branches of a coprocessor that no longer exists.
        let mend = |(text, bytes): (&str, &[u8; 4])| match text.starts_with("bc3") {
            true => format!(".word {:#010x}", read(*bytes)),
            false => text.to_owned(),
        };
        text.split("; ").zip(code.as_chunks().0).map(mend).collect::<Vec<_>>().join("; ")
    }

    fn return_link(&self) -> Option<(Reg, i64)> {
        Some((RA, 0))
    }

    /// The division itself never traps, but the `teq` that compilers put after it does.
    fn divides(&self, instruction: &Instruction, code: &[u8]) -> bool {
        let (word, _) = self.words(instruction, code);
        word.opcode() == op::SPECIAL && word.function() == 0x34
    }

    fn linkage_slot(&self, code: &[u8], _: Addr) -> Option<Addr> {
        // lui $t7, %hi(slot); lw $t9, %lo(slot)($t7)
        let (upper, load) = (self.word(code, 0)?, self.word(code, 1)?);
        let is_entry = upper.opcode() == op::LUI && load == self.load(T9, upper.rt(), load.immediate());
        is_entry.then(|| self.address((upper.immediate() << 16) + load.immediate()))
    }
}

impl Mips {
    /// The words of an instruction that was decoded before, with a `nop` for a slot that it does not have.
    pub(super) fn words(self, instruction: &Instruction, code: &[u8]) -> (Word, Word) {
        let code = &code[..usize::from(instruction.size)];
        (self.word(code, 0).unwrap_or(NOP), self.word(code, 1).unwrap_or(NOP))
    }

    fn address(self, value: i64) -> Addr {
        Addr(if self.wide { value as u64 } else { (value as u32).into() })
    }

    /// The instruction `word`, without any slot that it has.
    pub(super) fn single(self, word: Word, address: Addr) -> Option<Instruction> {
        let mut decoded = Decoded { address, flow: Flow::Next, form: Form { size: 4, ..Form::default() } };
        if word == NOP || word == LOONGSON_NOP {
            return Some(Instruction::new(
                address,
                Flow::Next,
                Form { traits: Traits::NOP | Traits::PADDING, ..decoded.form },
            ));
        }
        if !self.wide && needs_wide_registers(word) {
            return None;
        }
        let (rs, rt) = (word.rs(), word.rt());
        let near = self.address((address + 4).offset(word.immediate() << 2).0 as i64);
        let in_region = Addr((address + 4).0 & !0x0fff_ffff | u64::from(word.0 & 0x03ff_ffff) << 2);
        match word.opcode() {
            op::SPECIAL => decoded.special(word, self.wide)?,
            op::REGIMM => decoded.against_zero(word, near)?,
            op::J => decoded.transfer(Flow::Jump(in_region)),
            op::JAL => decoded.uses(&[], RA).transfer(Flow::Call(in_region)),
            op::BEQ | op::BEQL if rs == rt => decoded.transfer(Flow::Jump(near)),
            op::BEQ | op::BNE | op::BEQL | op::BNEL => decoded.uses(&[rs, rt], ZERO).branch(word, near),
            op::BLEZ | op::BGTZ | op::BLEZL | op::BGTZL if rt == ZERO => decoded.uses(&[rs], ZERO).branch(word, near),
            op::ADDI | op::DADDI => decoded.uses(&[rs], rt).is(Traits::UNUSUAL),
            op::ADDIU..=op::XORI | op::DADDIU => decoded.uses(&[rs], rt),
            op::LUI if rs == ZERO => decoded.uses(&[], rt),
            op::COP1 => decoded.floating_point(word, near)?,
            op::COP1X if word.function() < 0x10 => decoded.uses(&[rs, rt], ZERO),
            op::COP1X if word.function() >= 0x20 => &mut decoded,
            op::SPECIAL2 => decoded.special2(word)?,
            op::SPECIAL3 => decoded.special3(word)?,
            op::LB | op::LH | op::LW | op::LBU | op::LHU | op::LWU | op::LD => decoded.uses(&[rs], rt),
            op::LL | op::LLD => decoded.uses(&[rs], rt).is(Traits::RESERVES),
            op::SC | op::SCD => decoded.uses(&[rs, rt], rt).is(Traits::NEEDS_RESERVATION),
            op::LWL | op::LWR | op::LDL | op::LDR => decoded.merges(&[rs], rt),
            op::SB..=op::SWR | op::SD => decoded.uses(&[rs, rt], ZERO),
            op::LWC1 | op::LDC1 | op::SWC1 | op::SDC1 | op::PREF => decoded.uses(&[rs], ZERO),
            _ => return None,
        };
        Some(decoded.finish(word))
    }
}

/// An instruction that is being described.
struct Decoded {
    address: Addr,
    flow: Flow,
    form: Form,
}

impl Decoded {
    /// It replaces `result` by something that it makes of `sources`.
    fn uses(&mut self, sources: &[Reg], result: impl Into<RegSet>) -> &mut Self {
        let result = result.into() - ZERO;
        self.form.reads |= RegSet::of(sources) - ZERO;
        self.form.writes |= result;
        self.form.kills |= result;
        self
    }

    /// It may change `result`, or changes a part of it. The old value matters only if the new one does.
    fn merges(&mut self, sources: &[Reg], result: impl Into<RegSet>) -> &mut Self {
        self.form.writes |= result.into() - ZERO;
        self.uses(sources, ZERO)
    }

    fn is(&mut self, traits: Traits) -> &mut Self {
        self.form.traits |= traits;
        self
    }

    fn goes(&mut self, flow: Flow) -> &mut Self {
        self.flow = flow;
        self
    }

    fn transfer(&mut self, flow: Flow) -> &mut Self {
        self.form.slot = DelaySlot::Always;
        self.goes(flow)
    }

    fn branch(&mut self, word: Word, target: Addr) -> &mut Self {
        self.form.slot = if word.is_likely() { DelaySlot::IfTaken } else { DelaySlot::Always };
        self.goes(Flow::Branch(target))
    }

    fn special(&mut self, word: Word, wide: bool) -> Option<&mut Self> {
        let (rs, rt, rd) = (word.rs(), word.rt(), word.rd());
        let has_no_shift = word.shift() == 0;
        Some(match word.function() {
            // Shifts and rotations by a constant.
            0x00 | 0x03 | 0x38 | 0x3b | 0x3c | 0x3f if rs == ZERO => self.uses(&[rt], rd),
            0x02 | 0x3a | 0x3e if rs.0 <= 1 => self.uses(&[rt], rd),
            // rotrv, drotrv
            0x06 | 0x16 if word.shift() == 1 => self.uses(&[rs, rt], rd),
            // Other shifts by a register, arithmetic, logic and comparisons.
            0x04 | 0x06 | 0x07 | 0x14 | 0x16 | 0x17 | 0x20..=0x27 | 0x2a..=0x2f if has_no_shift => {
                self.uses(&[rs, rt], rd)
            }
            0x01 if has_no_shift => self.merges(&[rs], rd), // movf, movt
            0x0a | 0x0b if has_no_shift => self.merges(&[rs, rt], rd), // movz, movn
            function::JR | function::JALR if rt == ZERO => match rd {
                // It leads to address zero, which is beyond the file.
                _ if rs == ZERO => {
                    self.uses(&[rs], rd).transfer(Flow::IndirectJump).is(Traits::IMMOVABLE | Traits::UNUSUAL)
                }
                ZERO => self.uses(&[rs], ZERO).transfer(if rs == RA { Flow::Return } else { Flow::IndirectJump }),
                _ if word.function() == function::JR => return None,
                RA => self.uses(&[rs], RA).transfer(Flow::IndirectCall),
                _ => self.uses(&[rs], rd).transfer(Flow::IndirectCall).is(Traits::IMMOVABLE | Traits::UNUSUAL),
            },
            0x0c => {
                // syscall, whose arguments beyond the fourth are on the stack under o32
                self.form.reads = RegSet::range(4, if wide { 9 } else { 7 });
                self.merges(&[], (TEMPORARIES - RegSet::range(4, 6)) | PRODUCT);
                self.uses(&[V0, SP], RegSet::of(&[V0, A3])).goes(Flow::SystemCall)
            }
            0x0d => self.goes(Flow::Trap),                    // break
            0x0f if word.0 >> 11 == 0 => self,                // sync
            0x34 if rs == rt => self.goes(Flow::Trap),        // teq
            0x30..=0x34 | 0x36 => self.uses(&[rs, rt], ZERO), // conditional traps
            function::MFHI if word.0 >> 16 == 0 => self.uses(&[HI], rd),
            function::MFLO if word.0 >> 16 == 0 => self.uses(&[LO], rd),
            function::MTHI if rd == ZERO => self.uses(&[rs], HI),
            function::MTLO if rd == ZERO => self.uses(&[rs], LO),
            0x18..=0x1f if rd == ZERO && has_no_shift => self.uses(&[rs, rt], PRODUCT), // mult, div and their kin
            _ => return None,
        })
    }

    /// The instructions whose `rt` field says what they do with `rs`.
    fn against_zero(&mut self, word: Word, target: Addr) -> Option<&mut Self> {
        let after_slot = self.address + 8;
        Some(match (word.rt().0, word.rs()) {
            (0x01 | 0x03, ZERO) => self.transfer(Flow::Jump(target)),
            (0x00..=0x03, rs) => self.uses(&[rs], ZERO).branch(word, target),
            // `nal` and `bal .+8` only read the program counter.
            (0x10, ZERO) => self.uses(&[], RA).transfer(Flow::Next),
            (0x11, ZERO) if target == after_slot => self.uses(&[], RA).transfer(Flow::Next),
            (0x11, ZERO) => self.uses(&[], RA).transfer(Flow::Call(target)),
            (0x10..=0x13, rs) => {
                self.uses(&[rs], RA).transfer(Flow::Call(target)).is(Traits::IMMOVABLE | Traits::UNUSUAL)
            }
            (0x08..=0x0c | 0x0e | 0x1f, rs) => self.uses(&[rs], ZERO), // conditional traps, synci
            _ => return None,
        })
    }

    fn floating_point(&mut self, word: Word, target: Addr) -> Option<&mut Self> {
        let (rt, is_move) = (word.rt(), word.0 & 0x7ff == 0);
        Some(match word.rs().0 {
            0..=3 if is_move => self.uses(&[], rt),     // mfc1, dmfc1, cfc1, mfhc1
            4..=7 if is_move => self.uses(&[rt], ZERO), // mtc1, dmtc1, ctc1, mthc1
            8 => self.branch(word, target),             // bc1f, bc1t
            16 | 17 | 22 if matches!(word.function(), 0x12 | 0x13) => self.uses(&[rt], ZERO), // movz.fmt, movn.fmt
            16 | 17 | 20..=22 => self,
            _ => return None,
        })
    }

    fn special2(&mut self, word: Word) -> Option<&mut Self> {
        let (rs, rt, rd) = (word.rs(), word.rt(), word.rd());
        Some(match word.function() {
            _ if word.shift() != 0 => return None,
            0x00 | 0x01 | 0x04 | 0x05 if rd == ZERO => self.uses(&[rs, rt, HI, LO], PRODUCT), // madd, msub
            0x02 => self.merges(&[], PRODUCT).uses(&[rs, rt], rd),                            // mul
            0x20 | 0x21 | 0x24 | 0x25 => self.uses(&[rs], rd),                                // clz, clo, dclz, dclo
            _ => return None,
        })
    }

    fn special3(&mut self, word: Word) -> Option<&mut Self> {
        let (rs, rt, rd) = (word.rs(), word.rt(), word.rd());
        Some(match (word.function(), word.shift()) {
            (0x00..=0x03, _) => self.uses(&[rs], rt),   // ext, dextm, dextu, dext
            (0x04..=0x07, _) => self.merges(&[rs], rt), // ins, dinsm, dinsu, dins
            (0x20, 0x02 | 0x10 | 0x18) | (0x24, 0x02 | 0x05) if rs == ZERO => self.uses(&[rt], rd), // wsbh, seb, seh, dsbh, dshd
            (0x3b, 0) if rs == ZERO => self.uses(&[], rt),                                          // rdhwr
            _ => return None,
        })
    }

    /// Adds the traits that follow from what the instruction touches.
    fn finish(self, word: Word) -> Instruction {
        let Self { address, flow, mut form } = self;
        let Form { reads, writes, .. } = form;
        let access = access(word);
        let is_save = access.is_some_and(|access| access.stores) && word.rs() != RA;
        let is_copy =
            word.opcode() == op::SPECIAL && matches!(word.function(), function::OR | function::ADDU | function::DADDU);
        let is_copy = is_copy && (word.rs() == ZERO || word.rt() == ZERO);
        let reads_link = reads.contains(RA) && flow == Flow::Next;
        for (applies, traits) in [
            (access.is_some_and(|access| access.loads), Traits::LOADS),
            (access.is_some_and(|access| access.stores), Traits::STORES),
            (access.is_some() && word.rs() == SP && word.immediate() < 0, Traits::BELOW_STACK),
            (
                writes.contains(SP) && (access.is_some() || !reads.overlaps(RegSet::of(&[SP, FP]))),
                Traits::SWITCHES_STACK,
            ),
            (writes.contains(RA) && flow == Flow::Next && form.slot != DelaySlot::None, Traits::READS_COUNTER),
            (reads_link && is_save && word.rs() != SP, Traits::READS_RETURN_ADDRESS),
            (reads_link && !is_save && !is_copy && !writes.contains(GP), Traits::CHANGES_RETURN_ADDRESS),
            // Loading `$0`, or computing it, is what small numbers and text look like.
            (
                word.opcode() == op::SPECIAL
                    && word.function() == function::SLL
                    && word.rd() == ZERO
                    && word.rt() != ZERO,
                Traits::UNUSUAL,
            ),
            ((reads | writes).overlaps(RegSet::range(26, 27)), Traits::UNUSUAL),
        ] {
            if applies {
                form.traits |= traits;
            }
        }
        Instruction::new(address, flow, form)
    }
}

/// A branch and the instruction in its slot, as one.
fn with_slot(branch: Instruction, slot: Instruction) -> Instruction {
    let mut traits = branch.traits | (slot.traits - Traits::NOP - Traits::PADDING);
    // The slot of a call sees the return address, which differs in a copy.
    let uses_link = branch.flow.is_call() && (slot.reads | slot.writes).overlaps(branch.writes);
    if uses_link || slot.flow == Flow::SystemCall || slot.flow == Flow::Trap && branch.slot == DelaySlot::Always {
        traits |= Traits::IMMOVABLE;
    }
    branch.with(Form {
        size: 8,
        slot: branch.slot,
        traits,
        reads: branch.reads | (slot.reads - branch.kills),
        writes: branch.writes | slot.writes,
        kills: if branch.slot == DelaySlot::Always { branch.kills | slot.kills } else { branch.kills },
    })
}

/// Whether `word` exists only on 64-bit processors.
fn needs_wide_registers(word: Word) -> bool {
    match word.opcode() {
        op::SPECIAL => matches!(word.function(), 0x14..=0x17 | 0x1c..=0x1f | 0x2c..=0x2f | 0x38..),
        op::SPECIAL2 => matches!(word.function(), 0x24 | 0x25),
        op::SPECIAL3 => matches!(word.function(), 0x01..=0x03 | 0x05..=0x07 | 0x24),
        opcode => {
            matches!(opcode, op::DADDI..=op::LDR | op::LWU | op::SDL | op::SDR | op::LLD | op::LD | op::SCD | op::SD)
        }
    }
}

/// The memory that `word` reads or writes.
pub(super) fn access(word: Word) -> Option<Access> {
    let displaced = effects::sum(word.rs(), ZERO, word.immediate());
    let (at, size, stores): (Sum, _, _) = match word.opcode() {
        op::LB | op::LBU => (displaced, 1, false),
        op::LH | op::LHU => (displaced, 2, false),
        op::LW | op::LWU | op::LL | op::LWC1 => (displaced, 4, false),
        op::LD | op::LLD | op::LDC1 => (displaced, 8, false),
        op::LWL | op::LWR | op::LDL | op::LDR => (displaced, 0, false),
        op::SB => (displaced, 1, true),
        op::SH => (displaced, 2, true),
        op::SW | op::SC | op::SWC1 => (displaced, 4, true),
        op::SD | op::SCD | op::SDC1 => (displaced, 8, true),
        op::SWL | op::SWR | op::SDL | op::SDR => (displaced, 0, true),
        // lwxc1, ldxc1, luxc1, and the stores that are 8 further on
        op::COP1X if matches!(word.function() & !8, 0 | 1 | 5) => {
            (effects::sum(word.rs(), word.rt(), 0), 4 << (word.function() & 1), word.function() & 8 != 0)
        }
        _ => return None,
    };
    Some(Access { at: Some(at), size, loads: !stores, stores })
}
