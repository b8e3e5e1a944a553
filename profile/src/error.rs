//! Why profiles cannot be read or shown. Each message is one line that names the file.

use std::io;
use std::path::PathBuf;

use eelrs_runtime::format;

use crate::map::DecodeError;

/// A reason to give up. Paths in the message may come from a profile: pass it through [`printable`](crate::printable).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// This file or directory cannot be read.
    #[error("{}: {}", .0.display(), .1)]
    Unreadable(PathBuf, io::Error),
    /// This directory holds no profiles.
    #[error("{}: no *.eelprof files here; run the rewritten program with EELRS_PROFILE set to it", .0.display())]
    NoProfiles(PathBuf),
    /// This file is not a sound profile.
    #[error("{}: {}; {}", .0.display(), .1, remedy(.1))]
    BadProfile(PathBuf, format::Error),
    /// This file is not a sound merged profile.
    #[error("{}: {}", .0.display(), .1)]
    BadMerged(PathBuf, MergedFault),
    /// This binary has no usable map.
    #[error("{}: {}; {}", .0.display(), .1, binary_remedy(.1))]
    BadBinary(PathBuf, DecodeError),
    /// None of the places where a profile's binary might be has it.
    #[error("{profiles}: {cause}; pass the rewritten file that wrote it with --binary, or remove such profiles")]
    NoBinary {
        /// The profile, and how many more are like it.
        profiles: String,
        /// What was found instead.
        cause: String,
    },
    /// The first file is a sum of runs, of which some are in the second too.
    #[error("{}: has runs in common with {}, and a sum cannot be taken apart; leave one of the two out, or add the profiles that they were merged from", .0.display(), .1.display())]
    Overlap(PathBuf, PathBuf),
    /// These files have different final counts for one run.
    #[error("{}: is of the same run as {}, but has other counts; leave one of the two out", .0.display(), .1.display())]
    Contradiction(PathBuf, PathBuf),
    /// This file was replaced or removed between two readings.
    #[error("{}: keeps being replaced while it is read; try again, or read a copy", .0.display())]
    Changed(PathBuf),
    /// This binary was asked for, but belongs to none of the profiles.
    #[error("{}: does not match the profiles; pass the rewritten file that wrote them", .0.display())]
    WrongBinary(PathBuf),
    /// This file was given for its debug information, which is of none of the binaries.
    #[error("{}: has neither DWARF nor symbols with the build id of a profiled binary; pass the unstripped original or its debug file", .0.display())]
    WrongDebugInfo(PathBuf),
    /// No object has the name that was asked for.
    #[error("none of the profiles is of `{wanted}`; --object takes one of: {known}")]
    UnknownObject {
        /// The name.
        wanted: String,
        /// The names that exist.
        known: String,
    },
    /// No process is of the program that was asked for.
    #[error("none of the processes is of `{}`; --program takes one of: {known}", wanted.display())]
    UnknownProgram {
        /// The name.
        wanted: PathBuf,
        /// The programs that there are.
        known: String,
    },
    /// This snapshot has none of the runs.
    #[error("{}: is of other processes, so there is nothing to subtract; --since takes an earlier copy or merge of the same profiles", .0.display())]
    OtherRuns(PathBuf),
    /// This snapshot has counted more than the profiles.
    #[error("{}: is later than the profiles that it is to be subtracted from; swap the two", .0.display())]
    LaterSnapshot(PathBuf),
    /// This snapshot is a sum, and only some of its runs are among the profiles.
    #[error("{}: also sums runs that the profiles lack, and a sum cannot be taken apart; add those profiles, or use a copy of the live ones", .0.display())]
    WiderSnapshot(PathBuf),
    /// What is wanted of this binary cannot be subtracted.
    #[error("{}: traces, and the marks of --mode coverage, cannot be subtracted; use counts of paths, edges or contexts", .0.display())]
    NoDifference(PathBuf),
    /// One object is needed, and it could be any of these.
    #[error("the profiles are of several binaries; pick one with --object: {0}")]
    SeveralObjects(String),
    /// The two sides of a comparison are of these binaries, none of which belong together.
    #[error("nothing to compare: A is of {0}, and B of {1}; pick one of each with --object")]
    NothingInCommon(String, String),
    /// The binary was rewritten without the mode that collects what was asked for.
    #[error("{}: {what} are not counted in this mode; rewrite the original with --mode {mode}", binary.display())]
    NotCollected {
        /// The binary.
        binary: PathBuf,
        /// What is missing.
        what: &'static str,
        /// The mode that collects it.
        mode: &'static str,
    },
    /// The binary lacks something that the format cannot do without.
    #[error("{}: has no {what}; {remedy}", binary.display())]
    Lacks {
        /// The binary.
        binary: PathBuf,
        /// What is missing.
        what: &'static str,
        /// What to do about it.
        remedy: &'static str,
    },
    /// No code is from a source file that matches this pattern.
    #[error("--source `{0}` selects no code; `eelrs report --view coverage` lists the source files")]
    NoSource(String),
    /// A metric that was asked for has no values.
    #[error("nothing to weigh by `{0}`: {1}")]
    NoMetric(String, String),
    /// This profile has the counters of a tool.
    #[error("{}: written by a program that another tool rewrote; use that tool to read it", .0.display())]
    OfTool(PathBuf),
    /// These profiles were to be of one binary.
    #[error("{}: has profiles of several binaries; give each a directory of its own", .0.display())]
    Mixed(PathBuf),
    /// This file of pixie's cannot be used.
    #[error("{}: {}", .0.display(), .1)]
    BadPixie(PathBuf, PixieFault),
    /// This file of samples cannot be used.
    #[error("{}: {}", .0.display(), .1)]
    BadSamples(PathBuf, SampleFault),
    /// A gate has nothing sound to go by.
    #[error("--fail-above cannot pass, as {0}")]
    NoVerdict(String),
    /// A view needs more than pixie's files hold.
    #[error("pixie's files have only block counts; use --view summary, functions or blocks")]
    OnlyBlocks,
    /// The result cannot be written.
    #[error(transparent)]
    Output(#[from] io::Error),
}

/// Why a merged profile cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MergedFault {
    /// It is in another format.
    #[error(
        "merged by another version of eelrs (format {found}, where this one reads up to {newest}); use that version"
    )]
    Version {
        /// In the file.
        found: u32,
        /// The last that can be read.
        newest: u32,
    },
    /// It is not as it was written.
    #[error("the merged profile is damaged or cut short; copy it again")]
    Damaged,
    /// A map in it cannot be read.
    #[error("a binary in this merged profile cannot be used: {0}; merge the profiles again")]
    Map(DecodeError),
}

/// Why samples cannot be joined with a profile.
#[derive(Debug, thiserror::Error)]
pub enum SampleFault {
    /// The file is something else.
    #[error("not a perf.data; pass what `perf record` writes")]
    NotPerfData,
    /// It is not as it was written.
    #[error("damaged or cut short; record it again, and let perf end by itself")]
    Damaged,
    /// Its records are compressed.
    #[error("compressed; record it without -z")]
    Compressed,
    /// None of its processes had any of these binaries.
    #[error("no process in it ran {0} or the original; record the same build, and keep it in its place")]
    OtherFiles(String),
    /// This binary does not tell what its new code stands for.
    #[error("{} has no map of its new code; rewrite it again and do not strip it, or sample the original", .0.display())]
    NoOrigins(PathBuf),
}

/// What is wrong with one of pixie's files.
#[derive(Debug, thiserror::Error)]
pub enum PixieFault {
    /// There is no binary, or more than one.
    #[error("pixie's files need the program that they are of; pass it, rewritten or not, with one --binary")]
    NoBinary,
    /// It does not start as it should.
    #[error("not one of pixie's files, or not in the binary's byte order; export them again")]
    Magic,
    /// It is of other code.
    #[error(
        "its hash is {found:#010x}, and that of the binary's text {expected:#010x}; pass the program that it is of"
    )]
    Hash {
        /// In the file.
        found: u32,
        /// Of the text.
        expected: u32,
    },
    /// The offsets make no sense.
    #[error("damaged: its blocks are out of order, or do not end with the text; export them again")]
    Blocks,
    /// There are too many counts, or too few.
    #[error("damaged: it does not have one count for each block; export them again")]
    Counts,
}

/// The result of reading or showing profiles.
pub type Result<T> = std::result::Result<T, Error>;

fn binary_remedy(error: &DecodeError) -> &'static str {
    match error {
        DecodeError::Version(_) => "use the eelrs that rewrote it",
        _ => "pass the output of `eelrs rewrite` that was run",
    }
}

impl Error {
    /// Whether a file is empty or damaged, rather than out of reach or of a later release.
    pub(crate) fn is_damage(&self) -> bool {
        match self {
            Self::BadProfile(_, fault) => !matches!(fault, format::Error::NewerVersion(_)),
            Self::BadMerged(_, fault) => matches!(fault, MergedFault::Damaged),
            _ => false,
        }
    }
}

fn remedy(error: &format::Error) -> &'static str {
    match error {
        format::Error::NotAProfile => "pass the *.eelprof file that a rewritten program writes when it runs",
        format::Error::NewerVersion(_) => "use the eelrs that rewrote the program",
        format::Error::CutShort { .. } | format::Error::WrongChecksum | format::Error::Damaged { .. } => {
            "copy it again, or rerun the program"
        }
    }
}
