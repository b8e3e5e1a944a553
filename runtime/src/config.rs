//! The [`Config`] that the rewriter patched into the image.

use crate::interface::{Config, Event, MAX_EVENTS};

// The linker script names it: an exported static would be reached through a GOT, which needs relocating.
#[used]
#[unsafe(link_section = ".rodata.eelrs_config")]
static CONFIG: Config = Config {
    identity: [0; 16],
    state: 0,
    variables: 0,
    cells: 0,
    counters: 0,
    size: 0,
    cache_bits: 0,
    site_bits: 0,
    slot_scale: 0,
    flags: 0,
    address: 0,
    init: 0,
    fini: 0,
    additions: 0,
    tool: 0,
    trace_words: 0,
    channels: 0,
    events: [Event { source: 0, low: 0, high: 0 }; MAX_EVENTS],
};

/// Reads a field as it is in memory, not as the compiler knows it.
fn patched<T: Copy>(field: &T) -> T {
    // SAFETY: a reference is valid for reads.
    unsafe { core::ptr::read_volatile(field) }
}

pub fn identity() -> [u8; 16] {
    patched(&CONFIG.identity)
}

/// Where distances are measured from.
pub fn address() -> usize {
    (&raw const CONFIG).addr()
}

/// The address of the state area.
pub fn state() -> usize {
    address() + patched(&CONFIG.state) as usize
}

/// The largest page size of the target. It is also the size of the guard, and so the offset of the variables.
pub fn page() -> usize {
    patched(&CONFIG.variables) as usize
}

pub fn cells() -> usize {
    patched(&CONFIG.cells) as usize
}

pub fn counters() -> usize {
    patched(&CONFIG.counters) as usize
}

pub fn size() -> usize {
    patched(&CONFIG.size) as usize
}

pub fn cache_bits() -> u32 {
    patched(&CONFIG.cache_bits)
}

pub fn site_bits() -> u32 {
    patched(&CONFIG.site_bits)
}

pub fn slot_scale() -> usize {
    patched(&CONFIG.slot_scale) as usize
}

pub fn is_per_thread() -> bool {
    patched(&CONFIG.flags) & Config::PER_THREAD != 0
}

pub fn is_static() -> bool {
    patched(&CONFIG.flags) & Config::STATIC != 0
}

pub fn is_library() -> bool {
    patched(&CONFIG.flags) & Config::LIBRARY != 0
}

pub fn has_contexts() -> bool {
    site_bits() != 0
}

/// The low 32 bits of how far the loader moved a library from its link-time addresses.
pub fn bias() -> u32 {
    (address() as u32).wrapping_sub(patched(&CONFIG.address))
}

pub fn original_init() -> Option<usize> {
    below(patched(&CONFIG.init))
}

pub fn original_fini() -> Option<usize> {
    below(patched(&CONFIG.fini))
}

pub fn additions() -> Option<usize> {
    below(patched(&CONFIG.additions))
}

pub fn tool() -> Option<usize> {
    below(patched(&CONFIG.tool))
}

pub fn trace_words() -> usize {
    patched(&CONFIG.trace_words) as usize
}

pub fn streams() -> bool {
    patched(&CONFIG.flags) & Config::STREAM != 0
}

pub fn pauses() -> bool {
    patched(&CONFIG.flags) & Config::PAUSES != 0
}

pub fn channels() -> usize {
    patched(&CONFIG.channels) as usize
}

pub fn events() -> [Event; MAX_EVENTS] {
    patched(&CONFIG.events)
}

/// The distance is signed, since the original may lie above what was added.
pub fn below(distance: u32) -> Option<usize> {
    (distance != 0).then(|| address().wrapping_sub(distance as i32 as usize))
}
