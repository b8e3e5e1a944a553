//! All that a command runs, and windows on running processes. The programs are in tests/following.

mod cache;
mod processes;
mod unseen;
mod windows;

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::Value;

use crate::support::{Finish, Outcome, Scratch, report, repository, shell};

/// `follow ARGS...` saves a profile in `saved`. Counting the C library is left to the tests that say `--with-libs .`.
const PRELUDE: &str = r#"
follow() { rm -rf saved; eelrs run -q --follow --with-libs libpart --save saved --no-report "$@"; }
build() { local name=$1; shift; cc -w -O2 -pthread -I"$ROOT/include" "$ROOT/tests/following/$name.c" "$@"; }
build_loads() {
    mkdir lib; build part -shared -fPIC -o lib/libpart.so; cp lib/libpart.so libpart2.so; cp lib/libpart.so libpart3.so
    build loads -o loads -Llib -lpart -Wl,--disable-new-dtags,-rpath,'$ORIGIN/lib'
}
"#;

/// A directory in which scripts run, with a cache of its own.
struct Place(Scratch);

impl Place {
    fn new() -> Self {
        Self(Scratch::new("following"))
    }

    fn outcome(&self, script: &str) -> Outcome {
        let mut shell = shell(self.0.path(), &format!("{PRELUDE}{script}"));
        shell.env("ROOT", repository()).env("XDG_CACHE_HOME", self.0.join("cache")).outcome()
    }

    /// Insists on status 0, and returns the standard output.
    #[track_caller]
    fn run(&self, script: &str) -> String {
        let outcome = self.outcome(script);
        assert!(outcome.status == 0, "{script}\n{outcome:#?}");
        outcome.stdout
    }

    #[track_caller]
    fn view(&self, profile: &str, view: &str) -> Value {
        self.run(&format!("eelrs report {profile} --view {view} --json")).parse().unwrap()
    }

    /// Those of `function` in all objects.
    #[track_caller]
    fn calls(&self, profile: &str, function: &str) -> u64 {
        let rows = report::rows(&self.view(profile, "functions"), "functions", "function", function);
        rows.iter().map(|row| row["calls"].as_u64().unwrap()).sum()
    }

    /// The file names in the `table` of a view.
    #[track_caller]
    fn names(&self, profile: &str, view: &str, table: &str) -> BTreeSet<String> {
        self.view(profile, view)[table].as_array().unwrap().iter().map(name_in).collect()
    }
}

fn name_in(row: &Value) -> String {
    Path::new(row["path"].as_str().unwrap()).file_name().unwrap().to_str().unwrap().to_owned()
}

fn set<const N: usize>(names: [&str; N]) -> BTreeSet<String> {
    names.map(str::to_owned).into()
}
