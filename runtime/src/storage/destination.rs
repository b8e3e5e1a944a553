//! Where profiles go, what they are called, and what their headers say.

use super::birth;
use super::environment::Environment;
use super::text::{PATH_MAX, Text};
use crate::config;
use crate::format::{Form, Header};
use crate::system::{self, Errno, File, Result};

/// Leaves room for the rest of a name within the usual limit of 255 bytes.
const MAX_PROGRAM_NAME: usize = 200;

/// Taken names are tried in order up to here. A library that is loaded again and again would try ever more of them.
const ORDERLY_SERIALS: u32 = 16;

/// Where all profiles of a process go.
pub struct Directory {
    /// Whether the user asked for it, so that it is made if missing.
    is_requested: bool,
    /// It ends in a slash.
    path: Text<PATH_MAX>,
}

impl Directory {
    pub const fn new() -> Self {
        Self { is_requested: false, path: Text::new() }
    }

    /// Settles the path now, before the program changes its directory or its environment.
    pub fn choose(&mut self, environment: &Environment) {
        self.is_requested = !environment.directory.is_empty();
        make_absolute(&mut self.path, environment.directory, system::current_directory);
        if !self.path.bytes().ends_with(b"/") {
            self.path.push(b"/");
        }
    }
}

pub struct Destination {
    /// The length of `DIRECTORY/NAME.` in `path`; zero while nothing may be written.
    stem: usize,
    /// How much of `path` names a directory that the user asked for, and that has not been tried yet.
    directory_to_make: usize,
    pid: u32,
    birth: u32,
    /// The `N` of the last name that was tried in this process.
    serial: u32,
    /// When the current profile began.
    began: u64,
    nonce: u64,
    has_warned: bool,
    /// The current profile.
    path: Text<PATH_MAX>,
    binary_paths: [Text<PATH_MAX>; 2],
    scratch: Text<{ PATH_MAX + 256 }>,
}

impl Destination {
    pub const fn new() -> Self {
        Self {
            stem: 0,
            directory_to_make: 0,
            pid: 0,
            birth: 0,
            serial: 0,
            began: 0,
            nonce: 0,
            has_warned: false,
            path: Text::new(),
            binary_paths: [Text::new(), Text::new()],
            scratch: Text::new(),
        }
    }

    pub fn is_known(&self) -> bool {
        self.stem != 0
    }

    /// Settles every path now, before the program changes its directory.
    #[inline(never)]
    pub fn choose(&mut self, environment: &Environment, directory: &Directory) {
        let [first, second] = &mut self.binary_paths;
        let name = match environment.library {
            // The loader has no name for a library that is run as a program.
            Some(path) if !path.is_empty() => {
                make_absolute(first, path, system::current_directory);
                path
            }
            None if config::is_library() => b"library",
            _ => {
                first.read_with(|buffer| system::read_link(c"/proc/self/exe", buffer));
                make_absolute(second, environment.invoked, system::current_directory);
                let is_program = !first.bytes().is_empty() && (environment.has_interpreter || config::is_static());
                if is_program { first.bytes() } else { environment.invoked }
            }
        };
        let name = name.rsplit(|&byte| byte == b'/').next().filter(|name| !name.is_empty()).unwrap_or(b"program");
        self.path.push(directory.path.bytes());
        self.directory_to_make = if directory.is_requested { self.path.bytes().len() } else { 0 };
        self.stem = self.path.push(&name[..name.len().min(MAX_PROGRAM_NAME)]).push(b".").bytes().len();
        for path in [first, second] {
            if path.is_too_long() || !path.bytes().starts_with(b"/") {
                path.clear();
            }
        }
    }

    /// Turns to a new profile, of process `pid`.
    pub fn begin(&mut self, pid: u32) {
        if core::mem::replace(&mut self.pid, pid) != pid {
            self.serial = 0;
            self.birth = birth::of_this_process(self.scratch.as_buffer());
        }
        // Readers take equal nonces for one run, and a coarse clock may not have moved since the last profile.
        self.began = system::timestamp().max(self.began + 1);
        // Not from `AT_RANDOM`, which is also the secret of the stack protector.
        self.nonce = Header::nonce_of(self.began, pid);
        self.has_warned = false;
    }

    /// Makes an empty file under the first free name of this process.
    #[inline(never)]
    pub fn create(&mut self) -> Result<File> {
        let mut directory = core::mem::take(&mut self.directory_to_make);
        let first = self.serial;
        loop {
            self.path.truncate(self.stem).push_number(self.pid);
            if self.serial != 0 {
                self.path.push(b".").push_number(self.serial);
            }
            match File::create(self.path.push(b".eelprof").as_path()?) {
                Err(Errno::EXISTS) if first == 0 && self.serial == ORDERLY_SERIALS => {
                    self.serial += 1 + self.nonce as u32 / 4
                }
                Err(Errno::EXISTS) if self.serial < u32::MAX => self.serial += 1,
                Err(Errno::NOT_FOUND) if directory != 0 => self.make_directories(core::mem::take(&mut directory))?,
                result => return result,
            }
        }
    }

    /// Makes each directory in the first `length` bytes of the path, and reports on the last that had its parent.
    fn make_directories(&mut self, length: usize) -> Result<()> {
        let mut outcome = Ok(());
        let path = self.path.bytes();
        for (end, _) in path.iter().enumerate().take(length).skip(1).filter(|(_, byte)| **byte == b'/') {
            match system::make_directory(self.scratch.clear().push(&path[..end]).as_path()?) {
                Ok(()) | Err(Errno::EXISTS) => outcome = Ok(()),
                Err(Errno::NOT_FOUND) => {}
                error => outcome = error,
            }
        }
        outcome
    }

    /// Opens the current profile, unless another file has taken its name.
    #[inline(never)]
    pub fn reopen(&mut self) -> Result<File> {
        let file = File::open(self.path.as_path()?)?;
        let mut nonce = [0; 8];
        file.read(core::mem::offset_of!(Header, nonce), &mut nonce)?;
        if nonce == self.nonce.to_ne_bytes() { Ok(file) } else { Err(Errno::NOT_FOUND) }
    }

    /// Removes the file that [`Self::create`] made.
    pub fn remove(&mut self) {
        if let Ok(path) = self.path.as_path() {
            system::remove(path);
        }
    }

    /// Puts what `write` writes in the place of the current profile, all at once or not at all.
    pub fn replace(&mut self, write: impl FnOnce(&Self, &File) -> Result<()>) -> Result<()> {
        self.scratch.clear().push(self.path.bytes()).push(b".").push_number(self.nonce as u32).push(b".tmp");
        let file = File::create(self.scratch.as_path()?)?;
        let written = write(self, &file);
        drop(file);
        let temporary = self.scratch.as_path()?;
        written
            .and_then(|()| system::rename(temporary, self.path.as_path()?))
            .inspect_err(|_| system::remove(temporary))
    }

    /// The header of the current profile, without size, flags or checksum.
    pub fn header(&self, form: Form) -> Header {
        Header {
            identity: config::identity(),
            nonce: self.nonce,
            pid: self.pid,
            birth: self.birth,
            path_lengths: self.binary_paths().map(|path| path.len() as u16),
            ..Header::new(form)
        }
    }

    /// What follows the header.
    pub fn binary_paths(&self) -> [&[u8]; 2] {
        self.binary_paths.each_ref().map(Text::bytes)
    }

    /// Says on standard error, once per profile, that it cannot be written, why, and what follows from that.
    #[inline(never)]
    pub fn warn(&mut self, error: Errno, consequence: &[u8]) {
        if core::mem::replace(&mut self.has_warned, true) {
            return;
        }
        let line = self.scratch.clear().push(b"eelrs: cannot write the profile ").push(self.path.bytes()).push(b": ");
        match error.describe() {
            Some(words) => line.push(words),
            None => line.push(b"error ").push_number(error.0),
        };
        system::write_standard_error(line.push(b"; ").push(consequence).push(b"\n").bytes());
    }
}

/// Sets `result` to `path` as seen from the directory that `current` reads. It stays relative if that has no path.
fn make_absolute(result: &mut Text<PATH_MAX>, path: &[u8], current: impl FnOnce(&mut [u8]) -> Result<usize>) {
    result.clear();
    if !path.starts_with(b"/") {
        result.read_with(current);
        match result.bytes() {
            b"/" => {}
            [b'/', ..] => _ = result.push(b"/"),
            _ => _ = result.clear().push(b"./"),
        }
    }
    result.push(path.strip_prefix(b"./").filter(|rest| !rest.starts_with(b"/")).unwrap_or(path));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_made_absolute() {
        let mut result = Text::new();
        for [current, path, expected] in [
            ["/srv", "./gzip", "/srv/gzip"],
            ["/srv", "/bin/gzip", "/bin/gzip"],
            ["/", "out", "/out"],
            ["/srv", "", "/srv/"],
            ["(unreachable)/srv", "out", "./out"],
        ] {
            make_absolute(&mut result, path.as_bytes(), |buffer| {
                buffer[..current.len()].copy_from_slice(current.as_bytes());
                Ok(current.len())
            });
            assert_eq!(result.bytes(), expected.as_bytes());
        }
    }
}
