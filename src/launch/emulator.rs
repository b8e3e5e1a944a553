//! Starts a program for another machine under qemu-user.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use eelrs_profile::load::map_file;
use eelrs_rewriter::Executable;
use eelrs_rewriter::elf::Image;

use super::process::find_program;

/// Where distributions put the libraries of cross compilers, in a directory for each target.
const CROSS_ROOTS: &str = "/usr";

/// QEMU, waiting for the path of a copy of `original`. `spare` is a path at which a directory may be made.
pub fn command(
    original: &Path,
    machine: &'static str,
    name: &OsStr,
    sysroot: Option<&Path>,
    spare: &Path,
) -> Result<Command> {
    let bytes = map_file(original)?;
    let image = Image::parse(&bytes)?;
    let mut machine = machine;
    let mut root = sysroot.map(Path::to_owned).or(env::var_os("QEMU_LD_PREFIX").map(PathBuf::from));
    let wanted = image.interpreter().map(|path| Path::new(OsStr::from_bytes(path)));
    if let Some(wanted) = wanted.filter(|&path| root.is_none() && loader_machine(path, &image, machine).is_none()) {
        let found = library_directories().into_iter().find_map(|directory| {
            Some((loader_machine(&directory.join(wanted.file_name()?), &image, machine)?, directory))
        });
        let advice = "install that target's C library, or pass --sysroot";
        let (newer, directory) =
            found.with_context(|| format!("its loader {} is missing; {advice}", wanted.display()))?;
        machine = newer;
        root = Some(root_with(&directory, wanted, spare)?);
    }
    let found =
        ["", "-static"].into_iter().find_map(|suffix| find_program(Path::new(&format!("qemu-{machine}{suffix}"))).ok());
    let mut command =
        Command::new(found.with_context(|| format!("it needs qemu-{machine}; install the package qemu-user"))?);
    if let Some(root) = root {
        command.arg("-L").arg(root);
    }
    command.arg("-0").arg(name);
    Ok(command)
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
