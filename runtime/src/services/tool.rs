//! What the runtime does for a tool that a user has written with the library.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use super::lifecycle;
use crate::interface::ToolTable;
use crate::meter::sums;
use crate::{config, system};

fn table() -> Option<&'static ToolTable> {
    // SAFETY: the rewriter has put the table there.
    config::below(config::own().tool).map(|address| unsafe { &*(address as *const ToolTable) })
}

/// Gives the tool's writable data their first contents.
pub fn load() {
    let Some(table) = table() else { return };
    let contents = core::ptr::from_ref(table).wrapping_add(1).cast::<u8>();
    let data = config::state() + table.data as usize;
    // SAFETY: the rewriter has reserved the data, and the table says what follows it.
    unsafe {
        (data as *mut u8).copy_from_nonoverlapping(contents, table.size as usize);
        for index in 0..table.pointers as usize {
            let word =
                (data + contents.add(table.size as usize).cast::<u32>().add(index).read() as usize) as *mut usize;
            word.write_unaligned(word.read_unaligned().wrapping_add(config::address()));
        }
    }
}

fn call(distance: u32) {
    if let Some(function) = config::below(distance) {
        // SAFETY: the rewriter has put a function there.
        unsafe { core::mem::transmute::<usize, extern "C" fn()>(function)() }
    }
}

pub fn at_start() {
    if let Some(table) = table() {
        call(table.start);
    }
}

pub fn at_exit() {
    static HAS_RUN: AtomicBool = AtomicBool::new(false);
    if let Some(table) = table()
        && table.exit != 0
        && lifecycle::has_profile()
        && !HAS_RUN.swap(true, Relaxed)
    {
        call(table.exit);
    }
}

/// # Safety
/// `address` must be that of a word which the tool may change.
pub unsafe extern "C" fn add(address: usize, amount: usize) -> usize {
    // SAFETY: the caller vouches for the word.
    unsafe { AtomicUsize::from_ptr(address as *mut usize) }.fetch_add(amount, Relaxed)
}

/// # Safety
/// `address` must be that of a counter.
pub unsafe extern "C" fn add_to_counter(address: usize, amount: usize) -> usize {
    // SAFETY: the caller vouches for the counter.
    unsafe { sums::add(address, amount as i64, true) };
    0
}

/// # Safety
/// As for `memmove`.
pub unsafe extern "C" fn copy(to: *mut u8, from: *const u8, length: usize) -> *mut u8 {
    // SAFETY: the caller vouches for the bytes.
    unsafe { to.copy_from(from, length) };
    to
}

/// # Safety
/// As for `memset`.
pub unsafe extern "C" fn fill(to: *mut u8, byte: i32, length: usize) -> *mut u8 {
    // SAFETY: the caller vouches for the bytes.
    unsafe { to.write_bytes(byte as u8, length) };
    to
}

/// # Safety
/// As for `memcmp`.
pub unsafe extern "C" fn compare(a: *const u8, b: *const u8, length: usize) -> i32 {
    // SAFETY: the caller vouches for the bytes.
    let differences = (0..length).map(|index| unsafe { i32::from(*a.add(index)) - i32::from(*b.add(index)) });
    differences.into_iter().find(|&difference| difference != 0).unwrap_or(0)
}

pub extern "C" fn write(descriptor: i32, address: usize, length: usize) -> isize {
    system::write(descriptor as usize, address, length).map_or(-1, |written| written as isize)
}

pub extern "C" fn yield_processor() {
    system::yield_processor();
}
