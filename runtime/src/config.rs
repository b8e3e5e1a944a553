//! The [`Config`] that the rewriter patched into the image.

use crate::interface::Config;

// The linker script names it: an exported static would be reached through a GOT, which needs relocating.
#[used]
#[unsafe(link_section = ".rodata.eelrs_config")]
// SAFETY: its fields are numbers, and an enumeration that starts at zero.
static CONFIG: Config = unsafe { core::mem::zeroed() };

/// The settings of this file, as they are in memory and not as the compiler knows them.
#[inline(always)]
pub fn own() -> &'static Config {
    core::hint::black_box(&CONFIG)
}

/// Where distances are measured from.
pub fn address() -> usize {
    (&raw const CONFIG).addr()
}

/// The address of the state.
pub fn state() -> usize {
    address() + own().state as usize
}

/// The low 32 bits of how far the loader moved a library from its link-time addresses.
pub fn bias() -> u32 {
    (address() as u32).wrapping_sub(own().address)
}

/// What one of the distances down leads to. It is signed, since the original may lie above what was added.
pub fn below(distance: u32) -> Option<usize> {
    (distance != 0).then(|| address().wrapping_sub(distance as i32 as usize))
}
