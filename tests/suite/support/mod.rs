//! Building programs, running them, and reading what the command prints.

pub mod program;
pub mod report;
pub mod target;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::{env, io};

use tempfile::TempDir;

/// The root of the checkout.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// Whether `tool` is installed. If it is not, says once that `purpose` is skipped, or fails where skips are forbidden.
pub fn installed(tool: &str, purpose: &str) -> bool {
    static ANNOUNCED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let search_path = env::var_os("PATH").unwrap_or_default();
    if env::split_paths(&search_path).any(|directory| directory.join(tool).is_file()) {
        return true;
    }
    assert!(!switched_on("EELRS_TEST_NO_SKIPS"), "{tool} is not installed, and is needed for {purpose}");
    let message = format!("SKIPPED {purpose}: {tool} is not installed (scripts/test installs it)");
    if ANNOUNCED.lock().unwrap().insert(message.clone()) {
        announce(&message);
    }
    false
}

/// Says that something is not tested here and why, or fails where skips are forbidden.
pub fn skip(what_and_why: &str) {
    assert!(!switched_on("EELRS_TEST_NO_SKIPS"), "cannot run {what_and_why}");
    announce(&format!("SKIPPED {what_and_why}"));
}

/// Unlike `eprintln!`, shows also for a test that passes.
fn announce(message: &str) {
    io::stderr().write_all(format!("{message}\n").as_bytes()).unwrap();
}

/// Whether an environment variable is set, and not to 0.
pub fn switched_on(variable: &str) -> bool {
    env::var_os(variable).is_some_and(|value| !value.is_empty() && value != "0")
}

/// The rows of a table that the comma list in `variable` names, or else those that are enabled.
pub fn chosen<'a, Row>(
    variable: &str,
    table: &'a [Row],
    name_and_enabled: impl Fn(&Row) -> (&str, bool),
) -> Vec<&'a Row> {
    let Ok(names) = env::var(variable) else {
        return table.iter().filter(|row| name_and_enabled(row).1).collect();
    };
    let find = |name| table.iter().find(|row| name_and_enabled(row).0 == name);
    names.split(',').map(|name| find(name).unwrap_or_else(|| panic!("{variable}: unknown name {name}"))).collect()
}

/// Names what a test was doing, if it fails meanwhile. What went well stays out of the log.
pub struct Step(pub String);

impl Drop for Step {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("  in {}", self.0);
        }
    }
}

/// A directory for the files of one case. `EELRS_TEST_KEEP` keeps it.
pub struct Scratch(TempDir);

impl Scratch {
    /// With these files, each a path and its text.
    pub fn with_files(name: &str, files: &[(&str, &str)]) -> Self {
        let scratch = Self::new(name);
        for (file, text) in files {
            let path = scratch.join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        scratch
    }

    pub fn new(label: &str) -> Self {
        let mut scratch = Self::unkept(label);
        if switched_on("EELRS_TEST_KEEP") {
            scratch.0.disable_cleanup(true);
            announce(&format!("keeping {}", scratch.path().display()));
        }
        scratch
    }

    /// For cases that are too many to keep.
    pub fn unkept(label: &str) -> Self {
        Self(TempDir::with_prefix(format!("eelrs-{label}-")).unwrap())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.path().join(name)
    }
}

/// All that a user sees of a process.
#[derive(Debug, PartialEq, Eq)]
pub struct Outcome {
    /// The exit status, or minus the number of the fatal signal.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

/// Ways to run a command to its end.
pub trait Finish {
    fn outcome(&mut self) -> Outcome;
    /// Insists on status 0, and returns the standard output.
    fn succeed(&mut self) -> String;
}

impl Finish for Command {
    fn outcome(&mut self) -> Outcome {
        let output = self.output().unwrap_or_else(|error| panic!("cannot run {self:?}: {error}"));
        Outcome {
            status: output.status.code().or(output.status.signal().map(|signal| -signal)).unwrap(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }

    fn succeed(&mut self) -> String {
        let Outcome { status, stdout, stderr } = self.outcome();
        assert!(status == 0, "{self:?} exited with {status}:\n{stderr}");
        stdout
    }
}

/// A command that neither the user's language nor the user's profile directory affects.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env("LC_ALL", "C").env_remove("EELRS_PROFILE").stdin(Stdio::null());
    command
}

/// The command under test.
pub fn eelrs(subcommand: &str) -> Command {
    let mut command = command(env!("CARGO_BIN_EXE_eelrs"));
    command.arg(subcommand);
    command
}

/// Runs a script in `directory`, with the command under test on the search path. Any command that fails ends it.
pub fn shell(directory: &Path, script: &str) -> Command {
    let own = Path::new(env!("CARGO_BIN_EXE_eelrs")).parent().unwrap();
    let others = env::var_os("PATH").unwrap_or_default();
    let search_path = env::join_paths([own.into(), own.join("examples")].into_iter().chain(env::split_paths(&others)));
    let mut shell = command("bash");
    shell.args(["-eo", "pipefail", "-c", script]).current_dir(directory).env("PATH", search_path.unwrap());
    shell.env_remove("MAKEFLAGS").env_remove("CARGO_TARGET_DIR");
    shell
}

/// `eelrs rewrite INPUT -o OUTPUT --verify`
pub fn rewrite(input: &Path, output: &Path) -> Command {
    let mut command = eelrs("rewrite");
    command.arg(input).arg("-o").arg(output).arg("--verify");
    command
}

/// A copy of a 64-bit program, as `sstrip` would leave it.
pub fn without_section_headers(program: &Path, scratch: &Scratch) -> PathBuf {
    let (mut bytes, copy) = (std::fs::read(program).unwrap(), scratch.join("bare"));
    // `e_shoff`, and `e_shnum` with `e_shstrndx`
    [40..48, 60..64].into_iter().for_each(|field| bytes[field].fill(0));
    std::fs::copy(program, &copy).and_then(|_| std::fs::write(&copy, bytes)).unwrap();
    copy
}

/// The entries of a directory, sorted.
pub fn files_in(directory: &Path) -> Vec<PathBuf> {
    let entries = directory.read_dir().unwrap_or_else(|error| panic!("{}: {error}", directory.display()));
    let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

/// Reads a hexadecimal number, with or without `0x`.
pub fn hex(text: &str) -> u64 {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).unwrap_or_else(|_| panic!("{text:?} is not hexadecimal"))
}
