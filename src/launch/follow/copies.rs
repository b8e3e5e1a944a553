//! The rewritten copies that one command needs: from the cache, or else from child processes that make them side by side.
//!
//! Those are processes so that one `waitpid` hears of them and of all that is traced, and so that their memory goes back.

use std::collections::{HashMap, HashSet, VecDeque};
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use anyhow::Result;
use eelrs_arch::SystemCall;
use eelrs_profile::load::map_file;
use eelrs_rewriter::Executable;
use eelrs_rewriter::analysis::Callee;

use super::Plan;
use crate::launch::cache::{self, Cache, Entry, Key, Lease};
use crate::launch::process;

/// How files are rewritten.
pub trait Rewriter {
    /// All that the result depends on, besides the input.
    fn recipe(&self) -> String;
    /// Writes a copy of `input` to `output`, or returns why that file can have none. An error is no fault of the file.
    fn rewrite(&self, input: &Path, output: &Path) -> Result<Option<String>>;
    /// Hears which files are being rewritten, and how many more wait for that.
    fn progress(&self, names: &[&Path], waiting: usize);
}

/// What a file is to the process that has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Use {
    Program,
    Library,
    Loader,
}

/// An original, and what has become of it.
pub struct Item {
    /// What reports call it.
    pub name: PathBuf,
    /// Where its copy is, if the entry says that it has one.
    pub copy: PathBuf,
    /// `None` until that is known.
    pub entry: Option<Entry>,
    key: Key,
    /// Some process has asked for it, and it was not only expected to.
    pub is_used: bool,
}

/// Tells one state of a file from all others, without reading it.
type Version = ([u64; 3], [i64; 2], Use);

pub struct Copies<'a> {
    rewriter: &'a dyn Rewriter,
    cache: &'a Cache,
    lease: &'a Lease,
    /// Gets a link to each copy, since readers of live profiles look beside those.
    profiles: &'a Path,
    pub items: Vec<Item>,
    versions: HashMap<Version, usize>,
    /// The item for each key.
    keys: HashMap<Key, usize>,
    queue: VecDeque<(usize, File, Use)>,
    /// The item of each child that is at work.
    jobs: HashMap<libc::pid_t, usize>,
    /// The items that were not in the cache.
    pub misses: HashSet<usize>,
}

/// A path to what `file` is, whatever becomes of its name.
pub fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

impl<'a> Copies<'a> {
    pub fn new(&Plan { rewriter, cache, lease, profiles, .. }: &Plan<'a>) -> Self {
        let (items, versions, keys, queue, jobs, misses) = Default::default();
        Self { rewriter, cache, lease, profiles, items, versions, keys, queue, jobs, misses }
    }

    /// The item of `file`. If it has no entry yet, ask again once a job has [ended](Self::end_job).
    pub fn ask(&mut self, file: &File, name: &Path, usage: Use) -> io::Result<&mut Item> {
        let status = file.metadata()?;
        let version = ([status.dev(), status.ino(), status.len()], [status.ctime(), status.ctime_nsec()], usage);
        let index = match self.versions.get(&version) {
            Some(&index) => index,
            None => self.add(file, name, usage)?,
        };
        self.versions.insert(version, index);
        Ok(&mut self.items[index])
    }

    fn add(&mut self, file: &File, name: &Path, usage: Use) -> io::Result<usize> {
        let recipe = if usage == Use::Loader { String::new() } else { self.rewriter.recipe() };
        let key = Key::new(&map_file(&path_of(file))?, &recipe)?;
        let index = self.items.len();
        let first = *self.keys.entry(key.clone()).or_insert(index);
        if first != index {
            return Ok(first);
        }
        // The copy has the original's name, for whoever reads `/proc/self/maps`.
        let directory = self.lease.path().join(index.to_string());
        let copy = directory.join(name.file_name().unwrap_or("file".as_ref()));
        let _ = std::os::unix::fs::symlink(&copy, self.profiles.join(copy.file_name().unwrap_or_default()));
        self.items.push(Item { name: name.into(), copy, entry: None, key, is_used: false });
        let item = &mut self.items[index];
        if let Err(error) = fs::create_dir(directory) {
            item.entry = Some(Entry::Refused(format!("there is no room for its copy: {error}")));
        } else {
            item.entry = self.cache.fetch(&item.key, &item.copy);
            if item.entry.is_none() {
                self.queue.push_back((index, file.try_clone()?, usage));
                self.misses.extend((usage != Use::Loader).then_some(index));
                self.start_jobs();
            }
        }
        Ok(index)
    }

    fn start_jobs(&mut self) {
        // Each uses all cores, but not all of the time.
        let most = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(4));
        while self.jobs.len() < most
            && let Some((index, file, usage)) = self.queue.pop_front()
        {
            // SAFETY: the tracer has one thread.
            match unsafe { process::fork(|| self.work(&self.items[index], &path_of(&file), usage)) } {
                Ok(child) => _ = self.jobs.insert(child, index),
                Err(error) => self.items[index].entry = Some(Entry::Refused(format!("its rewriting failed: {error}"))),
            }
        }
        let mut names: Vec<_> = self.jobs.values().map(|&index| self.items[index].name.as_path()).collect();
        names.sort();
        self.rewriter.progress(&names, self.queue.len());
    }

    /// In a child, makes the entry of `item`, and leaves it beside the copy.
    fn work(&self, item: &Item, input: &Path, usage: Use) -> u8 {
        let _ = rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL));
        let made = match usage {
            Use::Loader => system_calls_in(input),
            _ => self.rewriter.rewrite(input, &item.copy).and_then(|refusal| match refusal {
                Some(reason) => Ok(Entry::Refused(reason)),
                None => Ok(cache::entry_of_copy(&item.copy)?),
            }),
        };
        // Without room in the cache, it is only made again the next time.
        let made = made.inspect(|entry| _ = self.cache.store(&item.key, entry, &item.copy));
        let entry =
            made.unwrap_or_else(|error| Entry::Refused(format!("its rewriting failed: {}", error.root_cause())));
        let written = serde_json::to_vec(&entry).map(|bytes| fs::write(result_of(item), bytes));
        u8::from(!matches!(written, Ok(Ok(()))))
    }

    /// Takes the result of `child`, if it is one that was at work.
    pub fn end_job(&mut self, child: libc::pid_t, status: i32) -> bool {
        let Some(index) = self.jobs.remove(&child) else { return false };
        let item = &mut self.items[index];
        let entry = fs::read(result_of(item)).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let failure = || Entry::Refused(format!("its rewriting ended with {}", ExitStatus::from_raw(status)));
        item.entry = Some(entry.unwrap_or_else(failure));
        self.start_jobs();
        true
    }

    /// Ends the work that nobody waits for any more.
    pub fn cancel_jobs(&mut self) {
        self.queue.clear();
        for (child, _) in self.jobs.drain() {
            // SAFETY: the calls take no pointers, and the child has not been waited for.
            unsafe {
                libc::kill(child, libc::SIGKILL);
                libc::waitpid(child, std::ptr::null_mut(), 0);
            }
        }
        self.rewriter.progress(&[], 0);
    }
}

fn result_of(item: &Item) -> PathBuf {
    item.copy.parent().expect("it has a directory").with_extension("json")
}

fn system_calls_in(loader: &Path) -> Result<Entry> {
    let bytes = map_file(loader)?;
    let executable = Executable::parse(&bytes)?;
    let (mut opens, mut others) = (Vec::new(), Vec::new());
    for routine in executable.routines() {
        for (block, callee) in routine.calls() {
            let address = routine.graph().last(block).address.0;
            match callee {
                Callee::System(Some(SystemCall::Open)) => opens.push(address),
                Callee::System(Some(SystemCall::Other)) => others.push(address),
                _ => {}
            }
        }
    }
    Ok(Entry::Loader { opens, others })
}
