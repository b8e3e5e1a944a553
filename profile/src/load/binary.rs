//! Finds a profile's rewritten file, and the map in it.

use std::io;
use std::path::{Path, PathBuf};

use memmap2::Mmap;
use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use object::{Endianness, Object as _, ObjectKind, ObjectSection, elf};

use super::{Identity, map_file};
use crate::image::Image;
use crate::map::{self, DecodeError, Location, ProgramMap};
use crate::model::Object;
use crate::{Error, Result};

/// A rewritten file whose map is not yet decoded.
pub(crate) struct Binary {
    pub path: PathBuf,
    pub identity: Identity,
    pub image: Mmap,
}

/// Why a profile's binary is not where it might be.
pub(crate) struct Absence {
    /// What was wrong with the likeliest place.
    pub cause: String,
    /// The other rewritten file that has taken its place, if one has.
    pub successor: Option<(PathBuf, Identity)>,
}

impl Binary {
    pub fn open(path: &Path) -> Result<Self> {
        let image = map_file(path).map_err(|error| Error::Unreadable(path.into(), error))?;
        let identity = parse(&image).and_then(|file| map::stored_identity(stored_map(&file)?));
        let identity = identity.map_err(|error| Error::BadBinary(path.into(), error))?;
        Ok(Self { path: path.into(), identity, image })
    }

    /// Tries the recorded paths, and then the same names beside the profile, where they are after a copy from
    /// another machine.
    pub fn find(profile: &Path, identity: Identity, recorded: &[PathBuf]) -> std::result::Result<Self, Absence> {
        let beside = recorded.iter().filter_map(|path| Some(profile.with_file_name(path.file_name()?)));
        let mut successor = None;
        let mut first_fault = None;
        for path in recorded.iter().cloned().chain(beside) {
            let fault = match Self::open(&path) {
                Ok(binary) if binary.identity == identity => return Ok(binary),
                Ok(other) => {
                    successor.get_or_insert((other.path, other.identity));
                    continue;
                }
                Err(Error::BadBinary(_, fault)) => format!("{}: {fault}", path.display()),
                Err(Error::Unreadable(_, error)) if error.kind() == io::ErrorKind::NotFound => {
                    format!("its binary {} is gone", path.display())
                }
                Err(error) => error.to_string(),
            };
            first_fault.get_or_insert(fault);
        }
        let cause = match &successor {
            Some((path, _)) => format!("{} does not match it, and may have been rewritten since", path.display()),
            None => first_fault.unwrap_or_else(|| "the process could not tell where its binary was".into()),
        };
        Err(Absence { cause, successor })
    }

    pub fn into_object(self) -> Result<Object> {
        let (map, is_executable) = decode(&self.path, &self.image)?;
        Ok(Object::new(self.path, map, is_executable, Image::mapped(self.image)))
    }

    /// The same, where no other copy can take its place. Its DWARF is inflated meanwhile, which takes about as long.
    pub fn into_object_with(self, debug_paths: &[PathBuf]) -> Result<Object> {
        let (path, mut image) = (self.path, Image::mapped(self.image));
        image.debug_paths = debug_paths.into();
        let (map, is_executable) = std::thread::scope(|scope| {
            scope.spawn(|| {
                image.debug_info(&path).map(|info| info.dwarf(image.bytes()));
                image.symbols(&path);
            });
            decode(&path, image.bytes())
        })?;
        Ok(Object::new(path, map, is_executable, image))
    }
}

/// The map of a rewritten file, and whether that is a program.
fn decode(path: &Path, image: &[u8]) -> Result<(ProgramMap, bool)> {
    let bad_binary = |error| Error::BadBinary(path.into(), error);
    let file = parse(image).map_err(bad_binary)?;
    let map = stored_map(&file).and_then(ProgramMap::decode).map_err(bad_binary)?;
    // The C library can be run too, but has a soname.
    Ok((map, file.kind() == ObjectKind::Executable || file.entry() != 0 && !has_soname(image)))
}

fn has_soname(image: &[u8]) -> bool {
    fn among<Header: FileHeader>(image: &[u8]) -> Option<bool> {
        let header = Header::parse(image).ok()?;
        let order = header.endian().ok()?;
        let table =
            header.program_headers(order, image).ok()?.iter().find_map(|it| it.dynamic(order, image).ok()?)?;
        Some(table.iter().any(|entry| entry.tag(order) == elf::DT_SONAME))
    }
    among::<elf::FileHeader64<Endianness>>(image).or_else(|| among::<elf::FileHeader32<Endianness>>(image))
        == Some(true)
}

/// Whether the file at `path` is one that eelrs has rewritten.
pub fn is_rewritten(path: &Path) -> bool {
    Binary::open(path).is_ok()
}

/// The file at `path` with nothing counted. If it is not rewritten, its map is empty.
pub(crate) fn any_binary(path: &Path) -> Result<Object> {
    match Binary::open(path) {
        Err(Error::BadBinary(_, DecodeError::Absent)) => {
            let image = map_file(path).map_err(|error| Error::Unreadable(path.into(), error))?;
            Ok(Object::new(path.into(), ProgramMap::default(), true, Image::mapped(image)))
        }
        other => other?.into_object(),
    }
}

fn parse(image: &[u8]) -> std::result::Result<object::File<'_>, DecodeError> {
    let fault =
        if image.starts_with(&elf::ELFMAG) { DecodeError::Damaged("bad ELF headers") } else { DecodeError::Absent };
    object::File::parse(image).map_err(|_| fault)
}

/// The bytes from the start of the map on.
fn stored_map<'data>(file: &object::File<'data>) -> std::result::Result<&'data [u8], DecodeError> {
    match file.section_by_name(map::SECTION) {
        Some(section) => section.data().map_err(|_| DecodeError::Damaged("cut short")),
        None => Location::find(file).map(|location| location.map()),
    }
}
