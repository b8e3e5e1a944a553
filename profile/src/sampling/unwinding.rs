//! From a sampled frame to its caller's, by the unwind tables and the copy of the stack that the sample has.

use std::borrow::Cow;

use eelrs_arch::Abi;
use gimli::{BaseAddresses, CfaRule, EhFrame, EhFrameHdr, EndianSlice, RegisterRule, RunTimeEndian, UnwindSection};
use linux_perf_data::linux_perf_event_reader::SampleRecord;
use object::{File, Object as _, ObjectSection};

use crate::image::Reader;

type Entry<'a> = gimli::FrameDescriptionEntry<Reader<'a>>;

/// A frame of a sampled thread.
pub(super) struct Stack<'a> {
    /// An address within the instruction that it is at.
    pub instruction: u64,
    /// By their numbers in unwind tables.
    registers: Vec<(u16, u64)>,
    stack_pointer: u16,
    /// The top of the stack, and its address.
    memory: Cow<'a, [u8]>,
    base: u64,
}

impl<'a> Stack<'a> {
    /// The innermost outside the kernel.
    pub fn of(sample: &SampleRecord<'a>, abi: &Abi) -> Option<Self> {
        let (numbers, values) = (abi.registers.sampled?, sample.user_regs.as_ref()?);
        let known = numbers.others.iter().filter_map(|&(own, dwarf)| Some((dwarf, values.get(own.into())?)));
        let mut stack = Self {
            instruction: values.get(numbers.program_counter.into())?,
            registers: known.collect(),
            stack_pointer: abi.registers.dwarf_stack_pointer,
            memory: Cow::default(),
            base: 0,
        };
        stack.base = stack.register(stack.stack_pointer)?;
        if let Some((mut copy, used)) = sample.user_stack {
            stack.memory = copy.split_off_prefix(usize::try_from(used).ok()?).ok()?.as_slice();
        }
        Some(stack)
    }

    fn register(&self, number: u16) -> Option<u64> {
        self.registers.iter().find(|register| register.0 == number).map(|register| register.1)
    }

    fn word(&self, address: u64) -> Option<u64> {
        let rest = self.memory.get(usize::try_from(address.checked_sub(self.base)?).ok()?..)?;
        rest.first_chunk().copied().map(u64::from_le_bytes)
    }
}

/// Those of one file.
pub(super) struct Tables<'a> {
    frames: EhFrame<Reader<'a>>,
    index: Option<gimli::ParsedEhFrameHdr<Reader<'a>>>,
    bases: BaseAddresses,
}

impl<'a> Tables<'a> {
    pub fn of(file: &File<'a>) -> Option<Self> {
        let endian = if file.is_little_endian() { RunTimeEndian::Little } else { RunTimeEndian::Big };
        let word = if file.is_64() { 8 } else { 4 };
        let section = |name| file.section_by_name(name).and_then(|it| Some((it.address(), it.data().ok()?)));
        let (address, bytes) = section(".eh_frame")?;
        let mut frames = EhFrame::from(EndianSlice::new(bytes, endian));
        frames.set_address_size(word);
        let mut bases = BaseAddresses::default().set_eh_frame(address);
        let mut index = None;
        if let Some((address, bytes)) = section(".eh_frame_hdr") {
            bases = bases.set_eh_frame_hdr(address);
            index = EhFrameHdr::from(EndianSlice::new(bytes, endian)).parse(&bases, word).ok();
        }
        Some(Self { frames, index, bases })
    }

    fn entry(&self, address: u64) -> Option<Entry<'a>> {
        match self.index.as_ref().and_then(|index| index.table()) {
            Some(table) => table.fde_for_address(&self.frames, &self.bases, address, EhFrame::cie_from_offset).ok(),
            None => self.frames.fde_for_address(&self.bases, address, EhFrame::cie_from_offset).ok(),
        }
    }

    /// Where the routine starts that has `address`.
    pub fn start(&self, address: u64) -> Option<u64> {
        self.entry(address).map(|entry| entry.initial_address())
    }

    /// How to leave a frame at `address`, unless that takes an expression.
    pub fn rule(&self, address: u64, abi: &Abi) -> Option<Rule> {
        let entry = self.entry(address)?;
        let mut context = gimli::UnwindContext::new();
        let row = entry.unwind_info_for_address(&self.frames, &self.bases, &mut context, address).ok()?;
        let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else { return None };
        let saved_at = |register| match row.register(register) {
            Some(RegisterRule::Offset(offset)) => Some(offset),
            _ => None,
        };
        let wanted = abi.registers.sampled?.others.iter();
        Some(Rule {
            frame: (register.0, offset),
            return_address: saved_at(entry.cie().return_address_register())?,
            saved: wanted.filter_map(|&(_, dwarf)| Some((dwarf, saved_at(gimli::Register(dwarf))?))).collect(),
        })
    }
}

/// A row of an unwind table.
pub(super) struct Rule {
    /// The caller's stack pointer, as a register and an offset. The other offsets are from there.
    frame: (u16, i64),
    return_address: i64,
    saved: Vec<(u16, i64)>,
}

impl Rule {
    /// `None` if the sample has too little of the stack.
    pub fn apply(&self, stack: &mut Stack<'_>) -> Option<()> {
        let frame = stack.register(self.frame.0)?.wrapping_add_signed(self.frame.1);
        stack.instruction = stack.word(frame.wrapping_add_signed(self.return_address))?.checked_sub(1)?;
        let saved =
            self.saved.iter().filter_map(|&(it, offset)| Some((it, stack.word(frame.wrapping_add_signed(offset))?)));
        let mut restored: Vec<_> = saved.collect();
        restored.push((stack.stack_pointer, frame));
        stack.registers.retain(|old| restored.iter().all(|new| new.0 != old.0));
        stack.registers.extend(restored);
        Some(())
    }
}
