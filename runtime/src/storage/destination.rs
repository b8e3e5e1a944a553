//! What the profiles of one file are called, and what their headers say.

use core::ffi::CStr;

use super::environment::Environment;
use super::text::{PATH_MAX, Text};
use super::{Workshop, birth};
use crate::config;
use crate::format::{Form, HIDDEN, Header};
use crate::interface::Config;
use crate::system::{self, Errno, File, Result};

/// Leaves room for the rest of a name within the usual limit of 255 bytes.
const MAX_PROGRAM_NAME: usize = 200;

/// Taken names are tried in order up to here. A library that is loaded again and again would try ever more of them.
const ORDERLY_SERIALS: u32 = 16;

/// All zeros is one to which nothing may be written.
pub struct Destination {
    identity: [u8; 16],
    /// Those of the header that tell what the paths are.
    flags: u32,
    /// The length of `DIRECTORY/NAME.` in `path`; zero while nothing may be written.
    stem: usize,
    pid: u32,
    birth: u32,
    /// The `N` of the last name that was tried in this process.
    serial: u32,
    /// When the current profile began.
    began: u64,
    nonce: u64,
    /// The nonce in the file at `path`, if that only points to the live one; or else zero.
    pointer: u64,
    has_warned: bool,
    /// The current profile.
    path: Text<PATH_MAX>,
    /// A compact profile that is not yet in its place.
    draft: Text<{ PATH_MAX + 64 }>,
    binary_paths: [Text<PATH_MAX>; 2],
    scratch: Text<{ PATH_MAX + 256 }>,
}

impl Destination {
    pub fn is_known(&self) -> bool {
        self.stem != 0
    }

    pub fn nonce(&self) -> u64 {
        self.nonce
    }

    /// Settles the paths of the file that this code is in, before the program changes its directory.
    #[inline(never)]
    pub fn choose(&mut self, environment: &Environment, workshop: &Workshop) {
        if workshop.directory.bytes().is_empty() {
            return;
        }
        let [first, second] = &mut self.binary_paths;
        let name = match environment.library {
            // The loader has no name for a library that is run as a program.
            Some(path) if !path.is_empty() => {
                first.set_absolute(path, system::current_directory);
                second.read_with(|buffer| system::read_link(c"/proc/self/exe", buffer));
                self.flags = Header::OF_LIBRARY;
                path
            }
            None if config::own().has(Config::LIBRARY) => b"library",
            _ => {
                first.read_with(|buffer| system::read_link(c"/proc/self/exe", buffer));
                second.set_absolute(environment.invoked, system::current_directory);
                let is_loaded_by_kernel = environment.has_interpreter || config::own().has(Config::STATIC);
                if is_loaded_by_kernel && !first.bytes().is_empty() { first.bytes() } else { environment.invoked }
            }
        };
        let name = name.rsplit(|&byte| byte == b'/').next().filter(|name| !name.is_empty()).unwrap_or(b"program");
        self.path.clear().push(workshop.directory.bytes());
        self.stem = self.path.push(&name[..name.len().min(MAX_PROGRAM_NAME)]).push(b".").bytes().len();
        self.identity = config::own().identity;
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
        (self.pointer, self.has_warned) = (0, false);
        self.renew_nonce();
    }

    pub fn renew_nonce(&mut self) {
        // Readers take equal nonces for one run, and a coarse clock may not have moved since the last profile.
        self.began = system::timestamp().max(self.began + 1);
        // Not from `AT_RANDOM`, which is also the secret of the stack protector.
        self.nonce = Header::nonce_of(self.began, self.pid);
    }

    /// Tries `make` on the names of this process until one is free, and makes that the current one.
    fn at_free_name<T>(&mut self, mut make: impl FnMut(&CStr) -> Result<T>) -> Result<T> {
        let first = self.serial;
        loop {
            match make(self.name()?) {
                Err(Errno::EXISTS) if first == 0 && self.serial == ORDERLY_SERIALS => {
                    self.serial += 1 + self.nonce as u32 / 4
                }
                Err(Errno::EXISTS) if self.serial < u32::MAX => self.serial += 1,
                result => return result,
            }
        }
    }

    #[inline(never)]
    fn name(&mut self) -> Result<&CStr> {
        self.path.truncate(self.stem).push_number(self.pid);
        if self.serial != 0 {
            self.path.push(b".").push_number(self.serial);
        }
        self.path.push(b".eelprof").as_path()
    }

    /// Makes the live file, which starts with a header and then zeros up to `size`.
    ///
    /// In the program's own directory that is a pointer, since truncating a mapped file would kill the program.
    #[inline(never)]
    pub fn create(&mut self, workshop: &mut Workshop, size: usize) -> Result<File> {
        if !workshop.is_current {
            let length = self.start_of_file(&mut workshop.buffer, Form::Live, size);
            return self.publish(workshop, length);
        }
        self.pointer = self.nonce;
        let length = self.start_of_file(&mut workshop.buffer, Form::Live, size);
        let hidden = (self.hidden_directory(workshop).and_then(|path| system::make_directory(path, 0o700)))
            .and_then(|()| File::create(self.live_path(workshop)?))
            .and_then(|file| file.write(0, &workshop.buffer[..length]).map(|()| file));
        let length = self.start_of_file(&mut workshop.buffer, Form::Pointer, self.header(Form::Pointer).body());
        let created = hidden.and_then(|file| self.publish(workshop, length).map(|_| file));
        created.inspect_err(|_| self.remove_hidden(workshop))
    }

    /// Fills the first `size` bytes of `buffer`, and returns that.
    fn start_of_file(&self, buffer: &mut [u8], form: Form, size: usize) -> usize {
        let header = Header { size: size as u64, ..self.header(form) };
        let [first, second] = self.binary_paths();
        let bytes = header.to_bytes().into_iter().chain(first.iter().chain(second).copied());
        for (place, byte) in buffer[..size].iter_mut().zip(bytes.chain(core::iter::repeat(0))) {
            *place = byte;
        }
        size
    }

    /// Makes a file of the first `length` bytes of the buffer under the first free name. Where it can, it names the file
    /// last, so that a kill leaves no empty one.
    #[inline(never)]
    fn publish(&mut self, workshop: &mut Workshop, length: usize) -> Result<File> {
        let mut unnamed = File::create_unnamed(workshop.directory.as_path()?);
        if matches!(unnamed, Err(Errno::NOT_FOUND)) && core::mem::take(&mut workshop.is_requested) {
            self.make_directories(workshop.directory.bytes())?;
            unnamed = File::create_unnamed(workshop.directory.as_path()?);
        }
        let contents = &workshop.buffer[..length];
        if let Ok(file) = unnamed {
            let mut through_proc = Text::<40>::new();
            let source = through_proc.push(b"/proc/thread-self/fd/").push_number(file.descriptor()).as_path()?;
            if file.write(0, contents).and_then(|()| self.at_free_name(|name| system::link(source, name))).is_ok() {
                return Ok(file);
            }
        }
        let file = self.at_free_name(File::create)?;
        file.write(0, contents).map(|()| file).inspect_err(|_| self.remove_name())
    }

    /// Makes each directory in `path`, and reports on the last that had its parent.
    fn make_directories(&mut self, path: &[u8]) -> Result<()> {
        let mut outcome = Ok(());
        for (end, _) in path.iter().enumerate().skip(1).filter(|(_, byte)| **byte == b'/') {
            match system::make_directory(self.scratch.clear().push(&path[..end]).as_path()?, 0o777) {
                Ok(()) | Err(Errno::EXISTS) => outcome = Ok(()),
                Err(Errno::NOT_FOUND) => {}
                error => outcome = error,
            }
        }
        outcome
    }

    #[inline(never)]
    fn hidden_directory(&mut self, workshop: &Workshop) -> Result<&CStr> {
        let path = self.scratch.clear().push(workshop.directory.bytes()).push(const { HIDDEN[0].as_bytes() });
        path.push_number(self.pid).push(b"-").push_number(self.pointer as u32).as_path()
    }

    fn live_path(&mut self, workshop: &Workshop) -> Result<&CStr> {
        if self.pointer == 0 {
            return self.path.as_path();
        }
        self.hidden_directory(workshop)?;
        self.scratch.push(b"/").push(const { HIDDEN[1].as_bytes() }).as_path()
    }

    /// Opens the live file, unless another has taken its name.
    #[inline(never)]
    pub fn reopen(&mut self, workshop: &Workshop) -> Result<File> {
        let file = File::open(self.live_path(workshop)?)?;
        if nonce_in(&file)? == self.nonce { Ok(file) } else { Err(Errno::NOT_FOUND) }
    }

    /// Whether the current name is still that of the live file or of its pointer. The program may have emptied that.
    pub fn has_name(&mut self) -> Result<bool> {
        match self.path.as_path().and_then(File::open).and_then(|file| nonce_in(&file)) {
            Ok(nonce) if self.pointer != 0 => Ok(nonce == self.pointer || nonce == 0),
            Ok(nonce) => Ok(nonce == self.nonce),
            Err(Errno::NOT_FOUND) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Removes the live file that [`Self::create`] has just made.
    pub fn remove(&mut self, workshop: &Workshop) {
        self.remove_name();
        self.remove_hidden(workshop);
    }

    fn remove_name(&mut self) {
        if let Ok(path) = self.path.as_path() {
            system::remove(path);
        }
    }

    /// Removes the live file, if it is behind a pointer.
    #[inline(never)]
    pub fn remove_hidden(&mut self, workshop: &Workshop) {
        if self.pointer != 0 {
            let _ = self.live_path(workshop).map(system::remove);
            let _ = self.hidden_directory(workshop).map(system::remove_directory);
            self.pointer = 0;
        }
    }

    /// Makes an empty file for a compact profile.
    #[inline(never)]
    pub fn create_draft(&mut self) -> Result<File> {
        let stem = &self.path.bytes()[..self.stem];
        self.draft.clear().push(stem).push_number(self.pid).push(b".").push_number(self.nonce as u32).push(b".tmp");
        File::create(self.draft.as_path()?)
    }

    pub fn remove_draft(&mut self) {
        let _ = self.draft.as_path().map(system::remove);
    }

    /// Puts the draft in the place of the live file.
    pub fn replace(&mut self) -> Result<()> {
        system::rename(self.draft.as_path()?, self.path.as_path()?)
    }

    /// The same, but the live file goes on under the next free name.
    #[inline(never)]
    pub fn replace_and_go_on(&mut self) -> Result<()> {
        let mut old = Text::<PATH_MAX>::new();
        let (old, serial) = (old.push(self.path.bytes()).as_path()?, self.serial);
        let moved = self.at_free_name(|name| system::link(old, name));
        let replaced = moved.and_then(|()| system::rename(self.draft.as_path()?, old));
        if replaced.is_err() {
            if moved.is_ok() {
                self.remove_name();
            }
            self.serial = serial;
            self.name()?;
        }
        replaced
    }

    /// Gives the draft the next free name. The live file keeps its own.
    #[inline(never)]
    pub fn add_beside(&mut self) -> Result<()> {
        let serial = self.serial;
        // An empty file holds the name, so that the rename replaces nobody else's.
        let added = (self.at_free_name(File::create).map(drop))
            .and_then(|()| self.replace().inspect_err(|_| self.remove_name()));
        self.serial = serial;
        self.name()?;
        added
    }

    /// The header of the current profile, without size, checksum or the flags of its counts.
    pub fn header(&self, form: Form) -> Header {
        Header {
            identity: self.identity,
            flags: self.flags,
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
    pub fn warn(&mut self, workshop: &Workshop, error: Errno, consequence: &[u8]) {
        if core::mem::replace(&mut self.has_warned, true) || workshop.is_temporary && error == Errno::NOT_FOUND {
            return;
        }
        let _ = self.name();
        let line = self.scratch.clear().push(b"eelrs: cannot write the profile ").push(self.path.bytes()).push(b": ");
        match error.describe() {
            Some(words) => line.push(words),
            None => line.push(b"error ").push_number(error.0),
        };
        workshop.standard_error.write(line.push(b"; ").push(consequence).push(b"\n").bytes());
    }
}

/// Zero if the file is too short.
fn nonce_in(file: &File) -> Result<u64> {
    let mut nonce = [0; 8];
    file.read(core::mem::offset_of!(Header, nonce), &mut nonce)?;
    Ok(u64::from_ne_bytes(nonce))
}
