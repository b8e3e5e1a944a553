//! Debuggers, symbolisers, tracers and fuzzers work on a rewritten program as on its original. The programs are in
//! tests/tools.

mod debuggers;
mod fuzzing;
mod symbolisers;

use crate::support::{Finish, Scratch, installed, repository, shell};

/// A directory with a copy of the programs.
struct Bench(Scratch);

impl Bench {
    /// `None` if one of the `tools` is missing.
    fn with(tools: &[&str]) -> Option<Self> {
        let bench = tools
            .iter()
            .all(|tool| installed(tool, "the tests of other tools"))
            .then(|| Self(Scratch::new("tools")))?;
        bench.run(&format!("cp '{}'/tests/tools/* .", repository().display()));
        Some(bench)
    }

    #[track_caller]
    fn run(&self, script: &str) -> String {
        shell(self.0.path(), script).env("EELRS_PROFILE", self.0.join("profiles")).succeed()
    }
}
