//! What the commands promise their users, on the host.

mod bench;
mod browsing;
mod building;
mod comparing;
mod comparing_builds;
mod counting_once;
mod coverage;
mod export_readers;
mod exports;
mod gating;
mod growth;
mod guiding;
mod integration;
mod lines;
mod outputs;
mod pixie;
mod profiles;
mod real_exports;
mod rebuilding;
mod recipes;
mod refusals;
mod reports;
mod rewriting;
mod routine_names;
mod running;
mod sampling;
mod source_files;
mod source_frames;
mod sources;

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::program::{PIE, Program};
use crate::support::target::Target;
use crate::support::{Finish, Outcome, Scratch, command, report, rewrite};

/// What tests/programs/correlated.c prints.
const CORRELATED_OUTPUT: &str = "4500\n";

/// A built program, in a directory of its own.
struct Fixture {
    scratch: Scratch,
    original: PathBuf,
}

impl Fixture {
    /// `main` calls `pick` 1000 times, which calls `left` and `right` 500 times each.
    fn correlated() -> Self {
        let scratch = Scratch::new("command-line");
        let original = Program::named("correlated").build(Target::host(), &PIE, &scratch).expect("gcc is needed").path;
        Self { scratch, original }
    }

    /// Compiles C, as the file `program.c`.
    fn from_source(source: &str, flags: &[&str]) -> Self {
        let scratch = Scratch::new("command-line");
        let (file, original) = (scratch.join("program.c"), scratch.join("original"));
        fs::write(&file, source).unwrap();
        Target::host().compiler("gcc").args(flags).arg(file).arg("-o").arg(&original).succeed();
        Self { scratch, original }
    }

    /// Where the rewritten program goes.
    fn output(&self) -> PathBuf {
        self.scratch.join("rewritten")
    }

    fn profiles(&self) -> PathBuf {
        self.scratch.join("profiles")
    }

    fn rewrite(&self, options: &[&str]) -> PathBuf {
        rewrite(&self.original, &self.output()).args(options).succeed();
        self.output()
    }

    /// Runs the rewritten program, and returns what it printed.
    fn run(&self) -> String {
        command(self.output()).env("EELRS_PROFILE", self.profiles()).succeed()
    }

    /// Rewrites and runs the program, and returns the directory of its profile.
    fn profile(&self, options: &[&str]) -> PathBuf {
        self.rewrite(options);
        self.run();
        self.profiles()
    }
}

/// The counts of a function's paths, sorted.
fn path_counts(profiles: &Path, function: &str) -> Vec<u64> {
    counts_in(&report::view(profiles, "paths"), function)
}

fn counts_in(paths_view: &Value, function: &str) -> Vec<u64> {
    let paths = paths_view["paths"].as_array().unwrap().iter().filter(|path| path["function"] == function);
    let mut counts: Vec<_> = paths.map(|path| path["count"].as_u64().unwrap()).collect();
    counts.sort();
    counts
}

/// A failure is one line on standard error, which holds one of `causes` in any case, and status 1.
#[track_caller]
fn assert_fails(outcome: &Outcome, causes: &[&str]) {
    let one_line = outcome.status == 1 && outcome.stdout.is_empty() && outcome.stderr.lines().count() == 1;
    assert!(one_line, "not a failure in one line: {outcome:?}");
    let message = outcome.stderr.to_lowercase();
    assert!(causes.iter().any(|cause| message.contains(cause)), "{message:?} names none of {causes:?}");
}
