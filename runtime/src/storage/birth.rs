//! Tells a process from others that have had its id.

use crate::format::Checksum;
use crate::system;

/// The place of `starttime` among the fields of `/proc/self/stat` that follow the program's name.
const START_FIELD: usize = 20;

/// The [`birth`](crate::format::Header::birth) of this process, or zero if `/proc` does not tell.
///
/// Every rewritten file of the process finds the same, before and after an `exec`.
#[inline(never)]
pub fn of_this_process(buffer: &mut [u8]) -> u32 {
    // Some sandboxes give all processes the time 0.
    let Some(start) = system::status_field(START_FIELD, buffer).filter(|&start| start != b"0") else { return 0 };
    let hash = Checksum::default().then(start);
    // Containers that start within one tick of the clock give their processes the same ids.
    let length = system::read_link(c"/proc/self/ns/pid", buffer).unwrap_or(0);
    hash.then(buffer.get(..length).unwrap_or_default()).0.max(1)
}
