//! Decides what becomes of each program that is executed and each library that is opened.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use eelrs_profile::load::{is_rewritten, map_file};
use eelrs_profile::model::{FileKind, Unseen, is_loader};
use regex::Regex;

use super::copies::{Copies, Use, path_of};
use super::program::{self, Layout, Start};
use super::tracee::{Events, Puppet, Tracee};
use super::traps::{Disguise, Traps};
use crate::launch::cache::Entry;
use crate::launch::loader::{Library, Loader};

const OUT_OF_REACH: &str = "its process could not open the copy, as after a change of user or root";

/// What a stopped thread is to do next.
pub enum Verdict {
    /// Wait for a copy, and be asked about again.
    Wait,
    Resume,
    /// Resume, with the copy of a library open.
    Load(Disguise),
    /// Resume, in a new program that has these.
    Begin(Traps),
    /// Go on without us, and with no traps.
    Leave,
}

pub struct Swaps<'a> {
    pub copies: Copies<'a>,
    /// If there are any, only the libraries that match one get a copy.
    pub libraries: &'a [Regex],
    pub profiles: &'a Path,
    /// What runs as it is.
    pub unseen: BTreeSet<Unseen>,
    /// The programs whose children are not followed.
    pub left: BTreeSet<PathBuf>,
}

impl Swaps<'_> {
    /// For `tracee`, which has just executed a program.
    pub fn program(&mut self, tracee: Tracee, events: &mut Events) -> io::Result<Verdict> {
        let link = tracee.entry("exe");
        let (Ok(name), Ok(file)) = (fs::read_link(&link), File::open(&link)) else {
            let name = fs::read_to_string(tracee.entry("comm"))?;
            return Ok(self.let_go(name.trim_end().as_ref(), "it cannot be read"));
        };
        let bytes = map_file(&path_of(&file))?;
        let Some(layout) = Layout::of(&bytes) else {
            return Ok(self.pass(&name, "it is for another kind of machine"));
        };
        let mut start = Start::read(tracee)?;
        if program::gives_rights(&file)? {
            start.repeat(events, &name)?;
            return Ok(self.let_go(&name, "it is a set-ID file, or has capabilities"));
        }

        // A loader that is run by name opens its program as it does a library.
        let is_own_loader = layout.interpreter.is_none() && name.file_name().is_some_and(is_loader);
        let loader = match &layout.interpreter {
            Some(path) if path.file_name().is_some_and(is_loader) => File::open(start.locate(path)).ok(),
            _ => is_own_loader.then(|| file.try_clone()).transpose()?,
        };
        let loader_name = layout.interpreter.as_deref().unwrap_or(&name);
        let calls = loader.map(|it| self.copies.ask(&it, loader_name, Use::Loader).map(|item| item.entry.clone()));
        let calls = calls.transpose()?;
        let mut copy = None;
        if !is_own_loader {
            let misses = self.copies.misses.len();
            let item = self.copies.ask(&file, &name, Use::Program)?;
            item.is_used = true;
            match item.entry.clone() {
                Some(Entry::Copy(_)) => copy = Some(item.copy.clone()),
                Some(Entry::Refused(reason)) if !is_rewritten(&link) => return Ok(self.pass(&name, &reason)),
                Some(_) => {}
                None => {
                    if self.copies.misses.len() > misses && calls.is_some() {
                        self.expect_libraries_of(&name);
                    }
                    return Ok(Verdict::Wait);
                }
            }
        }
        if calls == Some(None) {
            return Ok(Verdict::Wait);
        }

        let bias = match is_own_loader {
            true => start.value(libc::AT_ENTRY).wrapping_sub(layout.entry),
            false => start.value(libc::AT_BASE),
        };
        if !self.swap_program(&mut start, events, &layout, copy.as_deref())? {
            return Ok(self.pass(&name, OUT_OF_REACH));
        }
        let mut traps = Traps::default();
        if let Some(Some(Entry::Loader { opens, others })) = calls {
            traps = Traps::plant(&start.memory, bias, &opens, &others)?;
            traps.inherited = tracee.signal_state()?;
        }
        if program::may_trace(&bytes) {
            self.left.insert(name);
            if traps.is_empty() {
                return Ok(Verdict::Leave);
            }
            traps.add_last_stop(&start.memory, start.value(libc::AT_ENTRY))?;
        }
        Ok(Verdict::Begin(traps))
    }

    /// Returns whether the process can open the `copy`. Without one, its program already counts or loads one that does.
    fn swap_program(
        &self,
        start: &mut Start,
        events: &mut Events,
        layout: &Layout,
        copy: Option<&Path>,
    ) -> io::Result<bool> {
        let mut puppet = start.puppet(events)?;
        if let Some(copy) = copy {
            let Some(descriptor) = puppet.open(&start.memory, copy)? else { return Ok(false) };
            let swapped = start.swap(&mut puppet, layout, copy, descriptor);
            puppet.call(libc::SYS_close, &[descriptor]).and(swapped)?;
        }
        start.direct_profiles(&mut puppet, self.profiles).map(|()| true)
    }

    /// Starts on the libraries that `program` is likely to ask for one after the other.
    fn expect_libraries_of(&mut self, program: &Path) {
        let Ok(Some(loader)) = Loader::of(program, None) else { return };
        for library in loader.list(program, None).unwrap_or_default() {
            if self.wants(&library)
                && let Ok(file) = File::open(&library.path)
            {
                let _ = self.copies.ask(&file, &library.lasting_path(), Use::Library);
            }
        }
    }

    fn wants(&self, library: &Library) -> bool {
        self.libraries.is_empty() || self.libraries.iter().any(|pattern| library.matches(pattern))
    }

    /// For `tracee`, whose loader has just opened the path at `address` as `descriptor`.
    pub fn library(
        &mut self,
        tracee: Tracee,
        events: &mut Events,
        traps: &Traps,
        (address, descriptor): (u64, u64),
    ) -> io::Result<Verdict> {
        // Of a process that must not be dumped we learn nothing. Its runtime mentions the library.
        let Ok(memory) = tracee.memory() else { return Ok(Verdict::Resume) };
        let (path, link) = (memory.path_at(address)?, tracee.entry(&format!("fd/{descriptor}")));
        let is_library = map_file(&link).is_ok_and(|bytes| Layout::of(&bytes).is_some());
        if !is_library || path.file_name().is_some_and(is_loader) {
            return Ok(Verdict::Resume);
        }
        let library = Library { name: path.clone(), path: fs::read_link(tracee.entry("cwd"))?.join(path) };
        if !self.wants(&library) {
            self.note(FileKind::Library, &library.path, "no --with-libs matches");
            return Ok(Verdict::Resume);
        }
        let item = self.copies.ask(&File::open(&link)?, &library.lasting_path(), Use::Library)?;
        item.is_used = true;
        match item.entry.clone() {
            None => return Ok(Verdict::Wait),
            Some(Entry::Copy(_)) => {
                let mut puppet = Puppet::new(tracee, events, traps.gate)?;
                match puppet.open(&memory, &item.copy)? {
                    Some(copy) => {
                        let disguise = Disguise::new(copy, &fs::metadata(&link)?);
                        puppet.call(libc::SYS_close, &[descriptor])?;
                        puppet.registers.set_result(copy);
                        return Ok(Verdict::Load(disguise));
                    }
                    None => self.note(FileKind::Library, &library.path, OUT_OF_REACH),
                }
            }
            Some(Entry::Refused(reason)) if !is_rewritten(&link) => {
                self.note(FileKind::Library, &library.path, &reason)
            }
            Some(_) => {}
        }
        Ok(Verdict::Resume)
    }

    pub fn note(&mut self, kind: FileKind, path: &Path, reason: &str) {
        self.unseen.insert(Unseen { kind, path: path.components().collect(), reason: Some(reason.into()) });
    }

    /// The program runs as it is, with its libraries, but its children are followed.
    fn pass(&mut self, program: &Path, reason: &str) -> Verdict {
        self.note(FileKind::Program, program, reason);
        Verdict::Begin(Traps::default())
    }

    fn let_go(&mut self, program: &Path, reason: &str) -> Verdict {
        self.note(FileKind::Program, program, &format!("{reason}, so it runs as it is, with all that it starts"));
        Verdict::Leave
    }
}
