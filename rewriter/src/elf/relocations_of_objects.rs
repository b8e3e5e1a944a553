//! The relocations that compilers leave in relocatable objects, after each machine's supplement to the System V ABI.

use object::elf::{self, RelocationType};

use super::{Format, damaged};
use crate::{Error, Result};

const SPARC: [elf::Machine; 3] = [elf::EM_SPARC, elf::EM_SPARC32PLUS, elf::EM_SPARCV9];
/// On MIPS, the distance from a routine to the global offset table.
const DISTANCE_TO_TABLE: &str = "_gp_disp";

pub(super) fn is_same_family(a: u16, b: u16) -> bool {
    a == b || [a, b].iter().all(|&machine| SPARC.contains(&elf::Machine(machine)))
}

/// Whether the symbol stands for the global offset table.
pub(super) fn is_table(name: &str) -> bool {
    ["_GLOBAL_OFFSET_TABLE_", "__gnu_local_gp", DISTANCE_TO_TABLE].contains(&name)
}

/// What a signed 16-bit offset reaches `address` from.
pub(super) fn page(address: u64) -> u64 {
    address.wrapping_add(0x8000) & !0xffff
}

/// A relocation as the file has it.
pub(super) struct Raw {
    pub kind: u32,
    pub offset: u64,
    pub symbol: usize,
    /// `None` if it is in the field.
    pub addend: Option<i64>,
}

/// What a relocation computes, from the symbol plus the addend.
#[derive(Clone, Copy, PartialEq)]
enum Formula {
    Absolute,
    /// The low bits of the address, whose others come from a page in the table.
    WithinPage,
    FromPlace,
    FromTable,
    ToTable,
    /// The offset of its slot in the table.
    Slot,
    PageSlot,
    /// The addend is not the symbol's here, but the distance's.
    SlotFromPlace,
    /// From the 4 KiB page of the place to that of the address.
    PageFromPlace,
    /// The same for its slot in the table.
    SlotPageFromPlace,
    /// The low bits of the address of that slot.
    SlotWithinPage,
    /// The offset of that slot from the page that the table starts in.
    SlotFromTablePage,
}

/// Where the result goes: shifted right, into some bits of so many bytes.
#[derive(Clone, Copy)]
struct Field {
    bytes: u8,
    shift: u8,
    bits: u8,
    kind: Part,
    /// The lowest of those bits.
    position: u8,
}

#[derive(Clone, Copy, PartialEq)]
enum Part {
    /// The result has to fit.
    Whole,
    /// Other fields hold the rest.
    Piece,
    /// A signed low half will be added to it.
    RoundedUp,
    /// The result has to fit, and its two lowest bits go to bits 29 and 30 rather than with the others.
    Split,
}

const fn field(bytes: u8, shift: u8, bits: u8, kind: Part) -> Field {
    Field { bytes, shift, bits, kind, position: 0 }
}

const WORD_32: Field = field(4, 0, 32, Part::Whole);
const WORD_64: Field = field(8, 0, 64, Part::Whole);
const HALF: Field = field(4, 0, 16, Part::Whole);
const LOW_16: Field = field(4, 0, 16, Part::Piece);
const HIGH_16: Field = field(4, 16, 16, Part::RoundedUp);
const LOW_10: Field = field(4, 0, 10, Part::Piece);
const HIGH_22: Field = field(4, 10, 22, Part::Piece);

/// A relocation, understood.
#[derive(Clone)]
pub(super) struct Fixup {
    formula: Formula,
    field: Field,
    addend: i64,
}

/// The addresses that formulas need.
pub(super) struct Values {
    pub symbol: u64,
    pub place: u64,
    pub table: u64,
    pub slot: u64,
}

/// What was written, as far as it matters where the file is loaded.
pub(super) enum Outcome {
    Relative,
    /// A part of an address.
    Absolute,
    /// This whole address.
    Pointer(u64),
}

impl Fixup {
    /// The first of `relocations`, which are those of the section with these `bytes`; `None` if it is only a hint.
    /// `undefined` is its symbol's name, unless the object defines that.
    pub(super) fn read(
        machine: u16,
        format: Format,
        bytes: &[u8],
        relocations: &[Raw],
        undefined: &str,
    ) -> Result<Option<Self>> {
        let raw = &relocations[0];
        let rule = match elf::Machine(machine) {
            elf::EM_X86_64 => x86_64(RelocationType(raw.kind)),
            elf::EM_AARCH64 => aarch64(RelocationType(raw.kind)),
            elf::EM_MIPS => mips(raw.kind),
            _ => sparc(RelocationType(raw.kind)),
        };
        let unknown = || Error::Unsupported(format!("it has a relocation of type {:#x}; compile with -fPIC", raw.kind));
        let Some((mut formula, field)) = rule.ok_or_else(unknown)? else { return Ok(None) };
        let stored = |raw: &Raw, field: Field| {
            let bytes = super::slice(bytes, raw.offset, field.bytes.into()).ok_or_else(|| damaged("a relocation"))?;
            let unused = 64 - field.bits;
            Ok::<_, Error>(((format.get(bytes) << unused) as i64 >> unused) << field.shift)
        };
        let mut addend = stored(raw, field)?;
        // Without explicit addends, the high half of one is completed by the next low half for the same symbol.
        let is_low = |other: &&Raw| other.kind == elf::R_MIPS_LO16.0 && other.symbol == raw.symbol;
        match (raw.addend, RelocationType(raw.kind), relocations.iter().find(is_low)) {
            (Some(explicit), ..) => addend = explicit,
            (None, elf::R_MIPS_HI16, Some(low)) => addend += stored(low, LOW_16)?,
            (None, elf::R_MIPS_GOT16, Some(low)) => {
                (formula, addend) = (Formula::PageSlot, (addend << 16) + stored(low, LOW_16)?);
            }
            _ => {}
        }
        if undefined == DISTANCE_TO_TABLE {
            // The low half is in the second instruction of the routine.
            (formula, addend) = (Formula::FromPlace, addend + if field.shift == 0 { 4 } else { 0 });
        }
        Ok(Some(Self { formula, field, addend }))
    }

    /// The addend of the table slot that it needs, and whether that is to hold only the [`page`].
    pub(super) fn slot(&self) -> Option<(i64, bool)> {
        match self.formula {
            Formula::Slot | Formula::PageSlot => Some((self.addend, self.formula == Formula::PageSlot)),
            Formula::SlotPageFromPlace | Formula::SlotWithinPage | Formula::SlotFromTablePage => {
                Some((self.addend, false))
            }
            Formula::SlotFromPlace => Some((0, false)),
            _ => None,
        }
    }

    /// Fills the field at the start of `bytes`.
    pub(super) fn apply(
        &self,
        format: Format,
        bytes: &mut [u8],
        values: Values,
    ) -> std::result::Result<Outcome, String> {
        let (Values { symbol, place, table, slot }, Field { shift, bits, kind, position, .. }) = (values, self.field);
        let address = symbol.wrapping_add_signed(self.addend);
        let pages = |to: u64| (to & !0xfff).wrapping_sub(place & !0xfff);
        let value = match self.formula {
            Formula::Absolute | Formula::WithinPage => address,
            Formula::FromPlace => address.wrapping_sub(place),
            Formula::FromTable => address.wrapping_sub(table),
            Formula::ToTable => table.wrapping_sub(address),
            Formula::Slot | Formula::PageSlot => slot,
            Formula::SlotFromPlace => (table + slot).wrapping_add_signed(self.addend).wrapping_sub(place),
            Formula::PageFromPlace => pages(address),
            Formula::SlotPageFromPlace => pages(table + slot),
            Formula::SlotWithinPage => table + slot,
            Formula::SlotFromTablePage => (table & 0xfff) + slot,
        };
        let number = (if kind == Part::RoundedUp { page(value) } else { value }) as i64 >> shift;
        let is_unsigned = self.formula == Formula::Absolute;
        if matches!(kind, Part::Whole | Part::Split)
            && bits < 64
            && !matches!(number >> (bits - u8::from(!is_unsigned)), 0 | -1)
        {
            return Err("a relocation does not reach; compile with -fPIC".into());
        }
        let (field, mask) = (&mut bytes[..self.field.bytes.into()], u64::MAX >> (64 - bits));
        let spread =
            |bits: u64| if kind == Part::Split { bits >> 2 << position | (bits & 3) << 29 } else { bits << position };
        format.set(field, format.get(field) & !spread(mask) | spread(number as u64 & mask));
        Ok(match self.formula {
            Formula::Absolute if bits == 8 * format.word => Outcome::Pointer(address),
            Formula::Absolute => Outcome::Absolute,
            _ => Outcome::Relative,
        })
    }
}

/// `None` if the type is unknown, and `Some(None)` for a hint.
type Rule = Option<Option<(Formula, Field)>>;

fn x86_64(kind: RelocationType) -> Rule {
    Some(Some(match kind {
        elf::R_X86_64_NONE => return Some(None),
        elf::R_X86_64_64 => (Formula::Absolute, WORD_64),
        elf::R_X86_64_32 | elf::R_X86_64_32S => (Formula::Absolute, WORD_32),
        elf::R_X86_64_PC32 | elf::R_X86_64_PLT32 => (Formula::FromPlace, WORD_32),
        elf::R_X86_64_PC64 => (Formula::FromPlace, WORD_64),
        elf::R_X86_64_GOTPCREL | elf::R_X86_64_GOTPCRELX | elf::R_X86_64_REX_GOTPCRELX => {
            (Formula::SlotFromPlace, WORD_32)
        }
        _ => return None,
    }))
}

fn aarch64(kind: RelocationType) -> Rule {
    use elf::*;
    let at = |position, shift, bits, kind| Field { position, ..field(4, shift, bits, kind) };
    let low_bits = |scale: u8| at(10, scale, 12 - scale, Part::Piece);
    Some(Some(match kind {
        R_AARCH64_NONE => return Some(None),
        R_AARCH64_ABS64 => (Formula::Absolute, WORD_64),
        R_AARCH64_ABS32 => (Formula::Absolute, WORD_32),
        R_AARCH64_PREL64 => (Formula::FromPlace, WORD_64),
        R_AARCH64_PREL32 => (Formula::FromPlace, WORD_32),
        R_AARCH64_CALL26 | R_AARCH64_JUMP26 => (Formula::FromPlace, at(0, 2, 26, Part::Whole)),
        R_AARCH64_CONDBR19 | R_AARCH64_LD_PREL_LO19 => (Formula::FromPlace, at(5, 2, 19, Part::Whole)),
        R_AARCH64_TSTBR14 => (Formula::FromPlace, at(5, 2, 14, Part::Whole)),
        R_AARCH64_ADR_PREL_LO21 => (Formula::FromPlace, at(5, 0, 21, Part::Split)),
        R_AARCH64_ADR_PREL_PG_HI21 => (Formula::PageFromPlace, at(5, 12, 21, Part::Split)),
        R_AARCH64_ADD_ABS_LO12_NC | R_AARCH64_LDST8_ABS_LO12_NC => (Formula::WithinPage, low_bits(0)),
        R_AARCH64_LDST16_ABS_LO12_NC => (Formula::WithinPage, low_bits(1)),
        R_AARCH64_LDST32_ABS_LO12_NC => (Formula::WithinPage, low_bits(2)),
        R_AARCH64_LDST64_ABS_LO12_NC => (Formula::WithinPage, low_bits(3)),
        R_AARCH64_LDST128_ABS_LO12_NC => (Formula::WithinPage, low_bits(4)),
        R_AARCH64_ADR_GOT_PAGE => (Formula::SlotPageFromPlace, at(5, 12, 21, Part::Split)),
        R_AARCH64_LD64_GOT_LO12_NC => (Formula::SlotWithinPage, low_bits(3)),
        R_AARCH64_LD64_GOTPAGE_LO15 => (Formula::SlotFromTablePage, at(10, 3, 12, Part::Whole)),
        _ => return None,
    }))
}

/// Under n64 a relocation has up to three types, each of which works on the result of the last.
fn mips(kind: u32) -> Rule {
    use elf::*;
    let [first, second, third, _] = kind.to_le_bytes().map(|kind| RelocationType(kind.into()));
    Some(Some(match (first, second, third) {
        (R_MIPS_NONE | R_MIPS_JALR, ..) => return Some(None),
        (R_MIPS_GPREL16, R_MIPS_SUB, R_MIPS_HI16) => (Formula::ToTable, HIGH_16),
        (R_MIPS_GPREL16, R_MIPS_SUB, R_MIPS_LO16) => (Formula::ToTable, LOW_16),
        (R_MIPS_GPREL32, R_MIPS_64, R_MIPS_NONE) => (Formula::FromTable, WORD_64),
        _ if second != R_MIPS_NONE => return None,
        (R_MIPS_32, ..) => (Formula::Absolute, WORD_32),
        (R_MIPS_64, ..) => (Formula::Absolute, WORD_64),
        (R_MIPS_26, ..) => (Formula::Absolute, field(4, 2, 26, Part::Piece)),
        (R_MIPS_HI16, ..) => (Formula::Absolute, HIGH_16),
        (R_MIPS_LO16 | R_MIPS_GOT_OFST, ..) => (Formula::WithinPage, LOW_16),
        (R_MIPS_PC16, ..) => (Formula::FromPlace, field(4, 2, 16, Part::Whole)),
        (R_MIPS_GPREL32, ..) => (Formula::FromTable, WORD_32),
        (R_MIPS_GOT16 | R_MIPS_CALL16 | R_MIPS_GOT_DISP, ..) => (Formula::Slot, HALF),
        (R_MIPS_GOT_PAGE, ..) => (Formula::PageSlot, HALF),
        _ => return None,
    }))
}

fn sparc(kind: RelocationType) -> Rule {
    use elf::*;
    let distance = |bits| (Formula::FromPlace, field(4, 2, bits, Part::Whole));
    Some(Some(match kind {
        R_SPARC_NONE | R_SPARC_GOTDATA_OP => return Some(None),
        R_SPARC_32 | R_SPARC_UA32 => (Formula::Absolute, WORD_32),
        R_SPARC_64 | R_SPARC_UA64 => (Formula::Absolute, WORD_64),
        R_SPARC_DISP32 => (Formula::FromPlace, WORD_32),
        R_SPARC_WDISP30 | R_SPARC_WPLT30 => distance(30),
        R_SPARC_WDISP22 => distance(22),
        R_SPARC_WDISP19 => distance(19),
        R_SPARC_PC22 => (Formula::FromPlace, HIGH_22),
        R_SPARC_PC10 => (Formula::FromPlace, LOW_10),
        R_SPARC_HI22 => (Formula::Absolute, field(4, 10, 22, Part::Whole)),
        R_SPARC_LO10 => (Formula::Absolute, LOW_10),
        R_SPARC_H44 => (Formula::Absolute, field(4, 22, 22, Part::Whole)),
        R_SPARC_M44 => (Formula::Absolute, field(4, 12, 10, Part::Piece)),
        R_SPARC_L44 => (Formula::Absolute, field(4, 0, 12, Part::Piece)),
        // For an offset that is not negative, the forms with an `xor` have the same bits as those without.
        R_SPARC_GOT22 | R_SPARC_GOTDATA_OP_HIX22 => (Formula::Slot, HIGH_22),
        R_SPARC_GOT10 | R_SPARC_GOTDATA_OP_LOX10 => (Formula::Slot, LOW_10),
        R_SPARC_GOT13 => (Formula::Slot, field(4, 0, 13, Part::Whole)),
        _ => return None,
    }))
}
