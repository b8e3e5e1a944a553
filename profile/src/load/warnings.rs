//! What a reader should know about a sum of profiles.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use eelrs_runtime::format::Header;

use crate::model::Object;
use crate::model::runs::EarlierBuild;

/// A header flag that only merged profiles have: some counts had no place in the map.
pub(super) const STRAYS: u32 = 1 << 31;
/// The flags by which a process says that it has lost counts.
pub(super) const MISSING: u32 = Header::COUNTS_MISSING | Header::OUT_OF_REACH | Header::THREADS_MIXED;
const FLAGGED: [(u32, &str); 6] = [
    (Header::CONTEXTS_FOLDED, "the context tree was full, so later contexts are under [folded]"),
    (Header::COUNTS_MISSING, "the process ran out of memory or disk space, so some counts are missing"),
    (
        Header::OUT_OF_REACH,
        "the process could no longer open its profile when that had to grow, so some counts are missing",
    ),
    (
        Header::PATHS_FOLDED,
        "there were too many different paths to list them all; blocks and edges still count every one",
    ),
    (
        Header::THREADS_MIXED,
        "threads had one thread pointer, so counts may be missing and contexts wrong; use --shared-counters",
    ),
    (STRAYS, "some counts belong to no path or routine of the binary, and are left out"),
];
pub(super) const TAKEN_FOR_COPY: &str =
    "merged in format 1, which lists no runs; another file has the same counts, so this is taken for a copy";
pub(super) const MAY_HOLD_OTHERS: &str =
    "merged in format 1, which lists no runs; if it holds any of the other profiles, those count twice";

/// How many files a message about earlier builds names.
const NAMED_PROFILES: usize = 3;

/// Messages, each with the files that it is about.
#[derive(Default)]
pub(super) struct Warnings(Vec<(&'static str, BTreeSet<PathBuf>)>);

impl Warnings {
    pub fn add(&mut self, message: &'static str, file: &Path) {
        match self.0.iter_mut().find(|(known, _)| *known == message) {
            Some((_, files)) => _ = files.insert(file.into()),
            None => self.0.push((message, [file.into()].into())),
        }
    }

    /// Adds what the flags of a header mean.
    pub fn add_flags(&mut self, flags: u32, file: &Path) {
        for (flag, message) in FLAGGED {
            if flags & flag != 0 {
                self.add(message, file);
            }
        }
    }

    /// One line for each message, and for each file of which there are several builds.
    pub fn lines(mut self, objects: &[Object], earlier_builds: &[EarlierBuild]) -> Vec<String> {
        self.0.sort();
        let mut lines = Vec::new();
        for (message, files) in self.0 {
            lines.push(format!("{}: {message}", some_of(&Vec::from_iter(files), 1)));
        }
        for EarlierBuild { binary, profiles, is_superseded } in earlier_builds {
            let profiles = some_of(profiles, NAMED_PROFILES);
            let binary = binary.display();
            let rest = if *is_superseded { "" } else { ", and the present one has no profile" };
            lines.push(format!("{profiles}: passed over, as of an earlier build of {binary}{rest}"));
        }
        for builds in objects.chunk_by(|a, b| a.path == b.path).filter(|builds| builds.len() > 1) {
            let latest = builds.iter().max_by_key(|object| object.runs.all().filter_map(|run| run.began()).max());
            let count = builds.len();
            let latest = latest.expect("there are several").build_name();
            lines.push(format!(
                "{count} builds of one file are summed; for the one that ran last, pass --object {latest}"
            ));
        }
        lines
    }
}

/// The first few of `files`, and how many more there are.
pub(super) fn some_of(files: &[PathBuf], most: usize) -> String {
    let named: Vec<_> = files.iter().take(most).map(|file| file.to_string_lossy()).collect();
    match files.len() - named.len() {
        0 => named.join(", "),
        others => format!("{} and {others} more", named.join(", ")),
    }
}
