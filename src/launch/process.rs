//! Finds a program, runs it as a shell would, and ends as it did.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, ExitStatus};
use std::sync::atomic::{AtomicI32, Ordering};
use std::{env, fs, io, ptr};

use anyhow::{Result, bail};
use libc::c_int;

/// Where `execvp` looks when `PATH` is not set.
const DEFAULT_PATH: &str = "/bin:/usr/bin";

const PASSED_ON: [c_int; 7] =
    [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGUSR1, libc::SIGUSR2, libc::SIGALRM];

/// A signal that came while there was no process for it, or zero.
static PENDING: AtomicI32 = AtomicI32::new(0);
/// The process that signals are passed on to, or zero.
static CHILD: AtomicI32 = AtomicI32::new(0);

/// The file that a shell would run for `name`.
pub fn find_program(name: &Path) -> Result<PathBuf> {
    let is_executable = |file: &fs::Metadata| file.is_file() && file.permissions().mode() & 0o111 != 0;
    if name.as_os_str().as_encoded_bytes().contains(&b'/') {
        if fs::metadata(name).is_ok_and(|file| file.is_file() && !is_executable(&file)) {
            bail!("{}: not executable; make it so with chmod +x", name.display());
        }
        return Ok(name.into());
    }
    let directories = env::var_os("PATH").unwrap_or_else(|| DEFAULT_PATH.into());
    let mut candidates = env::split_paths(&directories).map(|directory| directory.join(name));
    match candidates.find(|path| fs::metadata(path).is_ok_and(|file| is_executable(&file))) {
        Some(path) => Ok(path),
        None if name.is_file() => bail!("{0}: not found on PATH; for the file here, write ./{0}", name.display()),
        None => bail!("{}: not found on PATH; check the name, or give its path", name.display()),
    }
}

/// While this lives, the signals that would end eelrs go to the program that it [runs](Self::run), or else wait, so that
/// eelrs gets to clean up. One that is still waiting is raised when this is dropped.
pub struct HeldSignals([libc::sigaction; PASSED_ON.len()]);

impl HeldSignals {
    pub fn new() -> Self {
        Self(PASSED_ON.map(catch))
    }

    /// Runs `command` to its end.
    pub fn run(&self, command: &mut Command) -> io::Result<ExitStatus> {
        let mut child = command.spawn()?;
        self.pass_to(child.id() as i32, || child.wait())
    }

    /// Gives the signals to `child` while `wait` runs.
    pub fn pass_to<T>(&self, child: i32, wait: impl FnOnce() -> T) -> T {
        CHILD.store(child, Ordering::SeqCst);
        send(PENDING.swap(0, Ordering::SeqCst));
        let result = wait();
        CHILD.store(0, Ordering::SeqCst);
        result
    }
}

/// Makes a child that holds no signals, and exits with what `work` returns.
///
/// # Safety
/// The process must have only one thread.
pub unsafe fn fork(work: impl FnOnce() -> u8) -> io::Result<i32> {
    // SAFETY: no other thread can hold a lock that the child needs, and the child never returns to the caller.
    unsafe {
        match libc::fork() {
            -1 => Err(io::Error::last_os_error()),
            0 => {
                for signal in PASSED_ON {
                    if libc::signal(signal, libc::SIG_DFL) == libc::SIG_IGN {
                        libc::signal(signal, libc::SIG_IGN);
                    }
                }
                libc::_exit(panic::catch_unwind(AssertUnwindSafe(work)).map_or(101, c_int::from))
            }
            child => Ok(child),
        }
    }
}

impl Drop for HeldSignals {
    fn drop(&mut self) {
        for (signal, action) in PASSED_ON.into_iter().zip(&self.0) {
            // SAFETY: this action was in force before.
            unsafe { libc::sigaction(signal, action, ptr::null_mut()) };
        }
        // SAFETY: `raise` takes no pointers. Signal 0 does nothing.
        unsafe { libc::raise(PENDING.swap(0, Ordering::SeqCst)) };
    }
}

/// Dies of the signal that killed the program, or else gives its exit status.
pub fn exit_like(status: ExitStatus) -> ExitCode {
    let Some(signal) = status.signal() else { return ExitCode::from(status.code().unwrap_or_default() as u8) };
    // SAFETY: these calls change only the state of this process, and take no pointers.
    unsafe {
        // A core of eelrs would be of no use, and could overwrite the program's.
        libc::prctl(libc::PR_SET_DUMPABLE, 0 as libc::c_ulong);
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
    // The signal is blocked here, so say it as a shell does.
    ExitCode::from(128 + signal as u8)
}

/// Returns what was in force. Unlike ignoring a signal, catching it is not inherited. One that was ignored stays so.
fn catch(signal: c_int) -> libc::sigaction {
    // SAFETY: zeros are an action with an empty mask, and the handler is async-signal-safe.
    unsafe {
        let [mut action, mut earlier]: [libc::sigaction; 2] = std::mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut earlier);
        action.sa_sigaction = pass_on as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
        if earlier.sa_sigaction != libc::SIG_IGN {
            libc::sigaction(signal, &action, ptr::null_mut());
        }
        earlier
    }
}

extern "C" fn pass_on(signal: c_int, info: &libc::siginfo_t, _: *mut libc::c_void) {
    let child = CHILD.load(Ordering::SeqCst);
    let is_from_terminal = info.si_code > 0 && matches!(signal, libc::SIGINT | libc::SIGQUIT);
    // SAFETY: a signal that a process sent has that process's id.
    let is_from_child = info.si_code <= 0 && unsafe { info.si_pid() } == child;
    match child {
        0 => PENDING.store(signal, Ordering::SeqCst),
        // Those have gone to the program as well.
        _ if is_from_terminal || is_from_child => {}
        _ => send(signal),
    }
}

fn send(signal: c_int) {
    // SAFETY: `kill` takes no pointers and is async-signal-safe. Signal 0 does nothing.
    unsafe { libc::kill(CHILD.load(Ordering::SeqCst), signal) };
}
