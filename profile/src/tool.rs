//! Reads back what a program left that was rewritten by a tool of the user's.

use std::ops::Range;
use std::path::Path;
use std::sync::OnceLock;

use eelrs_arch::NewAddr;
use eelrs_runtime::format::{self, Entry};
use object::{Object as _, ObjectSection, ObjectSegment};
use rustc_hash::FxHashMap;

use crate::image::Image;
use crate::load::{Binary, any_binary, distinct_profiles, read_profile, recorded_paths};
use crate::map::{AddressMap, Area, Location, ORIGINS_SECTION};
use crate::model::{Object, add};
use crate::original::SourceLines;
use crate::{Error, Result};

/// The counters of one process.
#[derive(Debug)]
pub struct Process {
    /// Its id.
    pub id: u32,
    /// Bytes in a word.
    pub word: u8,
    /// The byte order.
    pub big_endian: bool,
    /// Those that are not zero, by index.
    pub counters: FxHashMap<u64, u64>,
}

/// What some runs of one program have left.
pub struct Runs {
    /// What the counters mean.
    pub areas: Vec<Area>,
    /// By id.
    pub processes: Vec<Process>,
    /// The rewritten file.
    pub program: Program,
}

/// A rewritten file.
pub struct Program {
    image: Image,
    origins: OnceLock<Option<Origins>>,
}

struct Origins {
    of_new_code: AddressMap,
    /// How far the file's addresses are raised.
    shift: u64,
    old_code: Vec<Range<u64>>,
}

self_cell::self_cell!(
    /// The source lines of any file.
    pub struct Sources {
        owner: Object,
        #[not_covariant]
        dependent: SourceLines,
    }
);

impl Program {
    /// Where the original has the code that runs at `address`, which is as linked before any shift.
    pub fn original_address(&self, address: u64) -> Option<u64> {
        let read = || {
            let file = object::File::parse(self.image.bytes()).ok()?;
            let map = AddressMap::decode(file.section_by_name(ORIGINS_SECTION)?.data().ok()?)?;
            let added = Location::find(&file).ok()?;
            let old =
                file.segments().filter(|it| it.permissions().executable() && it.address() != added.segment_address);
            let old_code = old.map(|it| it.address()..it.address().saturating_add(it.size())).collect();
            Some(Origins { of_new_code: map, shift: added.shift(), old_code })
        };
        let origins = self.origins.get_or_init(read).as_ref()?;
        let raised = address.wrapping_add(origins.shift);
        if origins.old_code.iter().any(|range| range.contains(&raised)) {
            return Some(address);
        }
        origins.of_new_code.origin(NewAddr(raised)).map(|origin| origin.address().0)
    }
}

impl Sources {
    /// Those of the file at `path`, rewritten or not.
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self::new(any_binary(path)?, |object| SourceLines::new(object)))
    }

    /// The symbol, the file and the line of each frame at `address`, innermost first.
    pub fn at(&self, address: u64) -> Vec<(&str, &Path, u32)> {
        self.with_dependent(|_, lines| {
            let mut frames: Vec<_> = lines.frames(address).iter().map(|frame| (frame.symbol, frame.line)).collect();
            if frames.is_empty() {
                frames.push(("", lines.at(address)));
            }
            frames.into_iter().filter_map(|(symbol, line)| Some((symbol, line?.file.path(), line?.line))).collect()
        })
    }
}

/// The profiles at `source`.
pub fn load(source: &Path) -> Result<Runs> {
    let mut program: Option<Object> = None;
    let mut processes = Vec::new();
    for path in &distinct_profiles(source)? {
        let bytes = read_profile(path).map_err(|error| Error::Unreadable(path.into(), error))?;
        let bad = |error| Error::BadProfile(path.into(), error);
        let file = format::Profile::parse(&bytes).map_err(bad)?;
        let header = file.header();
        if program.is_none() {
            let binary = Binary::find(path, header.identity, &recorded_paths(&file));
            let lost = |cause| {
                Error::Unreadable(path.into(), std::io::Error::other(format!("{cause}; put it beside the profile")))
            };
            program = Some(binary.map_err(|absence| lost(absence.cause))?.into_object()?);
        }
        if program.as_ref().is_some_and(|program| program.map.identity != header.identity) {
            return Err(Error::Mixed(source.into()));
        }
        let mut counters = FxHashMap::default();
        for entry in file.entries() {
            if let Entry::Static { index, count } = entry.map_err(bad)? {
                add(counters.entry(index).or_default(), count);
            }
        }
        processes.push(Process {
            id: header.pid,
            word: header.word_size,
            big_endian: header.big_endian != 0,
            counters,
        });
    }
    processes.sort_by_key(|process| process.id);
    let (areas, image) = program.map(|program| (program.map.areas, program.image)).unwrap_or_default();
    Ok(Runs { areas, processes, program: Program { image, origins: OnceLock::new() } })
}
