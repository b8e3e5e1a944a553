//! Finds a binary's debug information where GDB would, and reads its sections.
//!
//! | file | found by | vouched for by |
//! |---|---|---|
//! | the debug file | the build id, or `.gnu_debuglink` | the build id, or else the link's CRC |
//! | the supplement that `dwz` makes | `.gnu_debugaltlink` or `.debug_sup` | the id in that section |
//! | split DWARF, in `.dwo` and `.dwp` files | the skeleton unit's name for it, or the extension | the unit's id |

use std::borrow::Cow;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use gimli::{Dwarf, DwarfPackage, EndianSlice, Reader as _, RunTimeEndian, SectionId};
use memmap2::Mmap;
use object::{File, Object, ObjectKind, ObjectSection};

use super::paths::path_of;
use crate::file::map_file;
use crate::map::{self, DebugEdits, build_id, build_ids, debug_section as section};

/// Where packages install their debug files.
pub const SYSTEM_DEBUG_DIRECTORY: &str = "/usr/lib/debug";
/// What lines and inlined frames are made from.
const SECTIONS: [SectionId; 11] = [
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugAranges,
    SectionId::DebugCuIndex,
    SectionId::DebugInfo,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
];
/// Packages have these too. Nothing here reads them, but their index is checked against their sizes.
const INDEXED_SECTIONS: [SectionId; 4] =
    [SectionId::DebugLoc, SectionId::DebugLocLists, SectionId::DebugMacinfo, SectionId::DebugMacro];

pub(crate) type Reader<'a> = EndianSlice<'a, RunTimeEndian>;

/// The files that hold a binary's debug information.
#[derive(Debug)]
pub(crate) struct DebugInfo {
    main: DebugFile,
    /// What `dwz` moved out of it.
    supplement: Option<DebugFile>,
    /// The name of a supplement that is needed, and was not found.
    pub missing_supplement: Option<PathBuf>,
    /// The given paths, and the directories of the binary and of its debug file.
    places: Vec<PathBuf>,
    packages: OnceLock<Vec<DebugFile>>,
    /// For each unit, its `.dwo` file once that has been looked for.
    split_files: OnceLock<Vec<OnceLock<Option<DebugFile>>>>,
}

#[derive(Debug, Default)]
struct DebugFile {
    /// `None` for the binary itself.
    separate: Option<Mmap>,
    edits: OnceLock<DebugEdits>,
    /// The sections that are not in the file as they are needed.
    restored: [OnceLock<Vec<u8>>; SECTIONS.len() + INDEXED_SECTIONS.len()],
}

impl DebugInfo {
    /// For the binary `image` at `path`. `given` are files and directories to try first.
    pub fn find(image: &[u8], path: &Path, given: &[PathBuf]) -> Option<Self> {
        let binary = File::parse(image).ok()?;
        let mut roots = roots_of(given);
        roots.push(SYSTEM_DEBUG_DIRECTORY.into());

        let (main, home) = if has_lines(&binary) {
            (DebugFile::default(), path.to_owned())
        } else {
            find_debug_file(&binary, path, &roots)?
        };
        // Files under `.build-id` are often links, and relative names start from where those lead.
        let home = fs::canonicalize(&home).unwrap_or(home);
        let link = File::parse(main.bytes(image)).ok().and_then(|file| SupplementLink::of(&file));
        let supplement = link.as_ref().and_then(|link| link.follow(&home, &roots));
        let missing_supplement = link.filter(|_| supplement.is_none()).map(|link| link.path.into());

        let mut places = given.to_vec();
        places.extend([path, &home].map(|file| directory_of(file).to_owned()));
        places.dedup();
        let packages = OnceLock::new();
        let split_files = OnceLock::new();
        Some(Self { main, supplement, missing_supplement, places, packages, split_files })
    }

    /// The bytes of the debug file, unless that is the binary itself.
    pub fn separate_file(&self) -> Option<&[u8]> {
        self.main.separate.as_deref()
    }

    pub fn dwarf<'a>(&'a self, image: &'a [u8]) -> Option<Dwarf<Reader<'a>>> {
        let mut dwarf = self.main.dwarf(image)?;
        if let Some(supplement) = self.supplement() {
            dwarf.set_sup(supplement);
        }
        Some(dwarf)
    }

    pub fn supplement(&self) -> Option<Dwarf<Reader<'_>>> {
        self.supplement.as_ref()?.dwarf(&[])
    }

    /// All `.dwp` files at hand. One is named after the original, whose name the rewritten file does not have.
    pub fn packages(&self) -> Vec<DwarfPackage<Reader<'_>>> {
        let find = || {
            let mut paths = Vec::new();
            for place in &self.places {
                let Ok(entries) = fs::read_dir(place) else {
                    paths.push(place.clone());
                    continue;
                };
                let files = entries.filter_map(|entry| Some(entry.ok()?.path()));
                paths.extend(files.filter(|file| file.extension() == Some(OsStr::new("dwp"))));
            }
            paths.iter().filter_map(|path| DebugFile::open(path)).collect()
        };
        self.packages.get_or_init(find).iter().filter_map(DebugFile::package).collect()
    }

    /// The `.dwo` file of the unit with this index, of `units` in all: the first that `fits`, at one of the `recorded`
    /// paths or else by that name in another place.
    pub fn split_dwarf(
        &self,
        (index, units): (usize, usize),
        recorded: &[PathBuf],
        fits: impl Fn(&Dwarf<Reader<'_>>) -> bool,
    ) -> Option<Dwarf<Reader<'_>>> {
        let find = || {
            let name = recorded.first()?.file_name()?;
            let mut paths = recorded.to_vec();
            for place in &self.places {
                paths.push(if place.is_dir() { place.join(name) } else { place.clone() });
            }
            let mut files = paths.iter().filter_map(|path| DebugFile::open(path));
            files.find(|file| file.split_dwarf().is_some_and(|dwarf| fits(&dwarf)))
        };
        let files = self.split_files.get_or_init(|| (0..units).map(|_| OnceLock::new()).collect());
        files.get(index)?.get_or_init(find).as_ref()?.split_dwarf()
    }
}

impl DebugFile {
    fn open(path: &Path) -> Option<Self> {
        Some(Self { separate: Some(map_file(path).ok()?), ..Self::default() })
    }

    fn bytes<'a>(&'a self, image: &'a [u8]) -> &'a [u8] {
        self.separate.as_deref().unwrap_or(image)
    }

    fn dwarf<'a>(&'a self, image: &'a [u8]) -> Option<Dwarf<Reader<'a>>> {
        let file = File::parse(self.bytes(image)).ok()?;
        let name = |id: SectionId| SECTIONS.contains(&id).then(|| id.name());
        Dwarf::load(|id| self.section(&file, id, name(id))).ok()
    }

    fn split_dwarf(&self) -> Option<Dwarf<Reader<'_>>> {
        let file = File::parse(self.separate.as_deref()?).ok()?;
        let name = |id: SectionId| id.dwo_name().filter(|_| SECTIONS.contains(&id));
        let mut dwarf = Dwarf::load(|id| self.section(&file, id, name(id))).ok()?;
        dwarf.file_type = gimli::DwarfFileType::Dwo;
        Some(dwarf)
    }

    fn package(&self) -> Option<DwarfPackage<Reader<'_>>> {
        let file = File::parse(self.separate.as_deref()?).ok()?;
        section(&file, SectionId::DebugCuIndex.name())?;
        DwarfPackage::load(|id| self.section(&file, id, id.dwo_name()), reader(&file, &[])).ok()
    }

    /// As the original has it. Empty if it is missing, damaged or not needed.
    fn section<'a>(&'a self, file: &File<'a>, id: SectionId, name: Option<&str>) -> gimli::Result<Reader<'a>> {
        let read = || {
            let restored = &self.restored[SECTIONS.iter().chain(&INDEXED_SECTIONS).position(|&it| it == id)?];
            if let Some(bytes) = restored.get() {
                return Some(&bytes[..]);
            }
            let contents = map::inflated(section(file, name?)?.compressed_data().ok()?)?;
            match self.edits.get_or_init(|| DebugEdits::of(file)).undo(name?, contents) {
                Cow::Borrowed(bytes) => Some(bytes),
                Cow::Owned(bytes) => Some(restored.get_or_init(|| bytes)),
            }
        };
        Ok(reader(file, read().unwrap_or_default()))
    }
}

fn reader<'a>(file: &File<'_>, bytes: &'a [u8]) -> Reader<'a> {
    EndianSlice::new(bytes, if file.is_little_endian() { RunTimeEndian::Little } else { RunTimeEndian::Big })
}

fn has_lines(file: &File<'_>) -> bool {
    let lines = section(file, SectionId::DebugLine.name());
    lines.is_some_and(|lines| lines.file_range().is_some_and(|(_, size)| size > 0))
}

/// Whether `candidate` has the DWARF or the symbols of the binary `image`.
///
/// Split DWARF and supplements pass for any binary: only its units can tell, and they warn of what they do not find.
pub(crate) fn is_debug_file_of(candidate: &[u8], image: &[u8]) -> bool {
    let is_part = File::parse(candidate).is_ok_and(|file| {
        let has = |name| section(&file, name).is_some();
        has(".debug_info.dwo") || file.kind() == ObjectKind::Relocatable && has(".debug_str") && !has(".text")
    });
    is_part || File::parse(image).is_ok_and(|binary| describes(candidate, &binary))
}

fn describes(candidate: &[u8], binary: &File<'_>) -> bool {
    let Ok(file) = File::parse(candidate) else { return false };
    if !has_lines(&file) && file.symbol_table().is_none() {
        return false;
    }
    if build_id(binary).is_some() {
        return build_ids(binary).iter().any(|id| build_id(&file) == Some(id));
    }
    map::debug_links(binary).any(|(_, checksum)| map::debug_link_checksum(candidate) == checksum)
}

/// The contents and the path of the file that has the line tables which were split off the binary `image`, which is at
/// `path`. It is looked for beside that, and in the `given` files and directories.
pub fn separate_debug_file(image: &[u8], path: &Path, given: &[PathBuf]) -> Option<(Mmap, PathBuf)> {
    let binary = File::parse(image).ok().filter(|binary| !has_lines(binary))?;
    let (file, path) = find_debug_file(&binary, path, &roots_of(given))?;
    Some((file.separate.filter(|bytes| has_line_tables(bytes))?, path))
}

fn roots_of(given: &[PathBuf]) -> Vec<PathBuf> {
    // The second is for a package that was unpacked there.
    given.iter().flat_map(|root| [root.clone(), root.join(relative(Path::new(SYSTEM_DEBUG_DIRECTORY)))]).collect()
}

/// Whether the ELF file `image` itself has line tables.
pub fn has_line_tables(image: &[u8]) -> bool {
    File::parse(image).is_ok_and(|file| has_lines(&file))
}

/// The first with lines, or else the first with symbols.
fn find_debug_file(binary: &File<'_>, path: &Path, roots: &[PathBuf]) -> Option<(DebugFile, PathBuf)> {
    let mut paths = roots.to_vec();
    for id in build_ids(binary) {
        paths.extend(by_build_id(&id, roots));
    }
    for (link, _) in map::debug_links(binary) {
        let Some(name) = path_of(link).file_name() else { continue };
        let path = fs::canonicalize(path).unwrap_or_else(|_| path.into());
        let home = directory_of(&path);
        for directory in roots.iter().map(PathBuf::as_path).chain([home]) {
            let mirror = directory.join(relative(home));
            paths.extend([directory.join(name), directory.join(".debug").join(name), mirror.join(name)]);
        }
    }
    let mut only_symbols = None;
    for path in paths {
        let Some(file) = DebugFile::open(&path).filter(|file| describes(file.bytes(&[]), binary)) else { continue };
        if File::parse(file.bytes(&[])).is_ok_and(|file| has_lines(&file)) {
            return Some((file, path));
        }
        only_symbols.get_or_insert((file, path));
    }
    only_symbols
}

fn by_build_id(id: &[u8], roots: &[PathBuf]) -> Vec<PathBuf> {
    let digits = hexadecimal(id);
    let Some((first, rest)) = digits.split_at_checked(2) else { return Vec::new() };
    roots.iter().map(|root| root.join(format!(".build-id/{first}/{rest}.debug"))).collect()
}

pub(crate) fn hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn directory_of(file: &Path) -> &Path {
    file.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}

/// How a file names its supplement.
struct SupplementLink<'a> {
    path: &'a Path,
    id: &'a [u8],
}

impl<'a> SupplementLink<'a> {
    fn of(file: &File<'a>) -> Option<Self> {
        match file.gnu_debugaltlink() {
            Ok(Some((path, id))) => Some(Self { path: path_of(path), id }),
            _ => Self::standard(file),
        }
    }

    /// From the `.debug_sup` of DWARF 5. The supplement has one too, with the same id.
    fn standard(file: &File<'a>) -> Option<Self> {
        let bytes = section(file, ".debug_sup")?.data().ok()?;
        let mut fields = reader(file, bytes);
        let _version = fields.read_u16().ok()?;
        let _is_supplement = fields.read_u8().ok()?;
        let path = path_of(fields.read_null_terminated_slice().ok()?.slice());
        let length = usize::try_from(fields.read_uleb128().ok()?).ok()?;
        Some(Self { path, id: fields.split(length).ok()?.slice() })
    }

    /// `home` is the file that has the link.
    fn follow(&self, home: &Path, roots: &[PathBuf]) -> Option<DebugFile> {
        let mut paths = vec![home.with_file_name(self.path)];
        paths.extend(by_build_id(self.id, roots));
        paths.extend_from_slice(roots);
        // The link says where a package would install the file, and the package may only have been unpacked.
        let installed = self.path.strip_prefix(SYSTEM_DEBUG_DIRECTORY).unwrap_or(relative(self.path));
        for directory in roots.iter().map(PathBuf::as_path).chain(home.ancestors().skip(1)) {
            paths.extend([directory.join(installed), directory.join(self.path.file_name()?)]);
        }
        let has_id = |candidate: &DebugFile| {
            let Ok(file) = File::parse(candidate.bytes(&[])) else { return false };
            let is_standard = |link: SupplementLink<'_>| link.id == self.id && link.path.as_os_str().is_empty();
            build_id(&file) == Some(self.id) || SupplementLink::standard(&file).is_some_and(is_standard)
        };
        paths.iter().filter_map(|path| DebugFile::open(path)).find(has_id)
    }
}
