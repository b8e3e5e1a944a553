//! The registers and memory that a single word uses.

use super::abi::{ARGUMENTS, CODES, FP, G0, G1, GLOBALS, LAST_DOUBLES, O0, O1, O7, SP, WINDOW, Y, double_field};
use super::encode::*;
use super::word::{ALWAYS, Word};
use crate::{Access, Flow, Reg, RegSet, Sum, Traits};

/// What a word does, other than to branch. It reads in the window before it, and kills in the window after it.
#[derive(Clone, Copy)]
pub(super) struct Uses {
    pub(super) reads: RegSet,
    pub(super) writes: RegSet,
    pub(super) kills: RegSet,
    pub(super) traits: Traits,
}

impl Uses {
    pub(super) const NONE: Self =
        Self { reads: RegSet::NONE, writes: RegSet::NONE, kills: RegSet::NONE, traits: Traits::empty() };

    pub(super) fn reading(mut self, registers: impl Into<RegSet>) -> Self {
        self.reads |= registers.into() - G0;
        self
    }

    fn writing(mut self, registers: impl Into<RegSet>) -> Self {
        self.writes |= registers.into() - G0;
        self
    }

    pub(super) fn killing(mut self, registers: impl Into<RegSet>) -> Self {
        self.kills |= registers.into() - G0;
        self.writing(self.kills)
    }

    pub(super) fn with(mut self, traits: Traits) -> Self {
        self.traits |= traits;
        self
    }

    pub(super) fn turning(self, direction: Traits) -> Self {
        self.writing(WINDOW).with(direction)
    }
}

/// Windows are flushed to the stack only to save a context or to enter another.
const FLUSH: Uses = Uses { reads: WINDOW, traits: Traits::SWITCHES_STACK, ..Uses::NONE };

/// `None` for a branch, a jump, and a word that is no instruction.
pub(super) fn of(word: Word) -> Option<Uses> {
    let uses = match word.opcode() {
        Some(MEMORY..) => load_or_store(word)?,
        Some(opcode) => operation(word, opcode)?,
        None if word.is_unimp() => Uses::NONE.with(Traits::UNUSUAL),
        None => word.high_constant().map(|_| Uses::NONE.killing(word.rd()))?,
    };
    let uses = with_last_doubles(word, uses);
    let follows_stack = word.operands().overlaps(RegSet::of(&[SP, FP])) && word.opcode() < Some(MEMORY);
    let switches = uses.kills.contains(SP) && !follows_stack;
    Some(uses.with(if switches { Traits::SWITCHES_STACK } else { Traits::empty() }))
}

/// Adds the use of [`LAST_DOUBLES`]. Their fields also name two single registers, which are not told apart from them,
/// so only what is certainly a double replaces one.
fn with_last_doubles(word: Word, uses: Uses) -> Uses {
    let named =
        |field: Reg| LAST_DOUBLES.iter().filter(|&register| double_field(register) == field).collect::<RegSet>();
    // A quad takes both, and an alternate space may mean a block of eight.
    let widely = |field: Reg| if named(field).is_empty() { RegSet::NONE } else { LAST_DOUBLES };
    let block = if word.rd().0 & 0x11 == 0x11 { LAST_DOUBLES } else { RegSet::NONE };
    let (result, operands) = (word.rd(), widely(word.rs1()) | widely(word.rs2()));
    match (word.opcode(), word.bits(5, 9)) {
        (Some(LDDF), _) => uses.killing(named(result)),
        (Some(STDF), _) => uses.reading(named(result)),
        // Arithmetic on doubles, faligndata, and logic on doubles.
        (Some(0x34), operation @ ..0x60) if operation & 3 == 2 => {
            uses.reading(named(word.rs1()) | named(word.rs2())).killing(named(result))
        }
        (Some(0x36), operation @ (0x48 | 0x60..0x80)) if operation & 1 == 0 => {
            uses.reading(named(word.rs1()) | named(word.rs2())).killing(named(result))
        }
        (Some(0x34 | 0x35), _) => uses.reading(operands).writing(widely(result)),
        (Some(0x36), _) => uses.reading(operands | widely(result)).writing(widely(result)),
        (Some(0x37), _) => uses.reading(operands | widely(Reg(word.bits(9, 5) as u8))).writing(widely(result)),
        (Some(0x62), _) => uses.writing(widely(result)), // ldq
        (Some(0x66), _) => uses.reading(widely(result)), // stq
        (Some(0x72 | 0x73), _) => uses.writing(block),
        (Some(0x76 | 0x77), _) => uses.reading(block),
        _ => uses,
    }
}

fn only_if(applies: bool, register: Reg) -> Reg {
    if applies { register } else { G0 }
}

fn operation(word: Word, opcode: u32) -> Option<Uses> {
    let (rd, operands) = (word.rd(), Uses::NONE.reading(word.operands()));
    let plain = operands.killing(rd);
    let second = only_if(word.bits(13, 1) == 0, word.rs2());
    let state = |register| match register {
        STATE_Y => Y,
        STATE_CODES => CODES,
        _ => G0,
    };
    Some(match opcode {
        0x19 | 0x1d => return None,
        0x00..=0x1f => {
            let uses = plain.killing(only_if(opcode & CC != 0, CODES));
            match opcode & !CC {
                0x08 | 0x0c => uses.reading(CODES), // addc, subc
                0x0a | 0x0b => uses.killing(Y),     // umul, smul
                0x0e | 0x0f => uses.reading(Y),     // udiv, sdiv
                _ => uses,
            }
        }
        TADDCC..=0x23 => plain.killing(CODES).with(Traits::UNUSUAL),
        0x24 => plain.reading(CODES).reading(Y).killing(CODES).killing(Y), // mulscc
        SLL..=SRA | 0x2d | 0x2e => plain,                                  // and sdivx, popc
        RD => Uses::NONE.reading(state(word.rs1())).killing(rd),           // and membar
        0x2b => FLUSH,                                                     // flushw
        0x2c => Uses::NONE.reading(second).reading(only_if(word.bits(18, 1) == 1, CODES)).writing(rd), // movcc
        0x2f => operands.writing(rd),                                      // movr
        WR => operands.killing(state(rd)),
        0x34 | 0x37 => Uses::NONE, // floating-point arithmetic
        0x35 => match (word.bits(13, 1), word.bits(5, 5)) {
            (1, 1..=3) => Uses::NONE.reading(CODES),      // fmovcc
            (0, 5..=7) => Uses::NONE.reading(word.rs1()), // fmovr
            _ => Uses::NONE,
        },
        0x36 => visual(word),
        TRAP => trap(word),
        0x3b => operands, // flush
        // Unwinders and debuggers read the return address, whether or not the routine does.
        SAVE => plain.reading(O7).turning(Traits::OPENS_WINDOW),
        RESTORE => plain.turning(Traits::CLOSES_WINDOW),
        0x29 | 0x2a | 0x31..=0x33 | 0x3e => operands.writing(rd).with(Traits::UNUSUAL | Traits::IMMOVABLE), // privileged
        _ => return None,
    })
}

/// The VIS extensions. Those that have any integer operand are taken to have every one.
fn visual(word: Word) -> Uses {
    match word.bits(5, 9) {
        0x030..=0x03e | 0x040..=0x081 => Uses::NONE,
        // Long multiplications, with operands in several windows.
        0x148..=0x14a => Uses::NONE.with(Traits::IMMOVABLE),
        _ => Uses::NONE.reading(RegSet::of(&[word.rs1(), word.rs2(), CODES])).writing(word.rd()).writing(CODES),
    }
}

/// The number of a software trap, if it is a constant.
fn trap_number(word: Word) -> Option<u32> {
    word.operands().is_empty().then_some(word.bits(0, 7))
}

/// Where control goes from a word that [`of`] knows.
pub(super) fn flow(word: Word) -> Flow {
    match trap_number(word).filter(|_| word.is(TRAP) && word.bits(25, 4) == ALWAYS) {
        Some(0x10 | 0x6d) => Flow::SystemCall,
        Some(5) => Flow::Trap,
        _ if word.is_unimp() => Flow::Trap,
        _ => Flow::Next,
    }
}

fn trap(word: Word) -> Uses {
    match (flow(word), trap_number(word)) {
        (Flow::SystemCall, _) => Uses::NONE.reading(ARGUMENTS | G1 | SP).killing(RegSet::of(&[O0, CODES])).writing(O1),
        (_, Some(3)) => FLUSH.reading(only_if(word.bits(25, 3) != 0, CODES)),
        // Breakpoints and failed checks: a handler or a debugger may look at anything.
        (_, Some(1..=7)) => Uses::NONE.reading(GLOBALS | WINDOW | CODES),
        // Among the others are `getcontext`, which keeps the program counter, and `setcontext`.
        _ => Uses::NONE.with(Traits::IMMOVABLE),
    }
}

/// The memory that a load or store uses.
pub(super) fn access(word: Word) -> Option<Access> {
    let opcode = word.opcode().filter(|&opcode| opcode >= MEMORY)?;
    let is_alternate = opcode & 0x10 != 0;
    let (size, loads, stores) = match opcode & 0x2f {
        _ if opcode == CAS || opcode == CASX => {
            let (at, size) = (Some(Sum::offset(word.rs1(), 0)), if opcode == CAS { 4 } else { 8 });
            return Some(Access { at, size, loads: true, stores: true });
        }
        kind @ (0x00..=0x07 | 0x09 | 0x0a) => ([4, 1, 2, 8][kind as usize & 3], kind & 4 == 0, kind & 4 != 0),
        0x08 => (4, true, false), // ldsw
        0x0b => (8, true, false), // ldx
        0x0d => (1, true, true),  // ldstub
        0x0e => (8, false, true), // stx
        0x0f => (4, true, true),  // swap
        kind @ 0x20..=0x27 => {
            // Floating-point registers and their status. An alternate space may mean a whole block of them.
            let size = if is_alternate { 0 } else { [4, 4 << (word.rd().0 & 1), 16, 8][kind as usize & 3] };
            (size, kind & 4 == 0, kind & 4 != 0)
        }
        _ => return None,
    };
    Some(Access { at: Some(word.sum()), size, loads, stores })
}

fn load_or_store(word: Word) -> Option<Uses> {
    let (kind, address) = (word.opcode()? & 0x2f, Uses::NONE.reading(word.operands()));
    let Some(access) = access(word) else {
        return (kind == 0x2d).then_some(address); // prefetch
    };
    let data = match kind {
        0x03 | 0x07 => RegSet::of(&[Reg(word.rd().0 & !1), Reg(word.rd().0 | 1)]), // ldd, std
        0x20..=0x27 => RegSet::NONE,
        _ => word.rd().into(),
    };
    let mut uses = if word.is(CAS) || word.is(CASX) { address.reading(word.rs2()) } else { address };
    if access.loads {
        uses = uses.killing(data).with(Traits::LOADS);
    }
    if access.stores {
        uses = uses.reading(data).with(Traits::STORES);
    }
    Some(uses)
}
