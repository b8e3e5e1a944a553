//! The targets of tests/targets.json, and their tools.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use serde::Deserialize;

use super::{Finish, Outcome, Scratch, chosen, command, installed};

static TARGETS: LazyLock<Vec<Target>> =
    LazyLock::new(|| serde_json::from_str(include_str!("../../targets.json")).unwrap());

/// Ends a program that a wrong rewrite has sent into an endless loop.
const WATCHDOG: [&str; 3] = ["timeout", "--signal=KILL", "300"];

#[derive(Debug, Deserialize)]
pub struct Target {
    pub name: String,
    /// The instruction set.
    pub family: String,
    /// Bytes in a pointer.
    pub word: u8,
    pub triple: String,
    pub qemu: String,
    flags: Vec<String>,
    libraries: String,
    /// Replaces the flavors that are tested by default.
    pub flavors: Option<Vec<String>>,
    /// Replaces the number of random programs.
    pub graphs: Option<u32>,
}

impl Target {
    /// All targets, or those of `EELRS_TEST_TARGETS`, whose programs can be built and run here.
    pub fn under_test() -> Vec<&'static Self> {
        let mut targets = chosen("EELRS_TEST_TARGETS", &TARGETS, |target| (&target.name, true));
        targets.retain(|target| {
            let purpose = format!("the target {}", target.name);
            installed(&target.tool("gcc"), &purpose) && (target.is_host() || installed(&target.qemu, &purpose))
        });
        targets
    }

    pub fn exists(name: &str) -> bool {
        TARGETS.iter().any(|target| target.name == name)
    }

    pub fn host() -> &'static Self {
        TARGETS.iter().find(|target| target.is_host()).expect("the tests run on a machine that is one of the targets")
    }

    pub fn is_host(&self) -> bool {
        self.name == env::consts::ARCH
    }

    /// The name of one of GCC's or binutils' commands.
    pub fn tool(&self, name: &str) -> String {
        if self.is_host() { name.to_owned() } else { format!("{}-{name}", self.triple) }
    }

    /// `driver` is the full name of a compiler.
    pub fn compiler(&self, driver: &str) -> Command {
        let mut compiler = command(driver);
        compiler.arg("-w").args(&self.flags);
        compiler
    }

    pub fn strip(&self, binary: &Path) {
        command(self.tool("strip")).arg(binary).succeed();
    }

    /// QEMU, waiting for its options and a program.
    pub fn emulator(&self, scratch: &Scratch) -> Command {
        let mut emulator = watched(scratch);
        emulator.arg(&self.qemu);
        if !self.is_host() {
            let mut root = Path::new("/usr").join(&self.triple);
            // A multilib's loader is not under lib/, where programs ask for it.
            if self.libraries != "lib" {
                let libraries = root.join(&self.libraries);
                root = scratch.join("root");
                if fs::create_dir(&root).is_ok() {
                    symlink(libraries, root.join("lib")).unwrap();
                }
            }
            emulator.arg("-L").arg(root);
        }
        emulator
    }

    /// What runs a program, natively if it can.
    pub fn launcher(&self, scratch: &Scratch) -> Command {
        if self.is_host() { watched(scratch) } else { self.emulator(scratch) }
    }

    /// Runs a program, natively if it can. Any profile goes into `profiles`.
    pub fn run(&self, program: &Path, profiles: &Path, scratch: &Scratch) -> Outcome {
        self.launcher(scratch).arg(program).env("EELRS_PROFILE", profiles).outcome()
    }
}

fn watched(scratch: &Scratch) -> Command {
    let mut watchdog = command(WATCHDOG[0]);
    watchdog.args(&WATCHDOG[1..]).current_dir(scratch.path());
    watchdog
}
