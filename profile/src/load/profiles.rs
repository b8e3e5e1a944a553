//! Tells profiles from other files, and reads their bytes.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use eelrs_runtime::format::{self, Form, Header};

use super::merged;
use crate::file::{open_input, open_regular};

/// The two kinds of file that hold counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProfileKind {
    /// A process wrote it.
    OfProcess,
    /// It is a [merged] one.
    Merged,
}

impl ProfileKind {
    /// What the file at `path` is by its first bytes, if it is a profile. That does not count as reading it.
    pub fn of_file(path: &Path) -> Option<Self> {
        let mut magic = [0; format::MAGIC.len()];
        open_regular(path).ok()?.read_exact(&mut magic).ok()?;
        Self::of(&magic)
    }

    fn of(bytes: &[u8]) -> Option<Self> {
        match *bytes.first_chunk()? {
            format::MAGIC => Some(Self::OfProcess),
            merged::MAGIC => Some(Self::Merged),
            _ => None,
        }
    }
}

/// Copies rather than maps, because a running process may still be counting in the file.
pub(crate) fn read_profile(path: &Path) -> io::Result<Vec<u8>> {
    read_whole_if(path, open_input, |kind| kind.is_some())
}

/// As much as tells which runs a file has: the header of a process's profile, or all of a merged one.
///
/// That does not count as reading it.
pub(super) fn read_runs(path: &Path) -> io::Result<Vec<u8>> {
    read_whole_if(path, open_regular, |kind| kind == Some(ProfileKind::Merged))
}

fn read_whole_if(
    path: &Path,
    open: fn(&Path) -> io::Result<File>,
    is_wanted: impl Fn(Option<ProfileKind>) -> bool,
) -> io::Result<Vec<u8>> {
    let (mut file, mut bytes) = read_start(open(path)?)?;
    if let Some(pointer) = Header::parse(&bytes).ok().filter(|header| header.form == Form::Pointer as u8) {
        let [prefix, name] = format::HIDDEN;
        let live = path.with_file_name(format!("{prefix}{}-{}", pointer.pid, pointer.nonce as u32)).join(name);
        let explain =
            |error: io::Error| io::Error::new(error.kind(), format!("its counts are in {}: {error}", live.display()));
        (file, bytes) = read_start(open(&live).map_err(explain)?)?;
    }
    if is_wanted(ProfileKind::of(&bytes)) {
        // A live file may have a long hole after its end.
        let live = Header::parse(&bytes).ok().filter(|header| header.form == Form::Live as u8);
        file.take(live.map_or(u64::MAX, |header| header.size)).read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}

fn read_start(mut file: File) -> io::Result<(File, Vec<u8>)> {
    let mut bytes = Vec::with_capacity(Header::SIZE);
    file.by_ref().take(Header::SIZE as u64).read_to_end(&mut bytes)?;
    Ok((file, bytes))
}
