//! Reads back what a program left that was rewritten by a tool of the user's.

use std::path::Path;

use eelrs_runtime::format::{self, Entry};
use rustc_hash::FxHashMap;

use crate::load::{Binary, distinct_profiles, read_profile, recorded_paths};
use crate::map::Area;
use crate::model::add;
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

/// What the counters mean, and those of each profile at `source`, by process id.
pub fn load(source: &Path) -> Result<(Vec<Area>, Vec<Process>)> {
    let mut map = None;
    let mut processes = Vec::new();
    for path in &distinct_profiles(source)? {
        let bytes = read_profile(path).map_err(|error| Error::Unreadable(path.into(), error))?;
        let bad = |error| Error::BadProfile(path.into(), error);
        let file = format::Profile::parse(&bytes).map_err(bad)?;
        let header = file.header();
        if map.is_none() {
            let binary = Binary::find(path, header.identity, &recorded_paths(&file));
            let lost = |cause| {
                Error::Unreadable(path.into(), std::io::Error::other(format!("{cause}; put it beside the profile")))
            };
            map = Some(binary.map_err(|absence| lost(absence.cause))?.into_object()?.map);
        }
        if map.as_ref().is_some_and(|map| map.identity != header.identity) {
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
    Ok((map.map(|map| map.areas).unwrap_or_default(), processes))
}
