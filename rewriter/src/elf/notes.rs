//! The notes that have to change with the code: the build id, the debug link, and the tracepoints of `sys/sdt.h`.

use eelrs_arch::{Addr, NewAddr};
use eelrs_map as map;
use object::Endianness;
use object::elf::{self, NoteType};
use object::read::elf::NoteIterator;

use super::{Image, Unloaded, slice};

const TRACEPOINTS: &str = ".note.stapsdt";
const TRACEPOINT_OWNER: &[u8] = b"stapsdt";
const TRACEPOINT: NoteType = NoteType(3);

/// A `nop` on which tracers put a breakpoint, also known as a USDT probe.
pub(crate) struct Tracepoint<'a> {
    pub address: Addr,
    /// Where its arguments are, as operands in assembly language: `-4@%eax 8@16(%rsp)`.
    pub arguments: &'a str,
    /// The address as the note has it, and the rest of the note.
    noted: u64,
    rest: &'a [u8],
}

/// The descriptions of the notes of one kind in `bytes`.
fn descriptions<'a>(image: &Image<'_>, bytes: &'a [u8], alignment: u64, kind: (&[u8], NoteType)) -> Vec<&'a [u8]> {
    let (endian, mut found) = (image.format().endian(), Vec::new());
    // Notes have the same layout in both classes.
    let Ok(mut notes) = NoteIterator::<elf::FileHeader64<Endianness>>::new(endian, alignment, bytes) else {
        return found;
    };
    while let Ok(Some(note)) = notes.next() {
        if (note.name(), note.n_type(endian)) == kind {
            found.push(note.desc());
        }
    }
    found
}

impl<'a> Image<'a> {
    /// The build id that is loaded, and where.
    pub(crate) fn build_id(&self) -> Option<(Addr, &'a [u8])> {
        self.headers.program.iter().filter(|header| header.kind == elf::PT_NOTE).find_map(|header| {
            let bytes = slice(self.bytes, header.offset, header.file_size)?;
            let id = *descriptions(self, bytes, header.alignment, (elf::ELF_NOTE_GNU, elf::NT_GNU_BUILD_ID)).first()?;
            let address = Addr(header.address) + (id.as_ptr().addr() - bytes.as_ptr().addr()) as u64;
            self.slice_at(address, id.len() as u64)
                .is_some_and(|loaded| std::ptr::eq(loaded, id))
                .then_some((address, id))
        })
    }

    /// A section with the original's build `id`. Of several, perf and the kernel go by the first, and GDB, which looks
    /// for a debug file with it, by the last.
    pub(crate) fn note_of_original(&self, id: &[u8]) -> Unloaded {
        let mut bytes = Vec::new();
        self.put_note(&mut bytes, (elf::ELF_NOTE_GNU, elf::NT_GNU_BUILD_ID), id);
        Unloaded { is_note: true, ..Unloaded::new(".note.eelrs.original", bytes) }
    }

    /// A link to the debug file that has this `name` and these `contents`, and the original's link under another name.
    pub(crate) fn debug_links(&self, name: &[u8], contents: &[u8]) -> [Unloaded; 2] {
        let mut link = name.to_vec();
        link.resize((name.len() + 1).next_multiple_of(4), 0);
        self.format().put(&mut link, 4, map::debug_link_checksum(contents));
        let old = self.headers.sections.iter().find(|it| it.name == map::DEBUG_LINK_SECTION.as_bytes());
        let old = old.map_or(&[][..], |section| section.contents(self.bytes));
        [Unloaded::new(map::DEBUG_LINK_SECTION, link), Unloaded::new(map::ORIGINAL_LINK_SECTION, old.into())]
    }

    pub(crate) fn tracepoints(&self) -> Vec<Tracepoint<'a>> {
        let Some(section) = self.headers.sections.iter().find(|it| it.name == TRACEPOINTS.as_bytes()) else {
            return Vec::new();
        };
        let (format, word) = (self.format(), usize::from(self.word));
        // Each note says where this section was. If that has moved, so has the code.
        let base = self.section(".stapsdt.base").map(|section| section.start.0);
        let read = |description: &'a [u8]| {
            let (address, rest) = description.split_at_checked(word)?;
            let moved_by = base.map_or(Some(0), |base| Some(base.wrapping_sub(format.get(rest.get(..word)?))))?;
            // The base and the semaphore are followed by the provider, the name and the arguments.
            let arguments = str::from_utf8(rest.get(2 * word..)?.split(|&byte| byte == 0).nth(2)?).ok()?;
            let noted = format.get(address);
            Some(Tracepoint { address: Addr(noted) + moved_by, arguments, noted, rest })
        };
        let all = descriptions(self, section.contents(self.bytes), 4, (TRACEPOINT_OWNER, TRACEPOINT));
        all.into_iter().filter_map(read).collect()
    }

    /// The section of tracepoints, with each at the places that `copies_of` gives, or else where it is.
    pub(crate) fn moved_tracepoints(&self, copies_of: impl Fn(Addr) -> Option<Vec<NewAddr>>) -> Option<Unloaded> {
        let mut bytes = Vec::new();
        for Tracepoint { address, noted, rest, .. } in self.tracepoints() {
            for copy in copies_of(address).unwrap_or_else(|| vec![address.into()]) {
                let mut description = Vec::new();
                self.format().put(&mut description, self.word, noted.wrapping_add(copy - address.into()));
                description.extend_from_slice(rest);
                self.put_note(&mut bytes, (TRACEPOINT_OWNER, TRACEPOINT), &description);
            }
        }
        let is_movable = !bytes.is_empty() && self.section(TRACEPOINTS).is_none();
        is_movable.then(|| Unloaded { is_note: true, ..Unloaded::new(TRACEPOINTS, bytes) })
    }

    fn put_note(&self, out: &mut Vec<u8>, (owner, kind): (&[u8], NoteType), description: &[u8]) {
        let owner = [owner, b"\0"].concat();
        for field in [owner.len() as u32, description.len() as u32, kind.0] {
            self.format().put(out, 4, field);
        }
        for field in [&owner, description] {
            out.extend_from_slice(field);
            out.resize(out.len().next_multiple_of(4), 0);
        }
    }
}
