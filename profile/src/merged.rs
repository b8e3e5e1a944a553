//! Merged profiles: the sum of many runs, in one file that opens without the binaries.
//!
//! | size | field (little-endian) |
//! |---|---|
//! | 8 | [`MAGIC`] |
//! | 4 | format version |
//! | 4 | CRC-32 of the rest |
//! | | postcard: a list of `Member`s |
//!
//! The bytes depend only on the sum, not on the order or the grouping of what was summed.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use eelrs_runtime::format::{Encoder, Form, Header};
use serde::{Deserialize, Serialize};

use crate::map::DecodeError;
use crate::model::{Object, Profile};

/// The first bytes of a merged profile.
pub const MAGIC: [u8; 8] = *b"EELSUMS\0";
const VERSION: u32 = 1;

/// Why a file that starts with [`MAGIC`] cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// It is in this other format.
    #[error("merged by another version of eelrs (format {0}, where this one reads {VERSION}); use that version")]
    Version(u32),
    /// It is not as it was written.
    #[error("the merged profile is damaged or cut short; copy it again")]
    Damaged,
    /// A map in it cannot be read.
    #[error("a binary in this merged profile cannot be used: {0}; merge the profiles again")]
    Map(DecodeError),
}

/// One object.
#[derive(Serialize, Deserialize)]
pub(crate) struct Member<'a> {
    path: &'a [u8],
    pub is_executable: bool,
    pub processes: u64,
    /// As it is stored in the rewritten file.
    pub map: &'a [u8],
    /// The rewritten file, packed, for its instructions and source lines.
    pub image: &'a [u8],
    pub image_size: u64,
    /// All counts, as one process would have written them.
    pub profile: &'a [u8],
}

impl Member<'_> {
    /// Where the rewritten file was.
    pub fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(self.path))
    }
}

/// Writes `profile` as one file.
pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let append = |bytes, value: &Member<'_>| postcard::to_extend(value, bytes).map_err(io::Error::other);
    let mut body = postcard::to_extend(&profile.objects.len(), Vec::new()).map_err(io::Error::other)?;
    for object in &profile.objects {
        let member = Member {
            path: object.path.as_os_str().as_bytes(),
            is_executable: object.is_executable,
            processes: object.processes,
            map: &object.map.encode(),
            image: &object.image.pack()?,
            image_size: object.image.size(),
            profile: &as_one_process(object),
        };
        body = append(body, &member)?;
    }
    [&MAGIC[..], &VERSION.to_le_bytes(), &checksum(&body).to_le_bytes(), &body]
        .iter()
        .try_for_each(|part| out.write_all(part))
}

/// The members of a file, from after its [`MAGIC`].
pub(crate) fn members(bytes: &[u8]) -> Result<Vec<Member<'_>>, Fault> {
    let (version, rest) = bytes.split_first_chunk().ok_or(Fault::Damaged)?;
    let (sum, body) = rest.split_first_chunk().ok_or(Fault::Damaged)?;
    match u32::from_le_bytes(*version) {
        VERSION if u32::from_le_bytes(*sum) == checksum(body) => postcard::from_bytes(body).map_err(|_| Fault::Damaged),
        VERSION => Err(Fault::Damaged),
        other => Err(Fault::Version(other)),
    }
}

fn as_one_process(object: &Object) -> Vec<u8> {
    let mut bytes = vec![0; Header::SIZE];
    let mut encoder = Encoder::new(|byte| bytes.push(byte));
    object.encode(&mut encoder);
    let _ = encoder.finish();
    let (identity, flags, size) = (object.map.identity, object.flags, bytes.len() as u64);
    let header = Header { big_endian: 0, word_size: 8, identity, flags, size, ..Header::new(Form::Compact) };
    bytes[..Header::SIZE].copy_from_slice(&header.to_bytes());
    bytes
}

fn checksum(bytes: &[u8]) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum()
}
