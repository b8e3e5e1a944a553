//! Loads and stores: where they go, and with which registers.

use super::abi::FLAGS;
use super::uses::{NONE, Uses};
use super::word::Field::{self, A, D, M, N};
use super::word::{Relative, Word};
use crate::snippet::Extension;
use crate::{Access, Reg, Sum, Traits};

/// A load or a store.
#[derive(Clone, Copy)]
pub(super) struct Memory {
    /// The address of a literal is its distance from the instruction.
    pub(super) access: Access,
    pub(super) uses: Uses,
    /// How the index becomes a word, if only its low half counts.
    pub(super) narrow_index: Option<Extension>,
    /// What it adds to its base register.
    pub(super) step: Option<i64>,
    /// The general registers that get or give just what is in memory, each with an equal share of that.
    pub(super) moved: [Option<Reg>; 2],
    /// Whether those get the sign.
    pub(super) signed: bool,
}

/// When an offset is added to the base register itself.
#[derive(Clone, Copy, PartialEq)]
enum WriteBack {
    Never,
    Before,
    After,
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Load,
    Store,
    Both,
    /// A prefetch.
    Neither,
}

impl Direction {
    fn load_if(loads: bool) -> Self {
        if loads { Self::Load } else { Self::Store }
    }
}

impl Memory {
    /// An access of `size` bytes where the base register points.
    fn new(word: Word, direction: Direction, size: u32, uses: Uses) -> Self {
        let loads = matches!(direction, Direction::Load | Direction::Both);
        let stores = matches!(direction, Direction::Store | Direction::Both);
        let mut uses = uses.reading(word.or_stack(N));
        uses.traits.set(Traits::LOADS, loads);
        uses.traits.set(Traits::STORES, stores);
        let access = Access { at: Some(Sum::offset(word.or_stack(N), 0)), size: size as u16, loads, stores };
        Self { access, uses, narrow_index: None, step: None, moved: [None; 2], signed: false }
    }

    /// The same, to or from the general registers in these `fields`, which have `size` bytes each.
    fn moving(word: Word, direction: Direction, size: u32, fields: &[Field]) -> Self {
        let (read, written) = if direction == Direction::Load { (&[][..], fields) } else { (fields, &[][..]) };
        let memory = Self::new(word, direction, size * fields.len() as u32, Uses::of_fields(word, read, written));
        // The shares of a pair cannot be told from one register.
        let is_whole = fields.iter().all(|&field| word.register(field).is_some());
        let moved = [0, 1].map(|index| word.register(*fields.get(index).filter(|_| is_whole)?));
        Self { moved, ..memory }
    }

    fn with_offset(mut self, word: Word, offset: i64, write_back: WriteBack) -> Self {
        let base = word.or_stack(N);
        self.access.at = Some(Sum::offset(base, if write_back == WriteBack::After { 0 } else { offset }));
        if write_back != WriteBack::Never {
            (self.step, self.uses) = (Some(offset), self.uses.writing(base));
        }
        self
    }

    fn with(self, traits: Traits) -> Self {
        Self { uses: self.uses.with(traits), ..self }
    }
}

/// `dc zva`, and the form that also sets tags.
pub(super) fn is_block_of_zeros(word: Word) -> bool {
    matches!(word.0 & !31, 0xd50b_7420 | 0xd50b_7480)
}

/// What `word` does, if it is in the group of loads and stores. Those of scalable vectors are not.
pub(super) fn of(word: Word) -> Option<Memory> {
    if !word.bit(27) || word.bit(25) {
        return None;
    }
    match (word.bits(29, 28), word.bit(26), word.bit(24)) {
        (0b00, false, false) => Some(exclusive(word)),
        (0b00, true, _) if !word.bit(31) => structures(word),
        (0b01, _, false) => literal(word),
        (0b01, _, true) => extensions(word),
        (0b10, ..) => pair(word),
        (0b11, ..) => single(word),
        _ => None,
    }
}

fn exclusive(word: Word) -> Memory {
    let (size, direction) = (1 << word.bits(31, 30), Direction::load_if(word.bit(22)));
    let swapping = |size, read, written| Memory::new(word, Direction::Both, size, Uses::of_fields(word, read, written));
    match (word.bit(23), word.bit(21)) {
        (true, false) => Memory::moving(word, direction, size, &[D]), // ldar, stlr
        (true, true) => swapping(size, &[D, M], &[M]),                // cas
        (false, true) if !word.is_wide() => {
            let mut memory = swapping(8 * size, &[D, M], &[M]); // casp
            let second = Uses::of_fields(Word(word.0 | 1 << D as u32 | 1 << M as u32), &[D, M], &[M]);
            memory.uses = memory.uses.reading(second.reads).writing(second.writes);
            memory
        }
        (false, is_pair) => {
            let mut memory = Memory::moving(word, direction, size, if is_pair { &[D, A] } else { &[D] });
            if direction == Direction::Load {
                return memory.with(Traits::RESERVES); // ldxr
            }
            (memory.uses, memory.moved) = (memory.uses.writing(Uses::of_fields(word, &[], &[M]).writes), [None; 2]);
            memory.with(Traits::NEEDS_RESERVATION) // stxr
        }
    }
}

/// `ld1` to `st4`
fn structures(word: Word) -> Option<Memory> {
    let size = if word.bit(24) {
        let lanes = (word.bits(13, 13) << 1 | word.bits(21, 21)) + 1;
        let lane = match word.bits(15, 14) {
            3 => word.bits(11, 10),
            2 => 2 + word.bits(10, 10),
            scale => scale,
        };
        lanes << lane
    } else {
        let registers = match word.bits(15, 12) {
            _ if word.bit(21) => return None,
            0b0000 | 0b0010 => 4,
            0b0100 | 0b0110 => 3,
            0b1000 | 0b1010 => 2,
            0b0111 => 1,
            _ => return None,
        };
        registers * if word.bit(30) { 16 } else { 8 }
    };
    let memory = Memory::new(word, Direction::load_if(word.bit(22)), size, NONE);
    match (word.bit(23), word.register(M)) {
        (false, _) => (word.bits(20, 16) == 0).then_some(memory),
        (true, None) => Some(memory.with_offset(word, size.into(), WriteBack::After)),
        (true, Some(step)) => Some(Memory { uses: memory.uses.reading(step).writing(word.or_stack(N)), ..memory }),
    }
}

fn literal(word: Word) -> Option<Memory> {
    word.relative().filter(|&kind| kind == Relative::Literal)?;
    let mut memory = match (word.bit(26), word.bits(31, 30)) {
        (true, size) => Memory::new(word, Direction::Load, 4 << size, NONE),
        // A copy can do without a prefetch.
        (false, 3) => Memory::new(word, Direction::Neither, 0, NONE).with(Traits::NOP),
        (false, kind) => Memory { signed: kind == 2, ..Memory::moving(word, Direction::Load, 4 << (kind & 1), &[D]) },
    };
    memory.uses.reads = NONE.reads;
    memory.access.at = Some(Sum::constant(4 * word.signed(23, 5)));
    Some(memory)
}

fn extensions(word: Word) -> Option<Memory> {
    let (offset, is_general) = (word.signed(20, 12), !word.bit(26));
    match (word.bit(21), word.bits(11, 10)) {
        (false, 0) if is_general => Some(of_one_register(word)?.with_offset(word, offset, WriteBack::Never)), // ldapur
        // The kernel restarts `cpyp; cpym; cpye` by counting back from the one that was interrupted.
        (false, 1) if word.bits(31, 30) == 0 => {
            let uses = Uses::of_fields(word, &[D, N, M], &[D, N, M]).updating(FLAGS).with(Traits::IMMOVABLE);
            let mut memory = Memory::new(word, Direction::Both, 0, uses);
            memory.access.at = None;
            Some(memory)
        }
        (true, mode) if word.bits(31, 30) == 3 && is_general => {
            let memory = match (word.bit(22), mode) {
                (true, 0) => Memory::new(word, Direction::Load, 0, Uses::of_fields(word, &[D], &[D])), // ldg
                _ => Memory::new(word, Direction::Store, 0, NONE.reading(word.or_stack(D))),           // stg
            };
            let write_back = [WriteBack::Never, WriteBack::After, WriteBack::Never, WriteBack::Before][mode as usize];
            Some(memory.with_offset(word, 16 * offset, write_back))
        }
        _ => None,
    }
}

fn pair(word: Word) -> Option<Memory> {
    let direction = Direction::load_if(word.bit(22));
    let (memory, scale) = match (word.bit(26), word.bits(31, 30)) {
        (_, 3) => return None,
        (true, size) => (Memory::new(word, direction, 8 << size, NONE), 4 << size),
        (false, 1) if direction == Direction::Store => (Memory::moving(word, direction, 8, &[D, A]), 16), // stgp
        (false, kind) => {
            let size = 4 << (kind >> 1);
            (Memory { signed: kind == 1, ..Memory::moving(word, direction, size, &[D, A]) }, size)
        }
    };
    let write_back = [WriteBack::Never, WriteBack::After, WriteBack::Never, WriteBack::Before];
    Some(memory.with_offset(word, word.signed(21, 15) * i64::from(scale), write_back[word.bits(24, 23) as usize]))
}

fn single(word: Word) -> Option<Memory> {
    let mode = word.bits(11, 10);
    if word.bit(24) {
        let memory = of_one_register(word)?;
        return Some(memory.with_offset(
            word,
            (word.bits(21, 10) * u32::from(memory.access.size)).into(),
            WriteBack::Never,
        ));
    }
    match (word.bit(21), mode) {
        (false, _) => {
            let write_back = [WriteBack::Never, WriteBack::After, WriteBack::Never, WriteBack::Before][mode as usize];
            Some(of_one_register(word)?.with_offset(word, word.signed(20, 12), write_back))
        }
        (true, 2) if word.bit(14) => Some(indexed(word, of_one_register(word)?)),
        (true, 0) if !word.bit(26) => atomic(word),
        (true, 1 | 3) if word.bits(31, 30) == 3 && !word.bit(26) => {
            // `ldraa` takes the signature off its base first.
            let mut memory = Memory::new(word, Direction::Load, 8, Uses::of_fields(word, &[], &[D]));
            memory.uses = if mode == 3 { memory.uses.writing(word.or_stack(N)) } else { memory.uses };
            memory.access.at = None;
            Some(memory)
        }
        _ => None,
    }
}

/// What the size and the operation say, in the classes that move one register.
fn of_one_register(word: Word) -> Option<Memory> {
    let (scale, operation) = (word.bits(31, 30), word.bits(23, 22));
    let load = || Memory::moving(word, Direction::Load, 1 << scale, &[D]);
    Some(match (word.bit(26), operation, scale) {
        (true, 0 | 1, _) => Memory::new(word, Direction::load_if(word.bit(22)), 1 << scale, NONE),
        (true, _, 0) => Memory::new(word, Direction::load_if(word.bit(22)), 16, NONE),
        (false, 0, _) => Memory::moving(word, Direction::Store, 1 << scale, &[D]),
        (false, 1, _) => load(),
        (false, 2, 3) => Memory::new(word, Direction::Neither, 8, NONE),
        (false, 2, _) => Memory { signed: true, ..load() },
        // The sign fills only the low half.
        (false, 3, 0 | 1) => Memory { moved: [None; 2], ..load() },
        _ => return None,
    })
}

fn indexed(word: Word, mut memory: Memory) -> Memory {
    let Some(index) = word.register(M) else { return memory };
    let scale = if word.bit(12) { memory.access.size as u8 } else { 1 };
    memory.access.at = Some(Sum { scale, ..Sum::pair(word.or_stack(N), index) });
    memory.uses = memory.uses.reading(index);
    memory.narrow_index = (!word.bit(13)).then_some(if word.bit(15) { Extension::Sign } else { Extension::Zero });
    memory
}

fn atomic(word: Word) -> Option<Memory> {
    let size = 1 << word.bits(31, 30);
    match word.bits(15, 12) {
        0..=8 => Some(Memory::new(word, Direction::Both, size, Uses::of_fields(word, &[M], &[D]))), // ldadd, swp
        12 => Some(Memory::moving(word, Direction::Load, size, &[D])),                              // ldapr
        _ => None,
    }
}
