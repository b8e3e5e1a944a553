//! Merged profiles: the sum of many runs, in one file that opens without the binaries.
//!
//! | size | field (little-endian) |
//! |---|---|
//! | 8 | [`MAGIC`] |
//! | 4 | format version |
//! | 4 | CRC-32 of the rest |
//! | | postcard: a list of `Member`s, or in earlier versions of `FirstMember`s or `SecondMember`s |
//!
//! The bytes depend only on the runs, not on the order or the grouping in which they were summed.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use eelrs_runtime::format::{self, Checksum, Encoder, Form, Header, Sink};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::error::MergedFault;
use crate::map::{self, ProgramMap};
use crate::model::runs::{Run, RunId, Stage};
use crate::model::{Counts, Meaning, Mention, Profile};

/// The first bytes of a merged profile.
pub const MAGIC: [u8; 8] = *b"EELSUMS\0";
const VERSION: u32 = 3;

/// What a file is written as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A sum that the user asked for, all of which counts wherever it is read.
    Sum,
    /// The stand-in for the profiles of one command. Like those, it gives way to the runs of a later build.
    SavedRun,
}

/// One object.
#[derive(Serialize, Deserialize)]
pub(crate) struct Member<'a> {
    path: &'a [u8],
    pub is_executable: bool,
    /// In a [`Kind::SavedRun`], the hash of the original file.
    pub saved_build: Option<[u8; 16]>,
    /// As it is stored in the rewritten file.
    pub map: &'a [u8],
    /// The rewritten file, packed, for its instructions and source lines.
    pub image: &'a [u8],
    pub image_size: u64,
    /// For each program the sum of the runs that had ended, and then each run that was live.
    #[serde(borrow)]
    pub parts: Vec<Part<'a>>,
    pub mentions: BTreeSet<Mention>,
}

/// Some runs, and their sum.
#[derive(Serialize, Deserialize)]
pub(crate) struct Part<'a> {
    /// In order.
    pub runs: Vec<Run>,
    /// All counts, as one process would have written them.
    pub profile: &'a [u8],
    /// The path of the program that they ran in, or nothing.
    program: &'a [u8],
}

impl Part<'_> {
    pub fn program(&self) -> &Path {
        Path::new(OsStr::from_bytes(self.program))
    }
}

/// One object in version 2.
#[derive(Deserialize)]
struct SecondMember<'a> {
    path: &'a [u8],
    is_executable: bool,
    saved_build: Option<[u8; 16]>,
    map: &'a [u8],
    image: &'a [u8],
    image_size: u64,
    #[serde(borrow)]
    parts: Vec<(Vec<Run>, &'a [u8])>,
}

impl<'a> From<SecondMember<'a>> for Member<'a> {
    fn from(second: SecondMember<'a>) -> Self {
        let SecondMember { path, is_executable, saved_build, map, image, image_size, parts } = second;
        let program = if is_executable { path } else { &[] };
        let parts = parts.into_iter().map(|(runs, profile)| Part { runs, profile, program }).collect();
        let mentions = [Mention::new(path, Meaning::Counted)].into();
        Self { path, is_executable, saved_build, map, image, image_size, parts, mentions }
    }
}

/// One object in version 1.
#[derive(Deserialize)]
struct FirstMember<'a> {
    path: &'a [u8],
    is_executable: bool,
    processes: u64,
    map: &'a [u8],
    image: &'a [u8],
    image_size: u64,
    profile: &'a [u8],
}

impl<'a> From<FirstMember<'a>> for Member<'a> {
    fn from(first: FirstMember<'a>) -> Self {
        let FirstMember { path, is_executable, processes, map, image, image_size, profile } = first;
        let id = RunId::Unlisted { hash: xxh3_64_with_seed(profile, xxh3_64(path)), processes };
        let parts = vec![(vec![Run { id, stage: Stage::Finished { checksum: 0 } }], profile)];
        SecondMember { path, is_executable, saved_build: None, map, image, image_size, parts }.into()
    }
}

impl Member<'_> {
    /// Where the rewritten file was.
    pub fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(self.path))
    }

    pub fn identity(&self) -> Result<[u8; 16], MergedFault> {
        map::stored_identity(self.map).map_err(MergedFault::Map)
    }
}

/// Writes `profile`, which was loaded for [merging](super::Purpose::Merging), as one file.
pub fn write(profile: &Profile, kind: Kind, out: &mut dyn Write) -> io::Result<()> {
    let mut body = postcard::to_extend(&profile.objects.len(), Vec::new()).map_err(io::Error::other)?;
    let mut homeless = Some(&profile.mentions);
    for object in &profile.objects {
        let parts = object.runs.apart.iter().map(|part| Part {
            runs: part.runs.clone(),
            profile: &part.profile,
            program: part.program.as_os_str().as_bytes(),
        });
        let member = Member {
            path: object.path.as_os_str().as_bytes(),
            is_executable: object.is_executable,
            saved_build: (kind == Kind::SavedRun).then_some(object.map.original),
            map: &object.map.encode(),
            image: &object.image.pack()?,
            image_size: object.image.size(),
            parts: parts.collect(),
            mentions: object.mentions.iter().chain(homeless.take().into_iter().flatten()).cloned().collect(),
        };
        body = postcard::to_extend(&member, body).map_err(io::Error::other)?;
    }
    for part in [&MAGIC[..], &VERSION.to_le_bytes(), &checksum(&body).to_le_bytes(), &body] {
        out.write_all(part)?;
    }
    Ok(())
}

/// The members of a file, from after its [`MAGIC`].
pub(crate) fn members(bytes: &[u8]) -> Result<Vec<Member<'_>>, MergedFault> {
    let (version, rest) = bytes.split_first_chunk().ok_or(MergedFault::Damaged)?;
    let (sum, body) = rest.split_first_chunk().ok_or(MergedFault::Damaged)?;
    let members = match u32::from_le_bytes(*version) {
        1..=VERSION if u32::from_le_bytes(*sum) != checksum(body) => return Err(MergedFault::Damaged),
        1 => postcard::from_bytes(body).map(|all: Vec<FirstMember<'_>>| all.into_iter().map(Member::from).collect()),
        2 => postcard::from_bytes(body).map(|all: Vec<SecondMember<'_>>| all.into_iter().map(Member::from).collect()),
        VERSION => postcard::from_bytes(body),
        found => return Err(MergedFault::Version { found, newest: VERSION }),
    };
    members.map_err(|_| MergedFault::Damaged)
}

/// The counts of `file` as a [`Part`] holds them, without traces.
pub(crate) fn as_part(file: &format::Profile<'_>) -> Result<Vec<u8>, format::Error> {
    let mut encoder = Encoder::new(Body::default());
    for entry in file.entries() {
        encoder.entry(entry?);
    }
    Ok(encoder.finish().with_header(file.header().identity, file.header().flags))
}

/// The same for a sum, with the `flags` of all its headers.
pub(crate) fn sum_as_part(counts: &Counts, map: &ProgramMap, flags: u32) -> Vec<u8> {
    let mut encoder = Encoder::new(Body::default());
    counts.encode(map, &mut encoder);
    encoder.finish().with_header(map.identity, flags)
}

/// The body of a compact profile.
#[derive(Default)]
struct Body(Vec<u8>);

impl Sink for Body {
    fn push(&mut self, byte: u8) {
        self.0.push(byte);
    }
}

impl Body {
    fn with_header(self, identity: [u8; 16], flags: u32) -> Vec<u8> {
        let (size, flags) = ((Header::SIZE + self.0.len()) as u64, flags & !Header::OF_LIBRARY);
        let header = Header { big_endian: 0, word_size: 8, identity, flags, size, ..Header::new(Form::Compact) };
        [&header.sealed(Checksum(checksum(&self.0))).to_bytes()[..], &self.0].concat()
    }
}

fn checksum(bytes: &[u8]) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum()
}
