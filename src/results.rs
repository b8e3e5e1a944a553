//! What a rewritten program leaves behind.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use eelrs_profile::map::Area;
use eelrs_profile::tool::{self, Process, Program, Runs};

use crate::{Error, Result};

/// The [`Counter`](crate::Counter)s and [`Data`](crate::Data) of one or more runs.
///
/// Each process writes `NAME.PID.eelprof` into the directory `$EELRS_PROFILE`, or else where it started. The file is
/// complete however the process ends.
pub struct Results {
    source: PathBuf,
    areas: Vec<Area>,
    processes: Vec<Process>,
    program: Program,
}

/// What one process left in a piece of [`Data`](crate::Data).
#[derive(Clone, Debug)]
pub struct Contents {
    process: u32,
    bytes: Vec<u8>,
    word: usize,
    big_endian: bool,
}

impl Results {
    /// Reads a profile, or all in a directory. The rewritten program has to be where it ran, or beside them.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let Runs { areas, processes, program } = tool::load(path.as_ref()).map_err(Error::new)?;
        Ok(Self { source: path.as_ref().into(), areas, processes, program })
    }

    /// Where the original has the code that the rewritten file ran at `address`, which has to be less
    /// [`loaded_address(0)`](crate::Snippet::loaded_address). `None` for code of other files.
    ///
    /// For the call that a [caller](crate::Snippet::caller) has made, ask for the byte before its address.
    pub fn original_address(&self, address: u64) -> Option<u64> {
        self.program.original_address(address)
    }

    /// The counters of this name by their keys, summed over threads and processes.
    pub fn counters(&self, name: &str) -> Result<BTreeMap<u64, u64>> {
        let total = |index: u32| {
            let counts = self.processes.iter().filter_map(|process| process.counters.get(&index.into()));
            counts.fold(0u64, |total, &count| total.saturating_add(count))
        };
        let found = self.areas.iter().find_map(|area| match area {
            Area::Counters(own, keys) if own == name => {
                Some(keys.iter().map(|&(key, index)| (key, total(index))).collect())
            }
            _ => None,
        });
        found.ok_or_else(|| {
            Error::at(
                self.source.display(),
                format_args!("the program has no counters called `{name}`; use a name given to `Tool::counter`"),
            )
        })
    }

    /// The data of this name, as each process left them, by process id.
    pub fn data(&self, name: &str) -> Result<Vec<Contents>> {
        let found = self.areas.iter().find_map(|area| match *area {
            Area::Data(ref own, first, size) if own == name => Some((u64::from(first), size as usize)),
            _ => None,
        });
        let lacking = || {
            Error::at(
                self.source.display(),
                format_args!("the program has no data called `{name}`; use a name given to `Tool::data`"),
            )
        };
        let (first, size) = found.ok_or_else(lacking)?;
        let contents = |&Process { id, word, big_endian, ref counters }: &Process| {
            let numbers = (first..).map(|index| counters.get(&index).copied().unwrap_or(0));
            let bytes = numbers.flat_map(if big_endian { u64::to_be_bytes } else { u64::to_le_bytes });
            Contents { process: id, bytes: bytes.take(size).collect(), word: word.into(), big_endian }
        };
        Ok(self.processes.iter().map(contents).collect())
    }
}

impl std::fmt::Debug for Results {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Results").field(&self.source).finish()
    }
}

impl Contents {
    /// The id of the process.
    pub fn process(&self) -> u32 {
        self.process
    }

    /// The bytes, in the target's byte order.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The bytes as [words](crate::Executable::word_size) of the target.
    pub fn words(&self) -> Vec<u64> {
        self.integers(self.word)
    }

    /// The bytes as 64-bit integers, whatever the size of a word.
    pub fn u64s(&self) -> Vec<u64> {
        self.integers(8)
    }

    fn integers(&self, size: usize) -> Vec<u64> {
        let append = |number: u64, &byte: &u8| number << 8 | u64::from(byte);
        let read =
            |bytes: &[u8]| if self.big_endian { bytes.iter().fold(0, append) } else { bytes.iter().rfold(0, append) };
        self.bytes.chunks_exact(size).map(read).collect()
    }
}
