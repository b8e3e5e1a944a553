//! Programs for tests, built and run with whatever toolchains are installed.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use eelrs_arch::NewAddr;

use super::{Image, NewSection, Role};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Target {
    /// The prefix of its GNU tools.
    pub triple: &'static str,
    pub flags: &'static [&'static str],
    pub emulator: &'static str,
}

pub(crate) const X86_64: Target = Target { triple: "x86_64-linux-gnu", flags: &[], emulator: "qemu-x86_64" };
pub(crate) const CROSS_TARGETS: [Target; 5] = [
    Target { triple: "mips-linux-gnu", flags: &[], emulator: "qemu-mips" },
    Target { triple: "mipsel-linux-gnu", flags: &[], emulator: "qemu-mipsel" },
    Target { triple: "mips64el-linux-gnuabi64", flags: &[], emulator: "qemu-mips64el" },
    Target { triple: "sparc64-linux-gnu", flags: &[], emulator: "qemu-sparc64" },
    Target { triple: "sparc64-linux-gnu", flags: &["-m32"], emulator: "qemu-sparc32plus" },
];

/// Whether all of `tools` can be run. Says what is skipped if not.
pub(crate) fn installed(tools: &[&str]) -> bool {
    let missing = tools.iter().find(|tool| Command::new(tool).arg("--version").output().is_err());
    missing.inspect(|tool| eprintln!("skipped in part: {tool} is not installed")).is_none()
}

/// Runs a tool that must succeed without a warning.
pub(crate) fn quietly(command: &mut Command) -> Output {
    let output = command.output().unwrap();
    let complaints = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && complaints.is_empty(), "{command:?}: {complaints}");
    output
}

/// Compiles the file `name` with these contents.
pub(crate) fn compile(compiler: &str, name: &str, source: &str, flags: &[&str]) -> Vec<u8> {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join(name), source).unwrap();
    quietly(Command::new(compiler).current_dir(&directory).args(["-O2", "-w", name, "-o", "out"]).args(flags));
    fs::read(directory.path().join("out")).unwrap()
}

impl Target {
    pub fn tool(&self, name: &str) -> String {
        format!("{}-{name}", self.triple)
    }

    /// `None` if the target's programs cannot be built and run here.
    pub fn build(&self, name: &str, source: &str, flags: &[&str]) -> Option<Vec<u8>> {
        let compiler = self.tool(if name.ends_with(".cc") { "g++" } else { "gcc" });
        (installed(&[&compiler]) && (self.is_native() || installed(&[self.emulator])))
            .then(|| compile(&compiler, name, source, &[self.flags, flags].concat()))
    }

    pub fn is_native(&self) -> bool {
        self.triple == X86_64.triple
    }

    /// The exit status of `program`, which must be the same with and without an emulator where both work.
    pub fn run(&self, program: &Path) -> Option<i32> {
        let emulated = installed(&[self.emulator]).then(|| {
            let mut command = Command::new(self.emulator);
            if !self.is_native() {
                let root = Path::new("/usr").join(self.triple);
                command.arg("-L").arg(&root);
                if self.flags == ["-m32"] && is_dynamic(program) {
                    // The 32-bit loader is not where programs name it.
                    let libraries = root.join("lib32");
                    command.arg(libraries.join("ld-linux.so.2")).arg("--library-path").arg(libraries);
                } else {
                    command.arg("-E").arg(format!("LD_LIBRARY_PATH={0}/lib:{0}/lib64", root.display()));
                }
            }
            command.arg(program).current_dir(program.parent().unwrap()).status().unwrap().code()
        });
        let native = self.is_native().then(|| Command::new(program).status().unwrap().code());
        assert!(emulated.zip(native).is_none_or(|(emulated, native)| emulated == native), "{emulated:?}, {native:?}");
        native.or(emulated).flatten()
    }
}

fn is_dynamic(program: &Path) -> bool {
    Image::parse_any(&fs::read(program).unwrap()).unwrap().has_interpreter
}

/// Saves a program. Another process writes it, because a descriptor that is open while a parallel test forks would
/// make the file too busy to execute.
pub(crate) fn save(path: &Path, bytes: &[u8]) {
    let draft = path.with_extension("draft");
    fs::write(&draft, bytes).unwrap();
    quietly(Command::new("install").arg(draft).arg(path));
}

pub(crate) fn section(name: &'static str, role: Role, address: NewAddr, bytes: Vec<u8>) -> NewSection {
    NewSection::new(name, role, address, bytes)
}

/// Calls `check` with copies of `original` that have a few bytes changed, the same ones in every run.
pub(crate) fn for_each_mutant(original: &[u8], places: &[usize], count: usize, mut check: impl FnMut(&[u8])) {
    let mut state = 0x9e37_79b9_7f4a_7c15_u64;
    let mut random = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) as usize
    };
    for _ in 0..count {
        let mut bytes = original.to_vec();
        for _ in 0..=random() % 3 {
            let (place, value) = (places[random() % places.len()], [0, 0xff, 0x7f, random() as u8][random() % 4]);
            for byte in bytes[place..].iter_mut().take([1, 1, 1, 8][random() % 4]) {
                *byte = value;
            }
        }
        check(&bytes);
    }
}
