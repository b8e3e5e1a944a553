//! The traps by which we hear of the libraries that a process loads.
//!
//! glibc's loader has system calls of its own, with which it opens nothing but libraries and its list of them. A trap takes
//! the place of each. When one is hit, the thread makes its call elsewhere, and may then be given another descriptor. The
//! loader has searched as it always does, and goes on calling the library by the name that it found.

use std::mem::offset_of;
use std::os::unix::fs::MetadataExt;
use std::{fs, io};

use super::tracee::{Events, Memory, Puppet, SignalState, Tracee, bit_of};
use crate::launch::host::HOST;

/// Those of one process. Its threads and its forks have them too.
#[derive(Clone, Default)]
pub struct Traps {
    /// The address of each, and the bytes that it has replaced.
    planted: Vec<(u64, Vec<u8>)>,
    /// Where the process is to be let go.
    last_stop: Option<u64>,
    /// The address of another system call of the loader.
    pub gate: u64,
    /// What the program began with.
    pub inherited: SignalState,
}

/// Has the loader take a copy that it has open for the original.
///
/// It knows a library by its device and inode, which it asks for soon after the opening. If it got the copy's, it would
/// load the original beside that once we have let the process go.
#[derive(Clone, Copy)]
pub struct Disguise {
    descriptor: u64,
    device: u64,
    inode: u64,
}

impl Disguise {
    pub fn new(descriptor: u64, original: &fs::Metadata) -> Self {
        Self { descriptor, device: original.dev(), inode: original.ino() }
    }

    /// For `tracee`, which enters or leaves a system call. Returns whether there is no more to do.
    pub fn apply(self, tracee: Tracee) -> io::Result<bool> {
        let registers = tracee.registers()?;
        let (number, [descriptor, second, third, ..]) = registers.call_in_progress();
        let status = match number {
            _ if descriptor != self.descriptor || registers.result() != 0 => return Ok(false),
            libc::SYS_fstat => second,
            libc::SYS_newfstatat => third,
            _ => return Ok(number == libc::SYS_close),
        };
        let memory = tracee.memory()?;
        memory.write(status + offset_of!(libc::stat, st_dev) as u64, &self.device.to_ne_bytes())?;
        memory.write(status + offset_of!(libc::stat, st_ino) as u64, &self.inode.to_ne_bytes())?;
        Ok(true)
    }
}

/// What a thread has run into.
pub enum Trap {
    /// The system call at this address, which opens a file.
    Open(u64),
    LastStop,
}

impl Traps {
    /// `opens` and `others` are the system calls of a loader whose addresses are moved by `bias`.
    pub fn plant(memory: &Memory, bias: u64, opens: &[u64], others: &[u64]) -> io::Result<Self> {
        let Some(gate) = others.first() else { return Ok(Self::default()) };
        let mut traps = Self { gate: bias.wrapping_add(*gate), ..Self::default() };
        let opens = opens.iter().map(|address| bias.wrapping_add(*address));
        // The file may have been replaced since the kernel read it.
        for address in opens.clone().chain([traps.gate]) {
            if memory.read(address, HOST.system_call.len())? != HOST.system_call {
                return Ok(Self::default());
            }
        }
        for address in opens {
            traps.add(memory, address)?;
        }
        Ok(traps)
    }

    fn add(&mut self, memory: &Memory, address: u64) -> io::Result<()> {
        self.planted.push((address, memory.read(address, HOST.trap.len())?));
        memory.write(address, HOST.trap)
    }

    pub fn is_empty(&self) -> bool {
        self.planted.is_empty()
    }

    pub fn add_last_stop(&mut self, memory: &Memory, address: u64) -> io::Result<()> {
        self.last_stop = Some(address);
        self.add(memory, address)
    }

    /// The one that `tracee` has just run into, if any.
    pub fn hit_by(&self, tracee: Tracee) -> io::Result<Option<Trap>> {
        let address = tracee.registers()?.program_counter().wrapping_sub(HOST.past_trap);
        let trap = if self.last_stop == Some(address) { Trap::LastStop } else { Trap::Open(address) };
        Ok(self.planted.iter().any(|planted| planted.0 == address).then_some(trap))
    }

    /// Has `tracee` make the system call whose trap is at `address`, and go on after that. Returns the address of the path
    /// and the descriptor, if it got one.
    pub fn open(&self, tracee: Tracee, events: &mut Events, address: u64) -> io::Result<Option<(u64, u64)>> {
        let mut puppet = Puppet::new(tracee, events, self.gate)?;
        self.restore_signal(tracee, &mut puppet)?;
        let (number, arguments) = puppet.registers.call();
        let result = puppet.call_raw(number, &arguments)?;
        puppet.registers.set_result(result);
        puppet.registers.set_program_counter(address + HOST.system_call.len() as u64);
        Ok((result as i64 >= 0).then_some((arguments[usize::from(number == libc::SYS_openat)], result)))
    }

    /// The kernel unblocks the signal of a trap, and stops ignoring it, before we can see what it was.
    fn restore_signal(&self, tracee: Tracee, puppet: &mut Puppet<'_>) -> io::Result<()> {
        let (trap, neighbours) = (bit_of(libc::SIGTRAP), bit_of(libc::SIGILL) | bit_of(libc::SIGABRT));
        // A thread that blocks those has started from `sigfillset`.
        if puppet.signal_mask | trap == self.inherited.blocked || puppet.signal_mask & neighbours == neighbours {
            puppet.signal_mask |= trap;
        }
        if self.inherited.ignored & trap != 0 && tracee.signal_state()?.caught & trap == 0 {
            let action = [libc::SIG_IGN as u64, 0, 0, 0].map(u64::to_ne_bytes).concat();
            let action = puppet.lend_bytes(&tracee.memory()?, &action)?;
            puppet.call(libc::SYS_rt_sigaction, &[libc::SIGTRAP as u64, action, 0, size_of::<u64>() as u64])?;
        }
        Ok(())
    }

    /// Takes them out of the process of `tracee`. Returns whether that took system calls.
    pub fn remove(&self, tracee: Tracee, events: &mut Events) -> io::Result<bool> {
        let restore =
            |memory: Memory| self.planted.iter().try_for_each(|(address, bytes)| memory.write(*address, bytes));
        if self.is_empty() || tracee.memory().and_then(restore).is_ok() {
            return Ok(false);
        }
        // A process that keeps its memory from us can still drop the changed pages, and gets those of the file again.
        let page = rustix::param::page_size() as u64;
        let mut puppet = Puppet::new(tracee, events, self.gate)?;
        for (address, _) in &self.planted {
            puppet.call_raw(libc::SYS_munlock, &[address / page * page, page])?;
            puppet.call_raw(libc::SYS_madvise, &[address / page * page, page, libc::MADV_DONTNEED as u64])?;
        }
        Ok(true)
    }
}

/// Has `tracee` run the instruction again whose trap it has just run into.
pub fn step_back(tracee: Tracee) -> io::Result<()> {
    let mut registers = tracee.registers()?;
    registers.set_program_counter(registers.program_counter() - HOST.past_trap);
    tracee.set_registers(&registers)
}
