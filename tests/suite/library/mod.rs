//! The public API, and the examples that use it. The programs that they edit are in tests/library.

mod analyses;
mod calls;
mod edits;
mod examples;
mod misuse;
mod values;

use std::path::{Path, PathBuf};

use eelrs::{Executable, Results, Tool};

use crate::support::target::Target;
use crate::support::{Finish, Outcome, Scratch, repository};

/// What tests/library/subject.c prints.
const OUTPUT: &str = "30 654321 2.5 1320 11\n";

/// A directory in which files of one target are built, edited and run.
struct Workshop {
    target: &'static Target,
    scratch: Scratch,
}

impl Workshop {
    fn all() -> impl Iterator<Item = Self> {
        Target::under_test().into_iter().map(Self::new)
    }

    fn new(target: &'static Target) -> Self {
        eprintln!("on {}", target.name);
        Self { target, scratch: Scratch::new("library") }
    }

    /// Compiles a file of the repository.
    fn compile(&self, source: &str, flags: &[&str]) -> PathBuf {
        let output = self.scratch.join(Path::new(source).file_stem().unwrap().to_str().unwrap());
        let mut compiler = self.target.compiler(&self.target.tool("gcc"));
        compiler.arg("-O2").args(flags).arg(repository().join(source)).arg("-o").arg(&output).succeed();
        output
    }

    fn object(&self, source: &str) -> PathBuf {
        self.compile(source, &["-c", "-fPIC", "-ffreestanding", "-fno-stack-protector"])
    }

    fn subject(&self, flags: &[&str]) -> Executable {
        Executable::open(self.compile("tests/library/subject.c", flags)).unwrap()
    }

    fn output(&self) -> PathBuf {
        self.scratch.join("edited")
    }

    fn profiles(&self) -> PathBuf {
        self.scratch.join("profiles")
    }

    fn run_output(&self) -> Outcome {
        let _ = std::fs::remove_dir_all(self.profiles());
        self.target.run(&self.output(), &self.profiles(), &self.scratch)
    }

    /// Writes and runs the edited program, and returns what it printed.
    #[track_caller]
    fn run(&self, tool: &Tool<'_>) -> String {
        tool.write(self.output()).unwrap();
        let outcome = self.run_output();
        assert_eq!(outcome.status, 0, "{outcome:?}");
        outcome.stderr + &outcome.stdout
    }

    fn results(&self) -> Results {
        Results::read(self.profiles()).unwrap()
    }
}
