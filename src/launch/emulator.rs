//! Starts a program for another machine under qemu-user.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail};
use eelrs_profile::load::map_file;
use eelrs_rewriter::Executable;
use eelrs_rewriter::elf::Image;

use super::process::find_program;

pub const SEARCH_PATH: &str = "LD_LIBRARY_PATH";

/// Where distributions put the libraries of cross compilers, in a directory for each target.
const CROSS_ROOTS: &str = "/usr";

/// QEMU for one program.
#[derive(Clone)]
pub struct Emulator {
    path: PathBuf,
    root: Root,
}

/// Where the program's loader and libraries are.
#[derive(Clone)]
enum Root {
    /// Where it asks for them, if it needs any.
    Own,
    Given(PathBuf),
    /// All in one directory. The program asks for the loader by the second path.
    Libraries(PathBuf, PathBuf),
}

impl Emulator {
    /// The one for `program`, which is for `machine`, unless that is ours.
    pub fn find(program: &Path, mut machine: &'static str, sysroot: Option<&Path>) -> Result<Option<Self>> {
        if machine == env::consts::ARCH {
            return Ok(None);
        }
        let bytes = map_file(program)?;
        let image = Image::parse(&bytes)?;
        let given = sysroot.map(Path::to_owned).or(env::var_os("QEMU_LD_PREFIX").map(PathBuf::from));
        let wanted = image.interpreter().map(|path| Path::new(OsStr::from_bytes(path)));
        let missing = wanted.filter(|&path| given.is_none() && loader_machine(path, &image, machine).is_none());
        let mut root = given.map_or(Root::Own, Root::Given);
        if let Some(wanted) = missing {
            let found = library_directories().into_iter().find_map(|directory| {
                Some((loader_machine(&directory.join(wanted.file_name()?), &image, machine)?, directory))
            });
            let advice = "install that target's C library, or pass --sysroot";
            let (newer, directory) =
                found.with_context(|| format!("its loader {} is missing; {advice}", wanted.display()))?;
            (machine, root) = (newer, Root::Libraries(directory, wanted.into()));
        }
        let mut names = ["", "-static"].into_iter().map(|suffix| format!("qemu-{machine}{suffix}"));
        let path = names.find_map(|name| find_program(Path::new(&name)).ok());
        let path = path.with_context(|| format!("it needs qemu-{machine}; install the package qemu-user"))?;
        Ok(Some(Self { path, root }))
    }

    /// The directory in which it looks first for any absolute path. It may make that at `spare`.
    pub fn root(&self, spare: &Path) -> Result<Option<PathBuf>> {
        Ok(match &self.root {
            Root::Own => None,
            Root::Given(root) => Some(root.clone()),
            Root::Libraries(directory, loader) => Some(root_with(directory, loader, spare)?),
        })
    }

    /// QEMU, waiting for more options and a program. The `search_path` is not for its own loader.
    pub fn command(&self, root: Option<&Path>, search_path: Option<&OsStr>) -> Result<Command> {
        let mut command = Command::new(&self.path);
        if let Some(root) = root {
            command.arg("-L").arg(root);
        }
        if let Some(search_path) = search_path {
            if search_path.as_bytes().contains(&b',') {
                bail!("QEMU takes no directory of libraries with a comma in its name; rename it, or set TMPDIR");
            }
            command.arg("-E").arg([OsStr::new(SEARCH_PATH), search_path].join(OsStr::new("=")));
        }
        Ok(command)
    }
}

fn library_directories() -> Vec<PathBuf> {
    let children = |directory: &Path, part: &'static str| {
        let entries = fs::read_dir(directory).into_iter().flatten().flatten();
        entries.filter(move |entry| entry.file_name().to_string_lossy().contains(part)).map(|entry| entry.path())
    };
    let mut all: Vec<_> = children(Path::new(CROSS_ROOTS), "-linux-").flat_map(|root| children(&root, "lib")).collect();
    all.sort();
    all
}

/// The machine of the loader at `path`, if that can load `program`: the same, or a later model with a longer name.
fn loader_machine(path: &Path, program: &Image<'_>, machine: &str) -> Option<&'static str> {
    let bytes = map_file(path).ok()?;
    let image =
        Image::parse(&bytes).ok().filter(|it| (it.word, it.big_endian) == (program.word, program.big_endian))?;
    Some(Executable::parse(image.bytes).ok()?.machine()).filter(|name| name.starts_with(machine))
}

/// A root in which `libraries` are wherever the `loader` and its libraries are looked for.
fn root_with(libraries: &Path, loader: &Path, root: &Path) -> Result<PathBuf> {
    fs::create_dir(root)?;
    let own = libraries.with_file_name("lib");
    let in_loaders_place = loader.parent().and_then(Path::file_name).unwrap_or(OsStr::new("lib"));
    symlink(libraries, root.join(in_loaders_place))?;
    if in_loaders_place != "lib" {
        symlink(if own.is_dir() { &own } else { libraries }, root.join("lib"))?;
    }
    Ok(root.into())
}
