//! Standard error, for as long as descriptor 2 is that. A daemon closes it, and its next file may get the number.

use super::machine::{abi, call, syscall};
use super::{Errno, SignalSet, Status, write};

const DESCRIPTOR: usize = 2;
const SIGPIPE: usize = 13;
const F_GETFL: usize = 3;
const O_RDWR: usize = 2;

/// The identity of its file, or zeros.
#[derive(Clone, Copy)]
pub struct StandardError([u32; 4]);

impl StandardError {
    /// What descriptor 2 is now. If the program `may_have_run`, a file that it can also read is taken for its data.
    pub fn find(may_have_run: bool) -> Self {
        let status = Status::at(DESCRIPTOR, c"").unwrap_or_default();
        // SAFETY: the call touches no memory.
        let is_readable = || unsafe { syscall(call::FCNTL, [DESCRIPTOR, F_GETFL]) }.is_ok_and(|it| it & 3 == O_RDWR);
        Self(if may_have_run && status.is_regular && is_readable() { [0; _] } else { status.identity })
    }

    /// Signals must be blocked: one that the write raises is taken back, or it would kill the program.
    pub fn write(self, bytes: &[u8]) {
        if !Status::at(DESCRIPTOR, c"").is_ok_and(|status| status.identity == self.0) {
            return;
        }
        let signal = match write(DESCRIPTOR, bytes.as_ptr() as usize, bytes.len()) {
            Err(Errno::BROKEN_PIPE) => SIGPIPE,
            Err(Errno::TOO_LARGE) => abi::SIGXFSZ,
            _ => return,
        };
        let mut signals: SignalSet = [0; _];
        signals[0] = 1 << (signal - 1);
        let no_wait = [0usize; 2];
        let arguments = [signals.as_ptr() as usize, 0, no_wait.as_ptr() as usize, size_of::<SignalSet>()];
        // SAFETY: the call only reads the set and the timeout.
        let _ = unsafe { syscall(call::RT_SIGTIMEDWAIT, arguments) };
    }
}
