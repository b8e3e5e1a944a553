//! What the runtime does for a tool that a user has written with the library.

pub mod allocator;
pub mod strings;
mod threads;

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};

pub use self::threads::thread_data;
use super::lifecycle;
use crate::interface::{Config, FORWARDED_BYTES, ToolTable};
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
        && (config::own().has(Config::BARE) || lifecycle::has_profile())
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
/// `from` must be on the stack, which has room for the copy `distance` bytes lower.
pub unsafe extern "C" fn forward_arguments(from: usize, distance: usize) -> usize {
    // The stack may end with the arguments, or before them.
    let next_page = (from + FORWARDED_BYTES - 1) & !(system::SMALLEST_PAGE - 1);
    let is_whole = next_page < from || system::is_readable(next_page);
    let size = if is_whole { FORWARDED_BYTES } else { next_page - from };
    // SAFETY: the caller vouches for the room, and the bytes can be read.
    unsafe { ((from - distance) as *mut u8).copy_from_nonoverlapping(from as *const u8, size) };
    0
}

/// # Safety
/// `address` must be that of a word of the file's data, which no other thread is using.
pub unsafe extern "C" fn overwrite(address: usize, value: usize) -> usize {
    // SAFETY: the caller vouches for the word.
    unsafe { system::overwrite(address, value) };
    0
}

/// # Safety
/// The system call must be sound with these `arguments`.
pub unsafe extern "C" fn system_call(number: usize, arguments: &[usize; 6]) -> isize {
    // SAFETY: the caller vouches for the call.
    unsafe { system::any_call(number, *arguments) }.map_or_else(|error| -(error.0 as isize), |result| result as isize)
}

pub extern "C" fn write(descriptor: i32, address: usize, length: usize) -> isize {
    system::write(descriptor as usize, address, length).map_or(-1, |written| written as isize)
}

pub extern "C" fn yield_processor() {
    system::yield_processor();
}
