//! `run --follow`: gives every process of a command rewritten copies of its program and its libraries.
//!
//! The processes are traced, but stop only for signals, for new threads and processes, at `exec`, and at the [`traps`] in
//! their loader. Their own system calls cost nothing more.

mod copies;
mod program;
mod swaps;
mod tracee;
mod traps;

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::rc::Rc;

use anyhow::{Context, Result, bail};
pub use copies::Rewriter;
use eelrs_profile::model::{FileKind, Unseen};
use regex::Regex;

use self::copies::Copies;
use self::swaps::{Swaps, Verdict};
use self::tracee::{Event, Events, Tracee, is_gone};
use self::traps::{Disguise, Trap, Traps};
use super::cache::{Cache, Entry, Lease};
use super::process::{self, HeldSignals};

/// What is to be done for a command.
pub struct Plan<'a> {
    pub rewriter: &'a dyn Rewriter,
    /// If there are any, only the libraries that match one are counted.
    pub libraries: &'a [Regex],
    pub cache: &'a Cache,
    pub lease: &'a Lease,
    /// The directory for them.
    pub profiles: &'a Path,
}

/// How a command went.
pub struct Followed {
    pub status: ExitStatus,
    /// The path of each copy that was used, and that of its original.
    pub copies: Vec<(PathBuf, PathBuf)>,
    /// How many of those were not in the cache.
    pub misses: usize,
    pub unseen: BTreeSet<Unseen>,
    /// The programs that trace others, and so were let go once they were loaded.
    pub left: BTreeSet<PathBuf>,
    /// Some processes had not ended with the command.
    pub has_survivors: bool,
}

/// What a stopped thread wants a copy for.
#[derive(Clone, Copy)]
enum Want {
    Program,
    /// The address of its path, and its descriptor.
    Library((u64, u64)),
}

struct Tracer<'a> {
    events: Events,
    swaps: Swaps<'a>,
    /// The traps of each thread that is traced.
    threads: HashMap<Tracee, Rc<Traps>>,
    /// Those that have stopped before their parent has told of them.
    strangers: Vec<(Tracee, Event)>,
    waiting: Vec<(Tracee, Want)>,
    /// Those whose system calls are watched until they have put it on.
    disguises: HashMap<Tracee, Disguise>,
    /// The command has ended, and all others are being let go.
    is_leaving: bool,
}

/// Runs `command` to its end. The calling process must have no other thread.
pub fn run(command: &mut Command, plan: &Plan<'_>, signals: &HeldSignals) -> Result<Followed> {
    if !super::host::IS_SUPPORTED {
        bail!("--follow does not work on this kind of machine; use --with-libs");
    }
    let (root, mut failure) = start(command)?;
    let copies = Copies::new(plan);
    let (unseen, left) = Default::default();
    let mut tracer = Tracer {
        events: Events::default(),
        swaps: Swaps { copies, libraries: plan.libraries, profiles: plan.profiles, unseen, left },
        threads: HashMap::from([(root, Rc::default())]),
        strangers: Vec::new(),
        waiting: Vec::new(),
        disguises: HashMap::new(),
        is_leaving: false,
    };
    let status = signals.pass_to(root.0, || tracer.follow(root));
    tracer.swaps.copies.cancel_jobs();
    let status = status.context("cannot follow the command")?;
    let has_survivors = tracer.threads.keys().any(|tracee| tracee.is_ours());
    tracer.leave().context("cannot let go of the processes that are left")?;

    let mut number = [0; 4];
    if failure.read_exact(&mut number).is_ok() {
        return Err(io::Error::from_raw_os_error(i32::from_ne_bytes(number))).context("cannot run it");
    }
    let Swaps { copies, unseen, left, .. } = tracer.swaps;
    let used = copies.items.iter().enumerate().filter(|(_, it)| it.is_used && matches!(it.entry, Some(Entry::Copy(_))));
    let misses = used.clone().filter(|(index, _)| copies.misses.contains(index)).count();
    let copies = used.map(|(_, item)| (item.copy.clone(), item.name.clone())).collect();
    Ok(Followed { status, copies, misses, unseen, left, has_survivors })
}

/// Whether these are the bytes of an ELF file for another machine.
pub fn is_foreign(bytes: &[u8]) -> bool {
    bytes.starts_with(&object::elf::ELFMAG) && program::Layout::of(bytes).is_none()
}

/// Makes a traced child that executes `command`. If that fails, the pipe gets the number of the error.
fn start(command: &mut Command) -> Result<(Tracee, io::PipeReader)> {
    let ((mut is_traced, mut tell_traced), (failure, mut tell_failure)) = (io::pipe()?, io::pipe()?);
    let execute = || {
        if is_traced.read_exact(&mut [0]).is_ok() {
            let _ = tell_failure.write_all(&command.exec().raw_os_error().unwrap_or(libc::EINVAL).to_ne_bytes());
        }
        1
    };
    // SAFETY: the caller has one thread.
    let root = Tracee(unsafe { process::fork(execute) }?);
    if let Err(error) = root.seize() {
        root.kill();
        return Err(error).context("--follow needs ptrace, which is forbidden here or already in use; try --with-libs");
    }
    tell_traced.write_all(&[0])?;
    Ok((root, failure))
}

impl Tracer<'_> {
    fn follow(&mut self, root: Tracee) -> io::Result<ExitStatus> {
        loop {
            let (tracee, event) = self.events.next()?;
            self.handle(tracee, event)?;
            if let (true, Event::Ended(status)) = (tracee == root, event) {
                return Ok(ExitStatus::from_raw(status));
            }
        }
    }

    /// Lets all go on without us.
    fn leave(&mut self) -> io::Result<()> {
        self.is_leaving = true;
        for (tracee, want) in std::mem::take(&mut self.waiting) {
            self.give_up(tracee, want, "it started as the command ended");
            unless_gone(self.release(tracee, 0))?;
        }
        for &tracee in self.threads.keys() {
            unless_gone(tracee.interrupt())?;
        }
        while self.threads.keys().any(|tracee| tracee.is_ours()) {
            let (tracee, event) = self.events.next()?;
            self.handle(tracee, event)?;
        }
        Ok(())
    }

    fn handle(&mut self, tracee: Tracee, event: Event) -> io::Result<()> {
        if let Event::Ended(status) = event {
            return self.end(tracee, status);
        }
        if !self.threads.contains_key(&tracee) {
            self.strangers.push((tracee, event));
            return Ok(());
        }
        unless_gone(self.stop(tracee, event))
    }

    fn end(&mut self, tracee: Tracee, status: i32) -> io::Result<()> {
        if self.swaps.copies.end_job(tracee.0, status) {
            for (tracee, want) in std::mem::take(&mut self.waiting) {
                unless_gone(self.serve(tracee, want))?;
            }
            return Ok(());
        }
        self.waiting.retain(|waiting| waiting.0 != tracee);
        self.disguises.remove(&tracee);
        self.strangers.retain(|stranger| stranger.0 != tracee);
        // It may have been killed before it could tell of a child.
        if let Some(traps) = self.threads.remove(&tracee).filter(|_| libc::WIFSIGNALED(status)) {
            for (stranger, _) in self.strangers.clone() {
                self.adopt(stranger, &traps)?;
            }
        }
        Ok(())
    }

    fn adopt(&mut self, child: Tracee, traps: &Rc<Traps>) -> io::Result<()> {
        self.threads.entry(child).or_insert_with(|| Rc::clone(traps));
        let held = self.strangers.extract_if(.., |stranger| stranger.0 == child).last();
        held.map_or(Ok(()), |(_, event)| self.handle(child, event))
    }

    fn stop(&mut self, tracee: Tracee, event: Event) -> io::Result<()> {
        let traps = Rc::clone(&self.threads[&tracee]);
        match event {
            Event::Spawned => {
                self.adopt(tracee.other()?, &traps)?;
                self.resume(tracee, 0)
            }
            Event::Executed => {
                // It has taken the id of its leader, and all other threads have gone.
                self.threads.remove(&tracee.other()?);
                self.threads.insert(tracee, Rc::default());
                self.waiting.retain(|waiting| waiting.0 != tracee);
                self.disguises.remove(&tracee);
                if self.is_leaving {
                    return self.release(tracee, 0);
                }
                self.events.run_to_system_call(tracee)?;
                self.serve(tracee, Want::Program)
            }
            Event::Signal(libc::SIGTRAP) => match traps.hit_by(tracee)? {
                Some(Trap::Open(address)) if !self.is_leaving => match traps.open(tracee, &mut self.events, address)? {
                    Some(opened) => self.serve(tracee, Want::Library(opened)),
                    None => self.resume(tracee, 0),
                },
                Some(_) => {
                    traps::step_back(tracee)?;
                    self.release(tracee, 0)
                }
                None => self.resume(tracee, libc::SIGTRAP),
            },
            Event::Signal(signal) => self.resume(tracee, signal),
            Event::SystemCall => {
                // One that cannot be applied is given up.
                if self.disguises.get(&tracee).is_some_and(|disguise| disguise.apply(tracee).unwrap_or(true)) {
                    self.disguises.remove(&tracee);
                }
                self.resume(tracee, 0)
            }
            Event::Paused if self.disguises.contains_key(&tracee) => self.resume(tracee, 0),
            // The signal of a trap is still to come.
            Event::Paused | Event::Suspended if self.is_leaving && traps.hit_by(tracee)?.is_some() => tracee.resume(0),
            Event::Paused | Event::Suspended if self.is_leaving => self.release(tracee, 0),
            Event::Suspended => tracee.listen(),
            Event::Paused | Event::Ended(_) => tracee.resume(0),
        }
    }

    /// Any stop ends a request to interrupt, so while we leave that is made again.
    fn resume(&self, tracee: Tracee, signal: i32) -> io::Result<()> {
        if self.disguises.contains_key(&tracee) {
            return tracee.resume_to_system_call(signal);
        }
        if self.is_leaving {
            tracee.interrupt()?;
        }
        tracee.resume(signal)
    }

    fn serve(&mut self, tracee: Tracee, want: Want) -> io::Result<()> {
        let verdict = match want {
            Want::Program => self.swaps.program(tracee, &mut self.events),
            Want::Library(opened) => self.swaps.library(tracee, &mut self.events, &self.threads[&tracee], opened),
        };
        let verdict = verdict.or_else(|error| {
            // The files of a process go when it is killed. Any other goes on with the original.
            tracee.registers()?;
            self.give_up(tracee, want, &format!("it could not be followed: {error}"));
            io::Result::Ok(Verdict::Resume)
        });
        match verdict? {
            Verdict::Wait => self.waiting.push((tracee, want)),
            Verdict::Resume => self.resume(tracee, 0)?,
            Verdict::Load(disguise) => {
                self.disguises.insert(tracee, disguise);
                self.resume(tracee, 0)?;
            }
            Verdict::Begin(traps) => {
                self.threads.insert(tracee, Rc::new(traps));
                tracee.resume(0)?;
            }
            Verdict::Leave => self.release(tracee, 0)?,
        }
        Ok(())
    }

    /// The runtime mentions a library.
    fn give_up(&mut self, tracee: Tracee, want: Want, reason: &str) {
        if let (Want::Program, Ok(name)) = (want, std::fs::read_link(tracee.entry("exe"))) {
            self.swaps.note(FileKind::Program, &name, reason);
        }
    }

    fn release(&mut self, tracee: Tracee, signal: i32) -> io::Result<()> {
        self.disguises.remove(&tracee);
        if self.threads[&tracee].remove(tracee, &mut self.events)? {
            // The kernel starts an interrupted system call again only on its way out of another interruption.
            self.threads.insert(tracee, Rc::default());
            return self.resume(tracee, signal);
        }
        tracee.detach(signal)?;
        self.threads.remove(&tracee);
        Ok(())
    }
}

fn unless_gone(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if is_gone(&error) { Ok(()) } else { Err(error) })
}
