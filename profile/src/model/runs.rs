//! Which runs a sum is made of, so that none is counted twice.
//!
//! A *run* is what one process counted in one rewritten file, from the start of a profile to its end. Merged profiles
//! store `Run` as it is, so a change to it needs a new version of [their format](crate::load::merged).

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::PathBuf;

use eelrs_runtime::format::{self, Entry, Form, Header};
use serde::{Deserialize, Serialize};

use super::{Object, Profile, add, sum};

/// Tells a run from all others of its rewritten file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum RunId {
    /// As the [`Header`] has them.
    Process { pid: u32, birth: u32, nonce: u64 },
    /// All of a merged profile of version 1, which does not list its runs.
    Unlisted { hash: u64, processes: u64 },
    /// What a process's run has counted between two totals, as [`Stage::Live`] has them.
    Window { pid: u32, birth: u32, nonce: u64, from: u64, to: u64 },
}

/// How far a run had come when its counts were taken. Later stages are greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Stage {
    /// Its counters added up to this. They only rise, so the later of two snapshots has more.
    Live { total: u64 },
    /// It had ended. Profiles of version 1 have the checksum zero.
    Finished { checksum: u32 },
}

/// A run, at some stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Run {
    pub id: RunId,
    pub stage: Stage,
}

impl Run {
    /// As far as the header tells, which for a live profile is not its total.
    pub fn announced_by(header: &Header) -> Self {
        let id = RunId::Process { pid: header.pid, birth: header.birth, nonce: header.nonce };
        let is_live = header.form == Form::Live as u8;
        Self {
            id,
            stage: if is_live { Stage::Live { total: 0 } } else { Stage::Finished { checksum: header.checksum } },
        }
    }

    pub fn of(file: &format::Profile<'_>) -> Self {
        let mut run = Self::announced_by(file.header());
        if let Stage::Live { total } = &mut run.stage {
            for entry in file.entries().flatten() {
                match entry {
                    Entry::Static { count, .. }
                    | Entry::Path { count, .. }
                    | Entry::Step { count, .. }
                    | Entry::Context { count, .. }
                    | Entry::PathInContext { count, .. }
                    | Entry::Outside { count, .. }
                    | Entry::Trace { start: count, .. } => add(total, count),
                    Entry::Word(1..) => add(total, 1),
                    _ => {}
                }
            }
        }
        run
    }

    pub fn is_live(self) -> bool {
        matches!(self.stage, Stage::Live { .. })
    }

    /// The window on it from the total `from` on.
    pub fn after(self, from: u64) -> Self {
        let Some((RunId::Process { pid, birth, nonce }, span)) = self.span() else { return self };
        Self { id: RunId::Window { pid, birth, nonce, from, to: span.end }, stage: Stage::Finished { checksum: 0 } }
    }

    /// The process's run that it is, or is a window on, and the totals between which it lies.
    pub fn span(self) -> Option<(RunId, Range<u64>)> {
        match (self.id, self.stage) {
            (RunId::Process { .. }, Stage::Live { total }) => Some((self.id, 0..total)),
            (RunId::Process { .. }, Stage::Finished { .. }) => Some((self.id, 0..u64::MAX)),
            (RunId::Window { pid, birth, nonce, from, to }, _) => {
                Some((RunId::Process { pid, birth, nonce }, from..to))
            }
            (RunId::Unlisted { .. }, _) => None,
        }
    }

    /// The id and the birth of its process.
    pub fn process(self) -> Option<(u32, u32)> {
        match self.id {
            RunId::Process { pid, birth, .. } | RunId::Window { pid, birth, .. } => Some((pid, birth)),
            RunId::Unlisted { .. } => None,
        }
    }

    /// When it began, by the clock of its machine.
    pub fn began(self) -> Option<u64> {
        match self.id {
            RunId::Process { pid, nonce, .. } | RunId::Window { pid, nonce, .. } => Some(Header::time_of(nonce, pid)),
            RunId::Unlisted { .. } => None,
        }
    }
}

/// The runs of one object.
#[derive(Debug, Default)]
pub(crate) struct Runs {
    /// Those that its counts are the sum of.
    pub summed: Vec<Run>,
    /// For a merged profile, the others.
    pub apart: Vec<Part>,
}

impl Runs {
    pub fn all(&self) -> impl Iterator<Item = Run> {
        self.summed.iter().chain(self.apart.iter().flat_map(|part| &part.runs)).copied()
    }
}

/// All finished runs within one program, or one live run, which a later stage can then replace.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Part {
    pub is_live: bool,
    /// Empty if it is unknown.
    pub program: PathBuf,
    pub runs: Vec<Run>,
    /// Their sum, as a compact profile.
    pub profile: Vec<u8>,
}

/// What one object has run within one program.
#[derive(Debug)]
pub(crate) struct ProgramShare {
    /// Empty if it is unknown.
    pub program: PathBuf,
    pub runs: Vec<Run>,
    pub executed: Option<u64>,
    pub calls: u64,
}

/// Profiles that were passed over, because the file that wrote them has been built again.
#[derive(Debug)]
pub struct EarlierBuild {
    /// The rewritten file.
    pub binary: PathBuf,
    /// In order of their names.
    pub profiles: Vec<PathBuf>,
    /// Whether the present build has profiles too. If not, the file's counts are missing altogether.
    pub is_superseded: bool,
}

impl Profile {
    /// How many processes were summed, however many profiles each wrote.
    pub fn processes(&self) -> u64 {
        count_processes(&self.objects)
    }
}

impl Object {
    /// Its path, and what tells it from other builds with that path.
    pub(crate) fn build_name(&self) -> String {
        format!("{}@{}", self.path.display(), build_tag(self.map.identity))
    }
}

/// The start of an identity, as users see it.
pub(crate) fn build_tag(identity: [u8; 16]) -> String {
    identity[..4].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// What shows of the processes that had one id.
#[derive(Default)]
struct Holders {
    births: BTreeSet<u32>,
    /// Of the profiles that have no birth, those of programs, and the most that any one library has.
    of_programs: u64,
    of_one_library: u64,
}

/// Where births are unknown, each profile of a program is taken for a process, which also wrote those of libraries.
pub(crate) fn count_processes(objects: &[Object]) -> u64 {
    let mut by_pid = BTreeMap::<Option<u32>, Holders>::new();
    for object in objects {
        let mut without_birth = BTreeMap::<Option<u32>, u64>::new();
        if object.runs.all().next().is_none() {
            // Pixie's files tell no more than their number.
            without_birth.insert(None, object.processes);
        }
        for run in object.runs.all() {
            match run.id {
                RunId::Process { pid, birth: 0, .. } | RunId::Window { pid, birth: 0, .. } => {
                    add(without_birth.entry(Some(pid)).or_default(), 1)
                }
                RunId::Process { pid, birth, .. } | RunId::Window { pid, birth, .. } => {
                    _ = by_pid.entry(Some(pid)).or_default().births.insert(birth)
                }
                RunId::Unlisted { processes, .. } => add(without_birth.entry(None).or_default(), processes),
            }
        }
        for (pid, profiles) in without_birth {
            let holders = by_pid.entry(pid).or_default();
            if object.is_executable {
                add(&mut holders.of_programs, profiles);
            } else {
                holders.of_one_library = holders.of_one_library.max(profiles);
            }
        }
    }
    sum(by_pid.values().map(|it| (it.births.len() as u64).max(it.of_programs).max(it.of_one_library)))
}
