//! Files of unusual shapes, from the programs of tests/files.

mod headers;
mod payloads;
mod reach;

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::target::Target;
use crate::support::{Finish, Outcome, Scratch, command, eelrs, installed, report, repository, rewrite};

const CLANG: &str = "clang-19";

fn has_lld() -> bool {
    [CLANG, "ld.lld-19"].iter().all(|tool| installed(tool, "files from lld"))
}

/// A directory in which files for one target are built, rewritten and run.
struct Case {
    target: &'static Target,
    scratch: Scratch,
}

impl Case {
    fn new(target: &'static Target) -> Self {
        Self { target, scratch: Scratch::new("files") }
    }

    fn build(&self, compiler: &str, source: &str, flags: &str, name: &str) -> PathBuf {
        eprintln!("{}: {compiler} {source} {flags}", self.target.name);
        let mut compiler = self.target.compiler(&self.target.tool(compiler));
        compiler.current_dir(self.scratch.path()).arg(repository().join("tests/files").join(source));
        compiler.args(["-O2", "-o", name]).args(flags.split_whitespace()).succeed();
        self.scratch.join(name)
    }

    fn rewrite(&self, original: &Path) -> PathBuf {
        let rewritten = self.scratch.join("rewritten");
        rewrite(original, &rewritten).arg("--trap-original").succeed();
        rewritten
    }

    /// Runs a program, which has to succeed. Only its profiles are kept.
    fn run(&self, program: &Path, arguments: &[&str]) -> Outcome {
        _ = fs::remove_dir_all(self.profiles());
        let mut launcher = self.target.launcher(&self.scratch);
        let outcome = launcher.arg(program).args(arguments).env("EELRS_PROFILE", self.profiles()).outcome();
        assert!(outcome.status == 0 && !outcome.stdout.is_empty(), "{}: {outcome:?}", program.display());
        outcome
    }

    fn profiles(&self) -> PathBuf {
        self.scratch.join("profiles")
    }

    /// How often the last run called `function`.
    fn calls(&self, function: &str) -> u64 {
        let rows = report::rows(&report::view(&self.profiles(), "functions"), "functions", "function", function);
        rows.iter().map(|row| row["calls"].as_u64().unwrap()).sum()
    }

    /// The rewritten file has to run as the original did, and to count 12 calls of `touch`.
    fn check(&self, program: &Path, expected: &Outcome) {
        assert_eq!(&self.run(program, &[]), expected);
        assert_eq!(self.calls("touch"), 12);
    }

    /// The same, also after `rewritten` is stripped. Nor is it rewritten a second time.
    fn check_and_strip(&self, program: &Path, rewritten: &Path, expected: &Outcome) {
        self.check(program, expected);
        for (tool, options) in [("readelf", "-aW"), ("strip", "--strip-all")] {
            let outcome = command(self.target.tool(tool)).arg(options).arg(rewritten).outcome();
            assert!(outcome.status == 0 && outcome.stderr.is_empty(), "{tool}: {}", outcome.stderr);
        }
        self.check(program, expected);
        let again = eelrs("rewrite").arg(rewritten).arg("-o").arg(self.scratch.join("again")).outcome();
        assert!(again.stderr.contains("already rewritten"), "{again:?}");
    }

    fn check_program(&self, original: &Path) {
        let rewritten = self.rewrite(original);
        self.check_and_strip(&rewritten, &rewritten, &self.run(original, &[]));
    }

    /// Rewrites the library in place, and runs a program that calls its `run`.
    fn check_library(&self, library: &Path) {
        let program = self.build("gcc", "client.c", &format!("-no-pie {}", library.display()), "client");
        let expected = self.run(&program, &[]);
        fs::rename(self.rewrite(library), library).unwrap();
        self.check_and_strip(&program, library, &expected);
    }
}
