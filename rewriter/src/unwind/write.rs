//! Writing one `.eh_frame` for the whole output, with its index and the new LSDAs.

use eelrs_arch::{Addr, NewAddr};

use super::encoding::{Reader, put_sleb, put_uleb, relative_encoding};
use super::frames::{Cie, INDEX_ENCODING};
use super::instruction::Instruction;
use super::{Frames, MovedFrame, expression};
use crate::elf::{Format, NewSection, Role};
use crate::{Error, Result};

/// The unwind tables of the output.
pub struct Tables {
    /// `.eelrs.except_table` if there are new LSDAs, then `.eh_frame` and `.eh_frame_hdr`.
    pub sections: Vec<NewSection>,
    /// Where the last ends.
    pub end: NewAddr,
}

/// The frames of a runtime that lies behind the tables.
#[derive(Clone, Copy)]
pub struct RuntimeFrames<'a> {
    /// As its image has them.
    pub frames: &'a Frames<'a>,
    /// Its load bias, given where the tables end.
    pub bias: &'a dyn Fn(NewAddr) -> i64,
    /// Other code that is modelled on its frames, with the start of each.
    pub helpers: &'a [(NewAddr, &'a MovedFrame)],
}

impl Frames<'_> {
    /// Lays out tables from `at` on for the original code, the `moved` code with the start of each, and a `runtime`.
    /// They need no relocation.
    pub fn write(
        &self,
        at: NewAddr,
        moved: &[(NewAddr, &MovedFrame)],
        runtime: Option<RuntimeFrames<'_>>,
    ) -> Result<Tables> {
        let format = self.image.format();
        let mut except_table = Output::at(at, format);
        let lsdas = moved.iter().map(|(_, frame)| {
            let Some(lsda) = &frame.lsda else { return Ok(None) };
            let (start, address) = (except_table.bytes.len(), except_table.end());
            except_table.bytes.extend_from_slice(&lsda.bytes);
            lsda.pointers.iter().try_for_each(|&(offset, to)| except_table.point(start + offset, to.into()))?;
            Ok(Some(address))
        });
        let lsdas = lsdas.collect::<Result<Vec<_>>>()?;

        let mut writer = FrameWriter { out: Output::at(except_table.end().align_up(8), format), index: Vec::new() };
        let cies = writer.copy(self, 0)?;
        for (&(start, frame), lsda) in moved.iter().zip(lsdas).filter(|((_, frame), _)| frame.size > 0) {
            writer.add_fde(cies[frame.cie], start, frame.size.into(), lsda, &frame.instructions)?;
        }
        if let Some(RuntimeFrames { frames, bias, helpers }) = runtime {
            if let Some((_, first)) = helpers.first() {
                let cie = writer.add_cie(&frames.cies[first.cie], 0)?;
                for &(start, frame) in helpers {
                    writer.add_fde(cie, start, frame.size.into(), None, &frame.instructions)?;
                }
            }
            // The size of its entries does not depend on where the runtime is, so any bias serves to measure them.
            let (size, indexed) = (writer.out.bytes.len(), writer.index.len());
            writer.copy(frames, bias(writer.out.end()))?;
            let end = writer.end();
            writer.out.bytes.truncate(size);
            writer.index.truncate(indexed);
            writer.copy(frames, bias(end))?;
        }
        let (eh_frame, header) = writer.finish()?;

        let end = header.end();
        let mut sections = vec![
            except_table.into_section(".eelrs.except_table", Role::ReadOnly),
            eh_frame.into_section(".eh_frame", Role::EhFrame),
            header.into_section(".eh_frame_hdr", Role::EhFrameHeader),
        ];
        sections.retain(|section| section.size > 0);
        Ok(Tables { sections, end })
    }

    /// Whether these instructions mean the same at another address.
    fn can_be_copied(&self, mut program: Reader, cie: &Cie) -> bool {
        while !program.rest.is_empty() {
            match Instruction::read(&mut program, cie, &self.image) {
                Ok(Instruction::SetLocation(_)) | Err(_) => return false,
                Ok(other) if other.expression().is_some_and(|it| !expression::can_be_copied(it, program.format)) => {
                    return false;
                }
                Ok(_) => {}
            }
        }
        true
    }
}

/// A section that is being written.
struct Output {
    start: NewAddr,
    bytes: Vec<u8>,
    format: Format,
}

impl Output {
    fn at(start: NewAddr, format: Format) -> Self {
        Self { start, bytes: Vec::new(), format }
    }

    fn end(&self) -> NewAddr {
        self.start + self.bytes.len() as u64
    }

    fn put_u32(&mut self, value: u64) {
        self.format.put(&mut self.bytes, 4, value);
    }

    fn distance(&self, from: NewAddr, to: NewAddr) -> Result<u64> {
        let distance = to - from;
        if self.format.is_64() && i32::try_from(distance as i64).is_err() {
            return Err(Error::Unsupported(format!(
                "{to} is more than 2 GiB from the new unwind tables; instrument fewer routines, with --only"
            )));
        }
        Ok(distance)
    }

    /// Makes the four bytes at `offset` a relative pointer.
    fn point(&mut self, offset: usize, to: NewAddr) -> Result<()> {
        let distance = self.distance(self.start + offset as u64, to)?;
        self.format.set(&mut self.bytes[offset..offset + 4], distance);
        Ok(())
    }

    fn put_pointer(&mut self, to: Option<NewAddr>) -> Result<()> {
        self.put_u32(0);
        to.map_or(Ok(()), |to| self.point(self.bytes.len() - 4, to))
    }

    /// Appends an entry of `.eh_frame`, with its length and padding, and returns its address.
    fn put_entry(&mut self, body: impl FnOnce(&mut Self) -> Result<()>) -> Result<NewAddr> {
        let (start, address) = (self.bytes.len(), self.end());
        self.put_u32(0);
        body(self)?;
        self.bytes.resize(self.bytes.len().next_multiple_of(4), gimli::DW_CFA_nop.0);
        let length = self.bytes.len() - start - 4;
        self.format.set(&mut self.bytes[start..start + 4], length as u64);
        Ok(address)
    }

    fn into_section(self, name: &'static str, role: Role) -> NewSection {
        NewSection::new(name, role, self.start, self.bytes)
    }
}

#[derive(Clone, Copy)]
struct WrittenCie {
    address: NewAddr,
    has_lsda: bool,
}

struct FrameWriter {
    out: Output,
    /// The start of each frame's code, and the address of its FDE.
    index: Vec<(NewAddr, NewAddr)>,
}

impl FrameWriter {
    /// Copies the entries of a file that is placed at `bias`, and returns the copies of its CIEs.
    fn copy(&mut self, frames: &Frames, bias: i64) -> Result<Vec<WrittenCie>> {
        let place = |address: Addr| NewAddr::from(address).offset(bias);
        let cies = frames.cies.iter().map(|cie| self.add_cie(cie, bias)).collect::<Result<Vec<_>>>()?;
        let is_copied: Vec<_> = frames.cies.iter().map(|cie| frames.can_be_copied(cie.instructions, cie)).collect();
        for frame in frames.all() {
            let (start, size) = (place(frame.range.start), frame.range.end - frame.range.start);
            let program = frames.instructions(frame)?;
            if is_copied[frame.cie] && frames.can_be_copied(program, &frames.cies[frame.cie]) {
                self.add_fde(cies[frame.cie], start, size, frame.lsda.map(place), program.rest)?;
            } else {
                // The original entry is still there, and the index may point anywhere.
                self.index.push((start, place(frame.entry)));
            }
        }
        Ok(cies)
    }

    fn add_cie(&mut self, cie: &Cie, bias: i64) -> Result<WrittenCie> {
        let has_lsda = !cie.lsda_encoding.is_absent();
        let letters = [(b'P', cie.personality.is_some()), (b'L', has_lsda), (b'R', true), (b'S', cie.is_signal_frame)];
        let address = self.out.put_entry(|out| {
            out.put_u32(0);
            out.bytes.extend(b"\x01z");
            out.bytes.extend(letters.iter().filter(|(_, is_present)| *is_present).map(|(letter, _)| letter));
            out.bytes.extend(&cie.marks);
            out.bytes.push(0);
            put_uleb(&mut out.bytes, cie.code_alignment);
            put_sleb(&mut out.bytes, cie.data_alignment);
            out.bytes.push(cie.return_address as u8);

            let data_size = 5 * u8::from(cie.personality.is_some()) + u8::from(has_lsda) + 1;
            out.bytes.push(data_size);
            if let Some(personality) = cie.personality {
                out.bytes.push(relative_encoding(personality.is_indirect));
                out.put_pointer(Some(NewAddr::from(personality.address).offset(bias)))?;
            }
            out.bytes.extend(has_lsda.then_some(relative_encoding(false)));
            out.bytes.push(relative_encoding(false));
            out.bytes.extend_from_slice(cie.instructions.rest);
            Ok(())
        })?;
        Ok(WrittenCie { address, has_lsda })
    }

    fn add_fde(
        &mut self,
        cie: WrittenCie,
        start: NewAddr,
        size: u64,
        lsda: Option<NewAddr>,
        program: &[u8],
    ) -> Result<()> {
        let address = self.out.put_entry(|out| {
            out.put_u32(out.end() - cie.address);
            out.put_pointer(Some(start))?;
            out.put_u32(size);
            out.bytes.push(if cie.has_lsda { 4 } else { 0 });
            if cie.has_lsda {
                out.put_pointer(lsda)?;
            }
            out.bytes.extend_from_slice(program);
            Ok(())
        })?;
        self.index.push((start, address));
        Ok(())
    }

    /// Where the tables would end if they were finished now: after a terminator, a header of three words and the index.
    fn end(&self) -> NewAddr {
        self.out.end() + 4 * (1 + 3 + 2 * self.index.len() as u64)
    }

    /// The terminated `.eh_frame`, and `.eh_frame_hdr`.
    fn finish(mut self) -> Result<(Output, Output)> {
        self.out.put_u32(0);
        // Code that goes below a position-independent original has negative addresses for now.
        self.index.sort_unstable_by_key(|&(code, entry)| (code.0 as i64, entry));
        let mut header = Output::at(self.out.end(), self.out.format);
        header.bytes.extend([1, relative_encoding(false), gimli::DW_EH_PE_udata4.0, INDEX_ENCODING.0]);
        header.put_pointer(Some(self.out.start))?;
        header.put_u32(self.index.len() as u64);
        for address in self.index.into_iter().flat_map(<[NewAddr; 2]>::from) {
            header.put_u32(header.distance(header.start, address)?);
        }
        Ok((self.out, header))
    }
}
