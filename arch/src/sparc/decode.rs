//! From words to [`Instruction`]s.

use capstone::Capstone;
use capstone::arch::BuildsCapstone;
use capstone::arch::sparc::ArchMode;
use smallvec::SmallVec;

use super::abi::{G0, GLOBALS, I7, INS, LOCALS, O7, OUTS, SP, WINDOW, ins_as_outs, outs_as_ins};
use super::encode::{JMPL, NOP, OR, RD, RETURN, STATE_PC, Source};
use super::uses::{self, Uses};
use super::word::{ALWAYS, Branch, Word};
use super::{Sparc, Version, effects};
use crate::{
    Access, Addr, Decode, DelaySlot, Effect, Flow, Form, Instruction, Mention, Reach, Reg, RegSet, Sum, Traits,
    fixed_width,
};

/// The largest alignment that assemblers are taken to pad for.
const MAX_PADDING: i64 = 128;

thread_local! {
    static CAPSTONE: Capstone = Capstone::new().sparc().mode(ArchMode::V9).build().expect("capstone knows SPARC");
}

/// A way to read the program counter.
#[derive(Clone, Copy)]
pub(super) enum PcRead {
    /// `rd %pc`
    Into(Reg),
    /// `call .+8`, or the call of a thunk that adds `%o7` to this register.
    Call(Option<Reg>),
}

impl Decode for Sparc {
    fn decode(&self, code: &[u8], address: Addr, _: &mut Vec<Mention>) -> Option<Instruction> {
        let word = Word::at(code, 0).filter(|_| address.0.is_multiple_of(4))?;
        let alone = |flow, uses| instruction(address, flow, DelaySlot::None, uses);
        let target = self.target(word, address);
        let tests = Uses::NONE.reading(word.tested());
        let (flow, slot, uses) = match (word.branch(), word.condition(), word.annuls()) {
            (None, ..) if word.is(JMPL) || word.is(RETURN) => return self.through_register(code, address),
            (None, ..) => return self.single(word).map(|uses| alone(uses::flow(word), uses)),
            (Some(Branch::Call), ..) => return self.call(code, address),
            (Some(Branch::Comparing), ..) => return Some(alone(Flow::Branch(target), tests)),
            (_, Some(0), false) => return Some(alone(Flow::Next, tests.with(Traits::UNUSUAL))),
            (_, Some(0), true) => return Some(alone(Flow::Jump(address + 8), tests.with(Traits::UNUSUAL))),
            (_, Some(ALWAYS), true) => return Some(alone(Flow::Jump(target), tests.with(padding(word, code)))),
            (_, Some(ALWAYS), false) => (Flow::Jump(target), DelaySlot::Always, then(tests, self.slot(code)?)),
            (_, _, false) => (Flow::Branch(target), DelaySlot::Always, then(tests, self.slot(code)?)),
            (_, _, true) => {
                let slot = self.slot(code)?;
                let turns = if slot.traits.intersects(Traits::RENAMES) { Traits::IMMOVABLE } else { Traits::empty() };
                (
                    Flow::Branch(target),
                    DelaySlot::IfTaken,
                    then(tests, Uses { kills: RegSet::NONE, ..slot.with(turns) }),
                )
            }
        };
        Some(instruction(address, flow, slot, uses))
    }

    fn effects(&self, instruction: &Instruction, code: &[u8]) -> SmallVec<[Effect; 2]> {
        effects::of(self, instruction, code)
    }

    fn accesses(&self, instruction: &Instruction, code: &[u8]) -> Vec<Access> {
        let access = Word::at(code, usize::from(instruction.slot != DelaySlot::None)).and_then(uses::access);
        // The slot of a `return` names the caller's registers.
        let is_renamed = instruction.traits.intersects(Traits::RENAMES);
        access.map(|access| Access { at: access.at.filter(|_| !is_renamed), ..access }).into_iter().collect()
    }

    fn reaches(&self, instruction: &Instruction, code: &[u8]) -> Vec<Reach> {
        let access = Word::at(code, usize::from(instruction.slot != DelaySlot::None)).and_then(uses::access);
        let before = |register: Reg| match instruction.traits.intersects(Traits::RENAMES) {
            true if !GLOBALS.contains(register) => outs_as_ins(register.into()).first(),
            _ => Some(register),
        };
        let renamed = |register: Option<Reg>| register.map_or(Some(None), |register| before(register).map(Some));
        let at = |at: Sum| Some(Sum { base: renamed(at.base)?, index: renamed(at.index)?, ..at });
        access.map(|access| Access { at: access.at.and_then(at), ..access }.into()).into_iter().collect()
    }

    fn uses_unsaved_registers(&self, instruction: &Instruction, code: &[u8]) -> bool {
        // Floating-point operations, those of the graphics extension, and loads of their registers.
        let is_floating = |opcode| matches!(opcode, 0x34..=0x37 | 0x60..=0x63 | 0x70..=0x73);
        let words = (0..usize::from(instruction.size) / 4).filter_map(|index| Word::at(code, index));
        words.filter_map(Word::opcode).any(is_floating)
    }

    fn register_name(&self, register: Reg) -> String {
        match usize::from(register.0) {
            number @ 0..32 => format!("%{}{}", ["g", "o", "l", "i"][number / 8], number % 8),
            number => ["%ccr", "%y", "%f60", "%f62"][number % 4].into(),
        }
    }

    fn text(&self, instruction: &Instruction, code: &[u8]) -> String {
        let code = &code[..usize::from(instruction.size)];
        CAPSTONE.with(|capstone| fixed_width::text(capstone, code, instruction.address, u32::from_be_bytes))
    }

    fn return_link(&self) -> Option<(Reg, i64)> {
        Some((O7, 8))
    }

    fn divides(&self, _: &Instruction, code: &[u8]) -> bool {
        // udivx, udiv, sdiv, udivcc, sdivcc, sdivx
        matches!(Word::at(code, 0).and_then(Word::opcode), Some(0x0d..=0x0f | 0x1e | 0x1f | 0x2d))
    }

    /// The loader binds an import by patching the stub itself.
    fn linkage_slot(&self, _: &[u8], address: Addr) -> Option<Addr> {
        Some(address)
    }

    fn thunk(&self, instruction: &Instruction, code: &[u8]) -> Option<Addr> {
        let call = Word::at(code, 0).filter(|_| instruction.flow == Flow::Next)?;
        matches!(self.pc_read(call, instruction.address)?, PcRead::Call(Some(_)))
            .then(|| self.target(call, instruction.address))
    }

    fn live_before(&self, instruction: &Instruction, live_after: RegSet) -> RegSet {
        let live = live_after - instruction.kills;
        let windowed = if instruction.traits.contains(Traits::OPENS_WINDOW) {
            ins_as_outs(live) | LOCALS | INS
        } else if instruction.traits.contains(Traits::CLOSES_WINDOW) {
            outs_as_ins(live) | SP
        } else {
            live
        };
        (live - WINDOW) | windowed | instruction.reads
    }
}

impl Sparc {
    fn target(&self, branch: Word, address: Addr) -> Addr {
        let target = address.offset(branch.distance());
        if self.is_wide() { target } else { Addr(target.0 & u64::from(u32::MAX)) }
    }

    /// How the instruction that starts with `word` reads the program counter, if it does.
    pub(super) fn pc_read(&self, word: Word, address: Addr) -> Option<PcRead> {
        match word.branch() {
            Some(Branch::Call) if word.distance() == 8 => Some(PcRead::Call(None)),
            Some(Branch::Call) => self.thunks.get(&self.target(word, address)).map(|&sum| PcRead::Call(Some(sum))),
            _ => (word.is(RD) && word.rs1() == STATE_PC).then_some(PcRead::Into(word.rd())),
        }
    }

    fn single(&self, word: Word) -> Option<Uses> {
        let uses = uses::of(word)?;
        Some(uses.with(match self.pc_read(word, Addr(0)) {
            Some(PcRead::Into(register)) if !super::abi::of(self.version).registers.scratch.contains(register) => {
                Traits::IMMOVABLE
            }
            Some(_) => Traits::READS_COUNTER,
            // On V8 a `nop` may keep a floating-point comparison from its branch, or a write of `%y` from its use.
            _ if word == NOP && self.version == Version::V8 => Traits::PADDING,
            _ if word == NOP => Traits::PADDING | Traits::NOP,
            _ if uses.traits.intersects(Traits::RENAMES) || !uses.reads.contains(O7) => Traits::empty(),
            _ => use_of_link(word, uses),
        }))
    }

    /// What the delay slot of the instruction at the start of `code` does.
    fn slot(&self, code: &[u8]) -> Option<Uses> {
        let word = Word::at(code, 1)?;
        let is_simple = uses::flow(word) == Flow::Next && self.pc_read(word, Addr(0)).is_none();
        match self.single(word) {
            Some(uses) if is_simple => Some(Uses { traits: uses.traits - Traits::NOP - Traits::PADDING, ..uses }),
            Some(uses) => Some(uses.with(Traits::IMMOVABLE)),
            // A second transfer runs one instruction of the first one's target.
            None => (word.branch().is_some() || word.is(JMPL) || word.is(RETURN))
                .then_some(Uses::NONE.with(Traits::IMMOVABLE | Traits::UNUSUAL)),
        }
    }

    fn call(&self, code: &[u8], address: Addr) -> Option<Instruction> {
        let (word, slot) = (Word::at(code, 0)?, self.slot(code)?);
        let target = self.target(word, address);
        match self.pc_read(word, address) {
            Some(PcRead::Call(sum)) if !drops_link(slot) && !slot.traits.intersects(Traits::RENAMES) => {
                let slot = Uses {
                    traits: slot.traits - Traits::READS_RETURN_ADDRESS - Traits::CHANGES_RETURN_ADDRESS,
                    ..slot
                };
                let thunk =
                    Uses::NONE.reading(sum.unwrap_or(G0)).killing(sum.unwrap_or(G0)).with(Traits::READS_COUNTER);
                Some(instruction(
                    address,
                    Flow::Next,
                    DelaySlot::Always,
                    then(then(Uses::NONE.killing(O7), slot), thunk),
                ))
            }
            _ => self.linking(code, address, Uses::NONE, [Flow::Call(target), Flow::Jump(target)]),
        }
    }

    /// An instruction that leaves its address in `%o7`: a call, or a jump if its slot drops that address.
    fn linking(&self, code: &[u8], address: Addr, uses: Uses, [call, jump]: [Flow; 2]) -> Option<Instruction> {
        let slot = self.slot(code)?;
        let is_odd = slot.reads.contains(O7) || slot.traits.contains(Traits::OPENS_WINDOW);
        let uses = then(uses.killing(O7), slot).with(if is_odd { Traits::IMMOVABLE } else { Traits::empty() });
        let mut linking = instruction(address, if drops_link(slot) { jump } else { call }, DelaySlot::Always, uses);
        // The word holds the low 12 bits of the size of a structure.
        if linking.flow == call && !self.is_wide() && Word::at(code, 2).is_some_and(|word| word.0 < 1 << 12) {
            linking = linking.with(Form { size: linking.size + 4, ..*linking });
        }
        Some(linking)
    }

    fn through_register(&self, code: &[u8], address: Addr) -> Option<Instruction> {
        let (word, slot) = (Word::at(code, 0)?, self.slot(code)?);
        let mut uses = Uses::NONE.reading(word.operands());
        if uses.reads.is_empty() {
            // It leads to a constant near zero, which is beyond the file.
            uses = uses.with(Traits::IMMOVABLE);
        }
        if word.is(RETURN) {
            uses = uses.turning(Traits::CLOSES_WINDOW);
        } else if word.rd() == O7 {
            return self.linking(code, address, uses, [Flow::IndirectCall, Flow::IndirectJump]);
        } else if word.rd() != G0 {
            uses = uses.killing(word.rd()).with(Traits::IMMOVABLE);
        }
        let uses = then(uses, slot);
        let link = if uses.traits.contains(Traits::CLOSES_WINDOW) { I7 } else { O7 };
        let (flow, traits) = match word.source() {
            Source::Immediate(8 | 12) if word.rs1() == link => (Flow::Return, Traits::empty()),
            Source::Immediate(1..) if word.rs1() == link => (Flow::Return, Traits::CHANGES_RETURN_ADDRESS),
            _ => (Flow::IndirectJump, Traits::empty()),
        };
        Some(instruction(address, flow, DelaySlot::Always, uses.with(traits)))
    }
}

fn instruction(address: Addr, flow: Flow, slot: DelaySlot, uses: Uses) -> Instruction {
    let Uses { reads, writes, kills, traits } = uses;
    let size = if slot == DelaySlot::None { 4 } else { 8 };
    Instruction::new(address, flow, Form { size, slot, traits, reads, writes, kills })
}

/// What it means that `word` reads `%o7`, if that is the return address.
fn use_of_link(word: Word, uses: Uses) -> Traits {
    let is_copy = word.is(OR) && word.sum() == Sum::offset(O7, 0);
    match word {
        // It waits there during a tail call or the call of a thunk.
        _ if is_copy && GLOBALS.contains(word.rd()) => Traits::empty(),
        _ if is_copy && OUTS.contains(word.rd()) => Traits::READS_RETURN_ADDRESS,
        _ if uses.traits.contains(Traits::STORES) || uses.writes.is_empty() => Traits::READS_RETURN_ADDRESS,
        _ => Traits::CHANGES_RETURN_ADDRESS,
    }
}

/// Whether the slot of a call throws the return address away, which makes a tail call of it.
fn drops_link(slot: Uses) -> bool {
    slot.traits.contains(Traits::CLOSES_WINDOW) || slot.kills.contains(O7)
}

/// One word and then another.
fn then(first: Uses, second: Uses) -> Uses {
    let (mut reads, mut kills) = (second.reads - first.kills, first.kills | second.kills);
    let mut traits = first.traits | second.traits;
    if first.traits.intersects(Traits::RENAMES) {
        // The slot of a `return` runs in the caller's window.
        reads = (reads - WINDOW) | outs_as_ins(reads);
        traits.set(Traits::IMMOVABLE, second.traits.intersects(Traits::RENAMES | Traits::IMMOVABLE));
    } else if second.traits.intersects(Traits::RENAMES) {
        kills = second.kills;
    }
    Uses { reads: first.reads | reads, writes: first.writes | second.writes, kills, traits }
}

/// Assemblers fill a gap with a `ba,a` over `nop`s.
fn padding(jump: Word, code: &[u8]) -> Traits {
    let skips_nops = || (1..jump.distance() / 4).all(|index| Word::at(code, index as usize) == Some(NOP));
    if (8..MAX_PADDING).contains(&jump.distance()) && skips_nops() { Traits::PADDING } else { Traits::empty() }
}
