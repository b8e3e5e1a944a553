//! The libraries that a program is linked with, and how to make its copy load others in their place.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, bail};
use eelrs_profile::load::map_file;
use eelrs_rewriter::elf::Image;
use regex::Regex;

use super::emulator::{Emulator, SEARCH_PATH};

/// A library as the loader finds it.
#[derive(Clone, Debug, PartialEq)]
pub struct Library {
    /// What it is asked for by, which for a library without a soname can be a path.
    pub name: PathBuf,
    pub path: PathBuf,
}

impl Library {
    /// A pattern with a slash is for the path, and any other for the file's name.
    pub fn matches(&self, pattern: &Regex) -> bool {
        let text = if pattern.as_str().contains('/') { self.path.as_os_str() } else { self.file_name() };
        pattern.is_match(&text.to_string_lossy())
    }

    pub fn file_name(&self) -> &OsStr {
        self.name.file_name().unwrap_or_default()
    }

    /// The loader's path may lead through `$ORIGIN/..`. Its last part stays, though it is mostly a link by the soname.
    pub fn lasting_path(&self) -> PathBuf {
        let directory = self.path.parent().and_then(|directory| fs::canonicalize(directory).ok());
        directory.zip(self.path.file_name()).map_or(self.path.clone(), |(directory, name)| directory.join(name))
    }
}

/// A program's dynamic loader.
pub struct Loader {
    path: PathBuf,
    emulator: Option<Emulator>,
}

impl Loader {
    /// `None` for a static program.
    pub fn of(program: &Path, emulator: Option<&Emulator>) -> Result<Option<Self>> {
        let bytes = map_file(program)?;
        Ok(Image::parse(&bytes)?
            .interpreter()
            .map(|path| Self { path: OsStr::from_bytes(path).into(), emulator: emulator.cloned() }))
    }

    /// Asks what `program` would load, which runs none of its code. The loader itself is left out.
    pub fn list(&self, program: &Path, search_path: Option<&OsStr>) -> Result<Vec<Library>> {
        let spare = self.emulator.as_ref().map(|_| tempfile::tempdir()).transpose()?;
        let root = self.emulator.as_ref().zip(spare.as_ref()).map(|(it, spare)| it.root(&spare.path().join("root")));
        let root = root.transpose()?.flatten();
        let locate = |path: &Path| {
            let below = root.as_ref().zip(path.strip_prefix("/").ok()).map(|(root, path)| root.join(path));
            below.filter(|path| path.exists()).unwrap_or(path.into())
        };
        let loader = locate(&self.path);
        let mut command = Command::new(&loader);
        command.envs(search_path.map(|path| (SEARCH_PATH, path)));
        if let Some(emulator) = &self.emulator {
            command = emulator.command(root.as_deref(), search_path)?;
            command.arg(&loader);
        }
        command.arg("--list").arg(fs::canonicalize(program)?).stdin(Stdio::null());
        let output = command.output().with_context(|| format!("cannot run {}", self.path.display()))?;
        if !output.status.success() {
            let advice =
                if self.emulator.is_some() { "name its libraries' root with --sysroot" } else { "check with `ldd`" };
            bail!(
                "{}; {advice}, or do without --with-libs",
                String::from_utf8_lossy(&output.stderr).lines().next().unwrap_or("the loader refuses it")
            );
        }
        let mut libraries = Vec::new();
        for Library { name, path } in String::from_utf8_lossy(&output.stdout).lines().filter_map(parse_line) {
            let mut library = Library { name, path: locate(&path) };
            if library.path != path {
                library.path = library.lasting_path();
            }
            if fs::canonicalize(&library.path).ok() != fs::canonicalize(&loader).ok() {
                libraries.push(library);
            }
        }
        Ok(libraries)
    }
}

/// Reads `NAME => PATH (ADDRESS)` or `PATH (ADDRESS)`. The kernel's own library has no path.
fn parse_line(line: &str) -> Option<Library> {
    let (names, _) = line.trim_start().rsplit_once(" (0x")?;
    let (name, path) = names.split_once(" => ").unwrap_or((names, names));
    path.contains('/').then(|| Library { name: name.into(), path: path.into() })
}

/// The user's search path, between `first` and `last`.
pub fn search_path<'a>(first: &Path, last: impl Iterator<Item = &'a Path>) -> Result<OsString> {
    let given = env::var_os(SEARCH_PATH).filter(|path| !path.is_empty());
    let mut directories = vec![first.to_owned()];
    directories.extend(given.iter().flat_map(env::split_paths));
    for directory in last {
        if !directories.iter().any(|other| other == directory) {
            directories.push(directory.to_owned());
        }
    }
    env::join_paths(directories).context("a directory of libraries has a colon in its name; rename it, or set TMPDIR")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_lines_with_a_path_name_a_library() {
        let library = |name: &str, path: &str| Some(Library { name: name.into(), path: path.into() });
        assert_eq!(parse_line("\tlibz.so.1 => /a b/libz.so.1 (0x7f00)"), library("libz.so.1", "/a b/libz.so.1"));
        assert_eq!(parse_line("\t./own.so (0x7f00)"), library("./own.so", "./own.so"));
        assert_eq!(parse_line("\tlinux-vdso.so.1 (0x7f00)"), None);
    }
}
