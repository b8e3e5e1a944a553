//! Finds a binary's DWARF where GDB would: in the file, by its build id, or by its `.gnu_debuglink`.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use gimli::{Dwarf, EndianSlice, RunTimeEndian, SectionId};
use memmap2::Mmap;
use object::{CompressionFormat, File, Object, ObjectSection};

use crate::load::map_file;
use crate::map::UNSHIFTED_SUFFIX;

const SYSTEM_DIRECTORY: &str = "/usr/lib/debug";
/// Deflate expands no further. It limits what a damaged header can make us allocate.
const MAX_EXPANSION: u64 = 1032;
/// What lines and inlined frames are made from.
const SECTIONS: [SectionId; 10] = [
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugAranges,
    SectionId::DebugInfo,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
];

pub(super) type Reader<'a> = EndianSlice<'a, RunTimeEndian>;

/// Where a binary's DWARF is.
#[derive(Debug)]
pub(super) struct DebugInfo {
    main: DebugFile,
    /// What `dwz` moved out of it.
    supplement: Option<DebugFile>,
}

#[derive(Debug, Default)]
struct DebugFile {
    /// `None` for the binary itself.
    separate: Option<Mmap>,
    inflated: [OnceLock<Vec<u8>>; SECTIONS.len()],
}

impl DebugInfo {
    /// `given` are files and directories to try first.
    pub fn find(image: &[u8], path: &Path, given: &[PathBuf]) -> Option<Self> {
        let binary = File::parse(image).ok()?;
        let roots: Vec<&Path> = given.iter().map(PathBuf::as_path).chain([Path::new(SYSTEM_DIRECTORY)]).collect();
        let (separate, home) = match has_lines(&binary) {
            true => (None, path.to_owned()),
            false => candidates(&binary, path, &roots).into_iter().find_map(|candidate| {
                let file = map_file(&candidate).ok().filter(|file| describes(file, &binary))?;
                Some((Some(file), candidate))
            })?,
        };
        let supplement = find_supplement(separate.as_deref().unwrap_or(image), &home, &roots);
        let file = |separate| DebugFile { separate, ..DebugFile::default() };
        Some(Self { main: file(separate), supplement: supplement.map(|found| file(Some(found))) })
    }

    pub fn dwarf<'a>(&'a self, image: &'a [u8]) -> Option<Dwarf<Reader<'a>>> {
        let mut dwarf = self.main.dwarf(image)?;
        if let Some(supplement) = self.supplement.as_ref().and_then(|file| file.dwarf(image)) {
            dwarf.set_sup(supplement);
        }
        Some(dwarf)
    }
}

impl DebugFile {
    fn dwarf<'a>(&'a self, image: &'a [u8]) -> Option<Dwarf<Reader<'a>>> {
        let file = File::parse(self.separate.as_deref().unwrap_or(image)).ok()?;
        let endian = if file.is_little_endian() { RunTimeEndian::Little } else { RunTimeEndian::Big };
        Dwarf::load(|id| Ok::<_, ()>(EndianSlice::new(self.section(&file, id).unwrap_or_default(), endian))).ok()
    }

    fn section<'a>(&'a self, file: &File<'a>, id: SectionId) -> Option<&'a [u8]> {
        let inflated = &self.inflated[SECTIONS.iter().position(|&wanted| wanted == id)?];
        let stored = section(file, id)?.compressed_data().ok()?;
        if stored.format == CompressionFormat::None {
            return Some(stored.data);
        }
        let is_plausible = stored.uncompressed_size / MAX_EXPANSION <= stored.data.len() as u64;
        is_plausible.then(|| &inflated.get_or_init(|| stored.decompress().map(Cow::into_owned).unwrap_or_default())[..])
    }
}

/// Also by the name that older tools give a compressed section, and by those that a shifted file has.
fn section<'a, 'f>(file: &'f File<'a>, id: SectionId) -> Option<object::Section<'a, 'f>> {
    let find =
        |name: &str| file.section_by_name(name).or_else(|| file.section_by_name(&format!("{name}{UNSHIFTED_SUFFIX}")));
    find(id.name()).or_else(|| find(&id.name().replacen('.', ".z", 1)))
}

fn has_lines(file: &File<'_>) -> bool {
    section(file, SectionId::DebugLine).is_some_and(|lines| lines.file_range().is_some_and(|(_, size)| size > 0))
}

/// Whether `candidate` has the DWARF of the binary `image`.
pub(crate) fn is_debug_file_of(candidate: &[u8], image: &[u8]) -> bool {
    File::parse(image).is_ok_and(|binary| describes(candidate, &binary))
}

fn describes(candidate: &[u8], binary: &File<'_>) -> bool {
    let Some(file) = File::parse(candidate).ok().filter(has_lines) else { return false };
    match (build_id(binary), binary.gnu_debuglink()) {
        (Some(id), _) => build_id(&file) == Some(id),
        (None, Ok(Some((_, checksum)))) => {
            let mut actual = flate2::Crc::new();
            actual.update(candidate);
            actual.sum() == checksum
        }
        _ => false,
    }
}

pub(super) fn build_id<'a>(file: &File<'a>) -> Option<&'a [u8]> {
    file.build_id().ok().flatten().filter(|id| !id.is_empty())
}

fn candidates(binary: &File<'_>, path: &Path, roots: &[&Path]) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = roots.iter().map(PathBuf::from).collect();
    paths.extend(build_id(binary).into_iter().flat_map(|id| by_build_id(id, roots)));
    if let Ok(Some((link, _))) = binary.gnu_debuglink()
        && let Some(name) = Path::new(OsStr::from_bytes(link)).file_name()
    {
        let home = path.parent().unwrap_or(path);
        for directory in roots.iter().chain([&home]) {
            let mirror = directory.join(home.strip_prefix("/").unwrap_or(home));
            paths.extend([directory.join(name), directory.join(".debug").join(name), mirror.join(name)]);
        }
    }
    paths
}

fn by_build_id(id: &[u8], roots: &[&Path]) -> Vec<PathBuf> {
    let digits = hexadecimal(id);
    let Some((first, rest)) = digits.split_at_checked(2) else { return Vec::new() };
    roots.iter().map(|root| root.join(format!(".build-id/{first}/{rest}.debug"))).collect()
}

pub(super) fn hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn find_supplement(main: &[u8], home: &Path, roots: &[&Path]) -> Option<Mmap> {
    let (link, id) = File::parse(main).ok()?.gnu_debugaltlink().ok()??;
    let paths = [home.with_file_name(OsStr::from_bytes(link))].into_iter().chain(by_build_id(id, roots));
    let mut files = paths.filter_map(|path| map_file(&path).ok());
    files.find(|file| File::parse(&file[..]).is_ok_and(|file| build_id(&file) == Some(id)))
}
