//! Finds a profile's rewritten file, and the map in it.

use std::io;
use std::path::{Path, PathBuf};

use memmap2::Mmap;
use object::{Object as _, ObjectKind, ObjectSection};

use super::map_file;
use crate::map::{self, DecodeError, Location, ProgramMap};
use crate::model::Object;
use crate::original::Image;
use crate::{Error, Result};

/// A rewritten file whose map is not yet decoded.
pub(crate) struct Binary {
    pub path: PathBuf,
    pub identity: [u8; 16],
    pub image: Mmap,
}

impl Binary {
    pub fn open(path: &Path) -> Result<Self> {
        let image = map_file(path).map_err(|error| Error::Unreadable(path.into(), error))?;
        let identity = parse(&image).and_then(|file| map::stored_identity(stored_map(&file)?));
        let identity = identity.map_err(|error| Error::BadBinary(path.into(), error))?;
        Ok(Self { path: path.into(), identity, image })
    }

    /// Tries the recorded paths, and then the same names beside the profile, where they are after a copy from
    /// another machine. The error says what was wrong with the likeliest.
    pub fn find(profile: &Path, identity: [u8; 16], recorded: &[PathBuf]) -> std::result::Result<Self, String> {
        let beside = recorded.iter().filter_map(|path| Some(profile.with_file_name(path.file_name()?)));
        let (mut mismatch, mut first_fault) = (None, None);
        for path in recorded.iter().cloned().chain(beside) {
            let shown = path.display();
            match Self::open(&path) {
                Ok(binary) if binary.identity == identity => return Ok(binary),
                Ok(_) => {
                    mismatch.get_or_insert(format!("{shown} does not match it, and may have been rewritten since"))
                }
                Err(Error::BadBinary(_, fault)) => first_fault.get_or_insert(format!("{shown}: {fault}")),
                Err(Error::Unreadable(_, error)) if error.kind() == io::ErrorKind::NotFound => {
                    first_fault.get_or_insert(format!("its binary {shown} is gone"))
                }
                Err(error) => first_fault.get_or_insert(error.to_string()),
            };
        }
        Err(mismatch.or(first_fault).unwrap_or_else(|| "the process could not tell where its binary was".into()))
    }

    pub fn into_object(self) -> Result<Object> {
        let bad_binary = |error| Error::BadBinary(self.path.clone(), error);
        let file = parse(&self.image).map_err(bad_binary)?;
        let map = stored_map(&file).and_then(ProgramMap::decode).map_err(bad_binary)?;
        let is_executable = file.kind() == ObjectKind::Executable || file.entry() != 0;
        Ok(Object::new(self.path, map, is_executable, Image::mapped(self.image)))
    }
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
        if image.starts_with(b"\x7fELF") { DecodeError::Damaged("bad ELF headers") } else { DecodeError::Absent };
    object::File::parse(image).map_err(|_| fault)
}

/// The bytes from the start of the map on.
fn stored_map<'data>(file: &object::File<'data>) -> std::result::Result<&'data [u8], DecodeError> {
    match file.section_by_name(map::SECTION) {
        Some(section) => section.data().map_err(|_| DecodeError::Damaged("cut short")),
        None => Location::find(file).map(|location| location.map()),
    }
}
