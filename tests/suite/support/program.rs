//! The programs of tests/programs, and the flavors in which they are built.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::target::Target;
use super::{Finish, Scratch, chosen, command, files_in, hex, installed, repository};

/// A way to build a program, and the ways in which that build is rewritten.
pub struct Flavor {
    pub name: &'static str,
    host_only: bool,
    /// The one target that it is for.
    target: Option<&'static str>,
    /// The C and the C++ compiler, where they are not the target's GCC.
    compilers: Option<[&'static str; 2]>,
    flags: &'static str,
    /// A file of tests/ that it is linked with.
    addition: Option<&'static str>,
    strip_before: bool,
    /// Packagers strip after a post-link step.
    pub strip_after: bool,
    /// Lists of options for `eelrs rewrite`.
    pub rewrites: &'static [&'static str],
}

const PLAIN: Flavor = Flavor {
    name: "",
    host_only: false,
    target: None,
    compilers: None,
    flags: "",
    addition: None,
    strip_before: false,
    strip_after: false,
    rewrites: &["", "--trap-original --poison", "--mode context-paths,trace --trace-scheme stream --metric time"],
};

pub const PIE: Flavor = Flavor {
    name: "pie",
    flags: "-O2 -fPIE -pie",
    rewrites: &[
        "",
        "--trap-original --poison",
        "--shared-counters",
        "--mode paths",
        "--mode context",
        "--mode context-paths",
        "--mode paths,trace --trace-scheme stream --trace-buffer 1K",
        "--metric time",
    ],
    ..PLAIN
};

/// The last flavors differ in the code that they give to the rewriter, and one rewrite meets all of that.
const BRIEF: Flavor = Flavor { rewrites: &["--trap-original --poison"], ..PLAIN };

static FLAVORS: [Flavor; 11] = [
    PIE,
    Flavor { name: "debug", flags: "-O0 -g", ..PLAIN },
    Flavor { name: "stripped", flags: "-O3 -fno-pie -no-pie", strip_before: true, ..PLAIN },
    Flavor { name: "small", flags: "-Os -fno-pie -no-pie", strip_after: true, ..PLAIN },
    Flavor { name: "static", flags: "-O2 -static -DLINKED_STATICALLY", strip_after: true, ..BRIEF },
    Flavor { name: "static-pie", host_only: true, flags: "-O2 -static-pie", ..BRIEF },
    Flavor {
        name: "hardened",
        host_only: true,
        flags: "-O2 -fcf-protection=full -fstack-protector-all -fno-plt -Wl,-z,now,-z,pack-relative-relocs",
        ..BRIEF
    },
    Flavor {
        name: "clang",
        host_only: true,
        compilers: Some(["clang-19", "clang++-19"]),
        flags: "-O2 -Dnoipa=noinline,weak",
        ..BRIEF
    },
    Flavor { name: "large", host_only: true, flags: "-O2", addition: Some("ballast.S"), ..BRIEF },
    Flavor {
        name: "guarded",
        target: Some("aarch64"),
        flags: "-O2 -mbranch-protection=standard -nostartfiles -Wl,-z,force-bti",
        addition: Some("guarded_start.S"),
        ..BRIEF
    },
    Flavor {
        name: "outlined",
        target: Some("aarch64"),
        compilers: Some(["clang-19", "clang++-19"]),
        flags: "--target=aarch64-linux-gnu -Oz -Dnoipa=noinline,weak",
        ..BRIEF
    },
];

impl Flavor {
    /// The flavors that `target` lists, by default all, or else those of `EELRS_TEST_FLAVORS` that it has.
    pub fn under_test(target: &Target) -> Vec<&'static Self> {
        for name in target.flavors.iter().flatten() {
            assert!(
                FLAVORS.iter().any(|flavor| flavor.name == name),
                "{} lists the unknown flavor {name}",
                target.name
            );
        }
        let listed =
            |flavor: &Self| target.flavors.as_ref().is_none_or(|names| names.iter().any(|name| name == flavor.name));
        let mut flavors = chosen("EELRS_TEST_FLAVORS", &FLAVORS, |flavor| (flavor.name, listed(flavor)));
        flavors.retain(|flavor| target.is_host() || !flavor.host_only);
        flavors.retain(|flavor| flavor.target.is_none_or(|name| name == target.name));
        flavors
    }
}

/// A source file. tests/README.md lists the directives that it may hold.
pub struct Program {
    pub name: String,
    source: PathBuf,
    text: String,
}

impl Program {
    pub fn all() -> Vec<Self> {
        Self::all_in("tests/programs")
    }

    pub fn all_in(directory: &str) -> Vec<Self> {
        let read = |source: PathBuf| Self {
            name: source.file_stem().unwrap().to_str().unwrap().to_owned(),
            text: fs::read_to_string(&source).unwrap(),
            source,
        };
        files_in(&repository().join(directory)).into_iter().map(read).collect()
    }

    pub fn named(name: &str) -> Self {
        Self::all().into_iter().find(|program| program.name == name).unwrap()
    }

    /// The words after `// KEY:`.
    pub fn directive(&self, key: &str) -> Vec<&str> {
        let prefix = format!("// {key}: ");
        self.text.lines().filter_map(|line| line.strip_prefix(&prefix)).flat_map(str::split_whitespace).collect()
    }

    /// The same with `LOAD` at 1, if the program has the directive `light`.
    pub fn lightened(&self) -> Option<Self> {
        let expected = self.directive("light").join(" ");
        let text = format!("// flags: -DLOAD=1\n// expect: {expected}\n{}", self.text.replace("// expect: ", "// "));
        (!expected.is_empty()).then(|| Self { name: self.name.clone(), source: self.source.clone(), text })
    }

    pub fn suits(&self, target: &Target) -> bool {
        let targets = self.directive("arch");
        for name in &targets {
            assert!(Target::exists(name), "{} is for the unknown target {name}", self.name);
        }
        targets.is_empty() || targets.contains(&target.name.as_str())
    }

    pub fn suits_flavor(&self, flavor: &Flavor) -> bool {
        let flavors = self.directive("flavors");
        flavors.is_empty() || flavors.contains(&flavor.name)
    }

    /// Gives nothing if the compiler is missing.
    pub fn build(&self, target: &'static Target, flavor: &Flavor, scratch: &Scratch) -> Option<Binary> {
        let is_cxx = self.source.extension().is_some_and(|extension| extension == "cc");
        let (language, gcc) = if is_cxx { ("C++", "g++") } else { ("C", "gcc") };
        let driver = flavor.compilers.map_or_else(|| target.tool(gcc), |pair| pair[usize::from(is_cxx)].to_owned());
        if !installed(&driver, &format!("programs in {language}")) {
            return None;
        }
        let flags: Vec<_> = flavor.flags.split_whitespace().chain(self.directive("flags")).collect();
        let (unit, linked) = (scratch.join("unit.o"), scratch.join("original"));
        target.compiler(&driver).arg("-c").arg(&self.source).arg("-o").arg(&unit).args(&flags).succeed();
        let addition = flavor.addition.map(|name| repository().join("tests").join(name));
        target.compiler(&driver).arg(&unit).args(addition).arg("-o").arg(&linked).args(&flags).succeed();
        let mut binary = Binary::new(target, &unit, linked);
        binary.is_static = flavor.flags.contains("-static");
        if flavor.strip_before {
            binary.path = scratch.join("stripped");
            command(target.tool("strip")).arg(&binary.with_symbols).arg("-o").arg(&binary.path).succeed();
        }
        Some(binary)
    }
}

/// A linked program.
pub struct Binary {
    pub target: &'static Target,
    /// What gets rewritten.
    pub path: PathBuf,
    /// The same file before any stripping.
    pub with_symbols: PathBuf,
    /// The symbols that the program's own source defines, as against start-up code and libraries.
    pub own_symbols: BTreeSet<String>,
    pub is_static: bool,
}

impl Binary {
    /// `linked` was made from the object file `unit`.
    pub fn new(target: &'static Target, unit: &Path, linked: PathBuf) -> Self {
        let symbols = command(target.tool("nm")).arg("--defined-only").arg(unit).succeed();
        let own_symbols = symbols.lines().filter_map(|line| line.split(' ').next_back()).map(str::to_owned).collect();
        Self { target, path: linked.clone(), with_symbols: linked, own_symbols, is_static: false }
    }

    pub fn address_of(&self, name: &str) -> u64 {
        let symbols = command(self.target.tool("nm")).arg("--defined-only").arg(&self.with_symbols).succeed();
        let line = symbols.lines().find(|line| line.split(' ').next_back() == Some(name));
        hex(line.unwrap_or_else(|| panic!("there is no symbol {name}")).split(' ').next().unwrap())
    }
}
