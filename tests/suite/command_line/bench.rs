//! A directory in which a test builds and profiles programs with shell commands.

use serde_json::Value;

use crate::support::{Finish, Outcome, Scratch, shell};

pub(super) struct Bench(pub Scratch);

impl Bench {
    /// With these files, each a path and its text.
    pub fn with(files: &[(&str, &str)]) -> Self {
        Self(Scratch::with_files("sources", files))
    }

    pub fn outcome(&self, script: &str) -> Outcome {
        shell(self.0.path(), script).outcome()
    }

    /// Returns the output of a script that must succeed, and must not warn.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        let outcome = self.outcome(script);
        assert!(outcome.status == 0 && !outcome.stderr.contains("eelrs: warning"), "{script}: {outcome:?}");
        outcome.stdout
    }

    #[track_caller]
    pub fn json(&self, script: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{script} --json"))).unwrap()
    }

    /// Runs `build`, which makes the program `a`. Rewrites that as `a.new`, and leaves its profile in `prof`.
    #[track_caller]
    pub fn profile(&self, build: &str) {
        self.profile_with("", build);
    }

    /// The same with options for `eelrs rewrite`.
    #[track_caller]
    pub fn profile_with(&self, options: &str, build: &str) {
        self.run(&format!("rm -rf prof; {build}; eelrs rewrite -q a -o a.new {options}; EELRS_PROFILE=prof ./a.new"));
    }

    /// The rows of the functions view of `prof`.
    #[track_caller]
    pub fn functions(&self, options: &str) -> Vec<Value> {
        self.json(&format!("eelrs report prof --view functions {options}"))["functions"].as_array().unwrap().clone()
    }

    /// The counts that lcov's export of `prof` has for the lines with this number, in any file.
    #[track_caller]
    pub fn line_counts(&self, line: u32, options: &str) -> Vec<u64> {
        let (export, key) = (self.run(&format!("eelrs export prof --format lcov {options}")), format!("DA:{line},"));
        export.lines().filter_map(|row| row.strip_prefix(&key)?.parse().ok()).collect()
    }
}
