//! Finds a program, runs it as a shell would, and ends as it did.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, ExitStatus};
use std::sync::atomic::{AtomicI32, Ordering};
use std::{env, fs, io};

use anyhow::{Result, bail};
use libc::c_int;

/// Where `execvp` looks when `PATH` is not set.
const DEFAULT_PATH: &str = "/bin:/usr/bin";

/// The process that signals are passed on to, or zero.
static CHILD: AtomicI32 = AtomicI32::new(0);

/// The file that a shell would run for `name`.
pub fn find_program(name: &Path) -> Result<PathBuf> {
    let is_executable = |file: &fs::Metadata| file.is_file() && file.permissions().mode() & 0o111 != 0;
    if name.as_os_str().as_encoded_bytes().contains(&b'/') {
        if fs::metadata(name).is_ok_and(|file| file.is_file() && !is_executable(&file)) {
            bail!("{}: not executable", name.display());
        }
        return Ok(name.into());
    }
    let directories = env::var_os("PATH").unwrap_or_else(|| DEFAULT_PATH.into());
    let mut candidates = env::split_paths(&directories).map(|directory| directory.join(name));
    match candidates.find(|path| fs::metadata(path).is_ok_and(|file| is_executable(&file))) {
        Some(path) => Ok(path),
        None if name.is_file() => bail!("{0}: not found on PATH; for the file here, write ./{0}", name.display()),
        None => bail!("{}: not found on PATH", name.display()),
    }
}

/// Runs `command` to its end. From here on, signals that ask to stop are left to the program, so that this process
/// lives to report and to clean up.
pub fn run(command: &mut Command) -> io::Result<ExitStatus> {
    // A terminal sends these two to the program as well.
    catch(libc::SIGINT, disregard);
    catch(libc::SIGQUIT, disregard);
    let mut child = command.spawn()?;
    CHILD.store(child.id() as i32, Ordering::Relaxed);
    catch(libc::SIGTERM, pass_on);
    catch(libc::SIGHUP, pass_on);
    let status = child.wait();
    CHILD.store(0, Ordering::Relaxed);
    status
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

/// Unlike ignoring a signal, catching it is not inherited by the program. One that was ignored already stays so.
fn catch(signal: c_int, handler: extern "C" fn(c_int)) {
    // SAFETY: both handlers are async-signal-safe.
    unsafe {
        if libc::signal(signal, handler as libc::sighandler_t) == libc::SIG_IGN {
            libc::signal(signal, libc::SIG_IGN);
        }
    }
}

extern "C" fn disregard(_: c_int) {}

extern "C" fn pass_on(signal: c_int) {
    let child = CHILD.load(Ordering::Relaxed);
    if child != 0 {
        // SAFETY: `kill` takes no pointers and is async-signal-safe.
        unsafe { libc::kill(child, signal) };
    }
}
