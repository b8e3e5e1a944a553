//! A traced thread: its stops, its registers and its memory, and the system calls that it makes for us.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use eelrs_profile::load::FileId;
use libc::{c_int, c_long, c_uint, pid_t};

use crate::launch::host::HOST;

const PATH_MAX: usize = 4096;
const NT_PRSTATUS: usize = 1;

/// Why `waitpid` tells of a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// With this status.
    Ended(c_int),
    /// It is about to get this signal.
    Signal(c_int),
    /// It has made a thread or a process.
    Spawned,
    Executed,
    /// It enters or leaves a system call.
    SystemCall,
    /// Job control has stopped its process.
    Suspended,
    /// It is new, has been interrupted, or may go on after a suspension.
    Paused,
}

/// The events of all children, in the order in which they are to be handled.
#[derive(Default)]
pub struct Events(VecDeque<(Tracee, Event)>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tracee(pub pid_t);

#[derive(Clone)]
pub struct Registers([u64; HOST.registers]);

pub struct Memory(File);

/// Sets of signals, by [`bit_of`].
#[derive(Clone, Copy, Default)]
pub struct SignalState {
    pub blocked: u64,
    pub ignored: u64,
    pub caught: u64,
}

pub fn bit_of(signal: c_int) -> u64 {
    1 << (signal - 1)
}

/// A stopped thread that makes system calls for us. Once this is dropped it is as it was, but for its `registers`
/// and its `signal_mask`.
pub struct Puppet<'e> {
    tracee: Tracee,
    events: &'e mut Events,
    pub registers: Registers,
    /// The address of an instruction that makes a system call.
    gate: u64,
    pub signal_mask: u64,
    /// A `SIGSTOP`, which cannot be blocked, has come meanwhile.
    owes_stop: bool,
    is_gone: bool,
}

impl Events {
    pub fn next(&mut self) -> io::Result<(Tracee, Event)> {
        self.0.pop_front().map_or_else(wait, Ok)
    }

    /// Sets the others aside. Waiting for one alone could hang, as a leader's end is told only after its threads'.
    fn next_of(&mut self, tracee: Tracee) -> io::Result<Event> {
        loop {
            match wait()? {
                (found, event) if found == tracee => return Ok(event),
                other => self.0.push_back(other),
            }
        }
    }

    /// Lets `tracee` run until it enters or leaves a system call. Returns whether it was meant to stop on the way.
    pub fn run_to_system_call(&mut self, tracee: Tracee) -> io::Result<bool> {
        let mut owes_stop = false;
        let mut signal = 0;
        loop {
            tracee.resume_to_system_call(std::mem::take(&mut signal))?;
            match self.next_of(tracee)? {
                Event::SystemCall => return Ok(owes_stop),
                Event::Signal(libc::SIGSTOP) => owes_stop = true,
                Event::Signal(fault) => signal = fault,
                Event::Paused | Event::Suspended | Event::Spawned => {}
                // Another thread has ended the process, or replaced its program.
                event @ (Event::Ended(_) | Event::Executed) => {
                    self.0.push_back((tracee, event));
                    return Err(io::Error::from_raw_os_error(libc::ESRCH));
                }
            }
        }
    }
}

fn wait() -> io::Result<(Tracee, Event)> {
    let mut status = 0;
    let pid = loop {
        // SAFETY: the call writes only the status.
        match checked(unsafe { libc::waitpid(-1, &mut status, libc::__WALL) }.into()) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => break result? as pid_t,
        }
    };
    let event = match (libc::WSTOPSIG(status), status >> 16) {
        _ if !libc::WIFSTOPPED(status) => Event::Ended(status),
        (_, libc::PTRACE_EVENT_EXEC) => Event::Executed,
        (libc::SIGTRAP, libc::PTRACE_EVENT_STOP) => Event::Paused,
        (_, libc::PTRACE_EVENT_STOP) => Event::Suspended,
        (_, 1..) => Event::Spawned,
        (signal, _) if signal == libc::SIGTRAP | 0x80 => Event::SystemCall,
        (signal, _) => Event::Signal(signal),
    };
    Ok((Tracee(pid), event))
}

fn checked(result: c_long) -> io::Result<c_long> {
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Whether `error` only says that a thread has been killed. Its end is still to be told.
pub fn is_gone(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::ESRCH)
}

impl Tracee {
    fn request(self, request: c_uint, address: usize, data: usize) -> io::Result<()> {
        // SAFETY: the callers in this file pass pointers only to values of the size that the request takes.
        checked(unsafe { libc::syscall(libc::SYS_ptrace, request, self.0, address, data) }).map(drop)
    }

    /// Traces it and all that it spawns. They have traps in their code, so they cannot outlive a tracer that is killed.
    pub fn seize(self) -> io::Result<()> {
        let spawns = libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK | libc::PTRACE_O_TRACECLONE;
        let options = spawns | libc::PTRACE_O_TRACEEXEC | libc::PTRACE_O_TRACESYSGOOD | libc::PTRACE_O_EXITKILL;
        self.request(libc::PTRACE_SEIZE, 0, options as usize)
    }

    pub fn resume(self, signal: c_int) -> io::Result<()> {
        self.request(libc::PTRACE_CONT, 0, signal as usize)
    }

    /// It stops again as it enters or leaves a system call.
    pub fn resume_to_system_call(self, signal: c_int) -> io::Result<()> {
        self.request(libc::PTRACE_SYSCALL, 0, signal as usize)
    }

    /// Leaves it suspended until job control lets it go on.
    pub fn listen(self) -> io::Result<()> {
        self.request(libc::PTRACE_LISTEN, 0, 0)
    }

    pub fn interrupt(self) -> io::Result<()> {
        self.request(libc::PTRACE_INTERRUPT, 0, 0)
    }

    pub fn detach(self, signal: c_int) -> io::Result<()> {
        self.request(libc::PTRACE_DETACH, 0, signal as usize)
    }

    pub fn kill(self) {
        // SAFETY: the call takes no pointers.
        unsafe { libc::kill(self.0, libc::SIGKILL) };
    }

    /// Whether it is traced, and can still stop. A leader that has ended before its threads never does.
    pub fn is_ours(self) -> bool {
        let Ok([tracer, state]) = self.status(["TracerPid:", "State:"]) else { return false };
        tracer == std::process::id().to_string() && !state.starts_with('Z')
    }

    pub fn signal_state(self) -> io::Result<SignalState> {
        let sets = self.status(["SigBlk:", "SigIgn:", "SigCgt:"])?;
        let [blocked, ignored, caught] = sets.map(|set| u64::from_str_radix(&set, 16).unwrap_or(0));
        Ok(SignalState { blocked, ignored, caught })
    }

    /// The fields of its status that have these `names`.
    fn status<const N: usize>(self, names: [&str; N]) -> io::Result<[String; N]> {
        let status = std::fs::read(self.entry("status"))?;
        let status = String::from_utf8_lossy(&status);
        Ok(names.map(|name| status.lines().find_map(|line| line.strip_prefix(name)).unwrap_or("").trim().into()))
    }

    /// What it has spawned, or the id that it had before it executed a program.
    pub fn other(self) -> io::Result<Self> {
        let mut id: libc::c_ulong = 0;
        self.request(libc::PTRACE_GETEVENTMSG, 0, (&raw mut id) as usize)?;
        Ok(Self(id as pid_t))
    }

    pub fn registers(self) -> io::Result<Registers> {
        let mut registers = Registers([0; _]);
        self.transfer(libc::PTRACE_GETREGSET, &mut registers)?;
        Ok(registers)
    }

    pub fn set_registers(self, registers: &Registers) -> io::Result<()> {
        self.transfer(libc::PTRACE_SETREGSET, &mut registers.clone())
    }

    fn transfer(self, request: c_uint, Registers(words): &mut Registers) -> io::Result<()> {
        let mut vector = libc::iovec { iov_base: words.as_mut_ptr().cast(), iov_len: size_of_val(words) };
        self.request(request, NT_PRSTATUS, (&raw mut vector) as usize)
    }

    /// Returns the one that it had.
    fn swap_signal_mask(self, mask: u64) -> io::Result<u64> {
        let mut old = 0u64;
        self.request(libc::PTRACE_GETSIGMASK, size_of_val(&old), (&raw mut old) as usize)?;
        self.request(libc::PTRACE_SETSIGMASK, size_of_val(&mask), (&raw const mask) as usize)?;
        Ok(old)
    }

    /// Its entry of `/proc` with this `name`.
    pub fn entry(self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.0).into()
    }

    /// That is refused for a process that must not be dumped.
    pub fn memory(self) -> io::Result<Memory> {
        File::options().read(true).write(true).open(self.entry("mem")).map(Memory)
    }
}

impl Registers {
    pub fn program_counter(&self) -> u64 {
        self.0[HOST.program_counter]
    }

    pub fn set_program_counter(&mut self, address: u64) {
        self.0[HOST.program_counter] = address;
    }

    pub fn stack_pointer(&self) -> u64 {
        self.0[HOST.stack_pointer]
    }

    /// The number and the arguments of the system call that they are set up for.
    pub fn call(&self) -> (c_long, [u64; 6]) {
        (self.0[HOST.call_number] as c_long, HOST.arguments.map(|register| self.0[register]))
    }

    /// Those of the one that it enters or leaves.
    pub fn call_in_progress(&self) -> (c_long, [u64; 6]) {
        (self.0[HOST.interrupted_call.unwrap_or(HOST.call_number)] as c_long, self.call().1)
    }

    /// Sets them up for a system call at `gate`.
    pub fn set_call(&mut self, gate: u64, number: c_long, arguments: &[u64]) {
        self.set_program_counter(gate);
        self.0[HOST.call_number] = number as u64;
        for (register, &argument) in HOST.arguments.into_iter().zip(arguments) {
            self.0[register] = argument;
        }
        if let Some(register) = HOST.interrupted_call {
            self.0[register] = u64::MAX;
        }
    }

    pub fn result(&self) -> u64 {
        self.0[HOST.result]
    }

    pub fn set_result(&mut self, result: u64) {
        self.0[HOST.result] = result;
    }
}

impl Memory {
    pub fn read(&self, address: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.0.read_exact_at(&mut bytes, address).map(|()| bytes)
    }

    /// Also where the thread itself could not.
    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all_at(bytes, address)
    }

    /// The words from `address` to the end of its mapping.
    pub fn words_from(&self, address: u64) -> impl Iterator<Item = u64> {
        let mut position = address;
        let chunks = std::iter::from_fn(move || {
            let mut bytes = [0; PATH_MAX];
            let length = self.0.read_at(&mut bytes, position).ok().filter(|&length| length > 0)?;
            position += length as u64;
            Some(bytes[..length].as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)).collect::<Vec<_>>())
        });
        chunks.flatten()
    }

    pub fn path_at(&self, address: u64) -> io::Result<PathBuf> {
        let mut bytes = vec![0; PATH_MAX];
        let length = self.0.read_at(&mut bytes, address)?;
        bytes.truncate(bytes[..length].iter().position(|&byte| byte == 0).unwrap_or(length));
        Ok(std::ffi::OsString::from_vec(bytes).into())
    }
}

impl<'e> Puppet<'e> {
    pub fn new(tracee: Tracee, events: &'e mut Events, gate: u64) -> io::Result<Self> {
        let registers = tracee.registers()?;
        let signal_mask = tracee.swap_signal_mask(u64::MAX)?;
        Ok(Self { tracee, events, registers, gate, signal_mask, owes_stop: false, is_gone: false })
    }

    /// Returns what the kernel does, also for an error.
    pub fn call_raw(&mut self, number: c_long, arguments: &[u64]) -> io::Result<u64> {
        let mut registers = self.registers.clone();
        registers.set_call(self.gate, number, arguments);
        self.is_gone = true;
        self.tracee.set_registers(&registers)?;
        for _entry_and_exit in 0..2 {
            self.owes_stop |= self.events.run_to_system_call(self.tracee)?;
        }
        self.is_gone = false;
        Ok(self.tracee.registers()?.result())
    }

    /// Makes that the next thing that it does on its own.
    pub fn prepare(&mut self, number: c_long, arguments: &[u64]) {
        self.registers.set_call(self.gate, number, arguments);
    }

    pub fn call(&mut self, number: c_long, arguments: &[u64]) -> io::Result<u64> {
        match self.call_raw(number, arguments)? as i64 {
            error @ -4095..0 => Err(io::Error::from_raw_os_error(-error as i32)),
            result => Ok(result as u64),
        }
    }

    /// Puts a string where its stack has room, until the next time, and returns the address.
    pub fn lend(&self, memory: &Memory, string: &Path) -> io::Result<u64> {
        self.lend_bytes(memory, &[string.as_os_str().as_encoded_bytes(), &[0]].concat())
    }

    pub fn lend_bytes(&self, memory: &Memory, bytes: &[u8]) -> io::Result<u64> {
        let address = self.registers.stack_pointer() - HOST.red_zone - bytes.len() as u64;
        memory.write(address, bytes).map(|()| address)
    }

    /// Has it open the file that we know by `path`. `None` if it sees other files than we do, or lacks our rights.
    pub fn open(&mut self, memory: &Memory, path: &Path) -> io::Result<Option<u64>> {
        let arguments = [libc::AT_FDCWD as u64, self.lend(memory, path)?, (libc::O_RDONLY | libc::O_CLOEXEC) as u64];
        let descriptor = self.call_raw(libc::SYS_openat, &arguments)?;
        if (descriptor as i64) < 0 {
            return Ok(None);
        }
        if FileId::of(&self.tracee.entry(&format!("fd/{descriptor}"))) != FileId::of(path) {
            self.call(libc::SYS_close, &[descriptor])?;
            return Ok(None);
        }
        Ok(Some(descriptor))
    }
}

impl Drop for Puppet<'_> {
    /// These fail only if it has been killed.
    fn drop(&mut self) {
        if self.is_gone {
            return;
        }
        let _ = self.tracee.set_registers(&self.registers);
        let _ = self.tracee.swap_signal_mask(self.signal_mask);
        if self.owes_stop {
            // SAFETY: the call takes no pointers.
            unsafe { libc::syscall(libc::SYS_tkill, self.tracee.0, libc::SIGSTOP) };
        }
    }
}
