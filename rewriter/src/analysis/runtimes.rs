//! Language run-times that keep tables of code addresses of their own, and packed files.
//!
//! A collector or a scheduler that looks a return address up in such a table does not find one in new code. Where the
//! file tells which code the table covers, that code is left alone; otherwise the file is refused. Each is known by
//! something that `strip` leaves.

use std::ops::Range;

use eelrs_arch::Addr;
use memchr::memmem;

use super::{Doubt, Found, Program};
use crate::elf::Image;
use crate::{Error, Result};

/// UPX puts its mark right after the program headers.
const PACKER_MARK_WITHIN: usize = 1024;

/// The code that a run-time knows by its addresses.
#[derive(Default)]
pub(crate) struct Reserved {
    /// Sorted.
    ocaml: Vec<Range<Addr>>,
    has_v8: bool,
}

impl Reserved {
    /// Fails for a file of which no code can be moved safely.
    pub(crate) fn find(image: &Image<'_>) -> Result<Self> {
        let refuse = |what: &str| Err(Error::Unsupported(what.into()));
        let ocaml = ocaml_modules(image);
        if is_packed(image) {
            refuse("it is packed: its code exists only once it runs; unpack it first, as with `upx -d`")
        } else if is_go(image) {
            refuse("it has Go's run-time, which looks return addresses up in tables of its own; use `go tool pprof`")
        } else if is_haskell(image) {
            refuse("it was compiled by GHC, whose run-time finds its tables beside the code; use GHC's -prof")
        } else if ocaml.is_empty() && is_native_ocaml(image) {
            refuse(
                "it has OCaml's run-time, which looks return addresses up, and no symbol tells OCaml's code apart; rewrite an unstripped build",
            )
        } else {
            Ok(Self {
                ocaml,
                has_v8: has_string(image, "Path for the generated embedded data file. (mksnapshot only)"),
            })
        }
    }

    /// Why `routine` has to stay where it is, if a run-time says so.
    pub(super) fn doubt(&self, program: &Program<'_>, routine: &Found) -> Option<Doubt> {
        let is_ocaml = |code: &Range<Addr>| {
            let before = &self.ocaml[..self.ocaml.partition_point(|module| module.start < code.end)];
            before.last().is_some_and(|module| code.start < module.end)
        };
        // V8's built-in functions come from its own compiler, which writes no unwind tables.
        let address = routine.fragments[0].start;
        let is_built_in = || {
            program.frames.covering(address).is_none()
                && program.image.called_by_loader().binary_search(&address).is_err()
        };
        if routine.fragments.iter().any(is_ocaml) {
            Some(Doubt::KnownToRuntime("OCaml"))
        } else {
            (self.has_v8 && is_built_in()).then_some(Doubt::KnownToRuntime("V8"))
        }
    }
}

/// Whole segments, since without section headers data may pass for code.
fn data<'a>(image: &Image<'a>) -> impl Iterator<Item = (Addr, &'a [u8])> {
    image.segments().iter().map(|segment| (segment.address, image.bytes_at(segment.address)))
}

/// Whether the data has `text` as a whole C string, which that of eelrs itself does not.
fn has_string(image: &Image<'_>, text: &str) -> bool {
    let string = [&[0], text.as_bytes(), &[0]].concat();
    data(image).any(|(_, bytes)| memmem::find(bytes, &string).is_some())
}

fn is_packed(image: &Image<'_>) -> bool {
    let has_mark = memmem::find(&image.bytes[..image.bytes.len().min(PACKER_MARK_WITHIN)], b"UPX!").is_some();
    let has_room_for_code = |segment: &crate::elf::Segment| {
        segment.executable && (segment.writable || segment.memory_size > segment.file.end - segment.file.start)
    };
    // Linkers of some machines make such segments too, but for files that have tables for the loader or the unwinder.
    let is_bare = !image.has_interpreter && image.symbols().is_empty() && image.unwind_header().is_none();
    !image.has_section_headers() && (has_mark || is_bare && image.segments().iter().any(has_room_for_code))
}

fn is_go(image: &Image<'_>) -> bool {
    let has_build_information = |(start, bytes): (Addr, &[u8])| {
        let mut places = memmem::find_iter(bytes, b"\xff Go buildinf:").map(|offset| start + offset as u64);
        places.any(|place| place.0.is_multiple_of(16) && image.read(place + 14, 1) == Some(image.word.into()))
    };
    [".gopclntab", ".data.rel.ro.gopclntab"].iter().any(|name| image.section(name).is_some())
        || data(image)
            .zip(image.segments())
            .filter(|(_, segment)| segment.writable)
            .map(|(data, _)| data)
            .any(has_build_information)
}

fn is_haskell(image: &Image<'_>) -> bool {
    let is_of_machine = |name: &str| name.starts_with("stg_") && (name.ends_with("_info") || name.ends_with("_fast"));
    image.imports().any(|import| is_of_machine(import.name)) || has_string(image, r#" [("GHC RTS", "YES")"#)
}

/// The interpreter of OCaml's bytecode is plain C, and shares the rest of the run-time.
fn is_native_ocaml(image: &Image<'_>) -> bool {
    let is_interpreter = || data(image).any(|(_, bytes)| memmem::find(bytes, b"no bytecode file specified").is_some());
    image.imports().any(|import| import.name == "caml_call_gc")
        || has_string(image, "OCAMLRUNPARAM") && !is_interpreter()
}

/// From each `camlMODULE__code_begin` to its `code_end`.
fn ocaml_modules(image: &Image<'_>) -> Vec<Range<Addr>> {
    let marks = |suffix: &'static str| {
        let symbols = image.symbols().iter().filter(|symbol| symbol.name.starts_with("caml"));
        symbols.filter_map(move |symbol| Some((symbol.name.strip_suffix(suffix)?, symbol.address)))
    };
    let ends: rustc_hash::FxHashMap<&str, Addr> = marks("code_end").collect();
    let modules = marks("code_begin").filter_map(|(module, start)| Some(start..*ends.get(module)?));
    modules.filter(|module| !module.is_empty()).collect()
}
