//! The data that a tool keeps for each thread.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use super::allocator;
use crate::memory::address_of;
use crate::services::{member, thread};

const BUCKETS: usize = 256;

/// What comes before one piece of data. That stays with its thread's record, for the next thread that gets this.
#[repr(C, align(16))]
struct Header {
    next: usize,
    record: usize,
    index: usize,
    serial: u32,
}

static PIECES: [AtomicUsize; BUCKETS] = [const { AtomicUsize::new(0) }; _];

pub extern "C" fn thread_data(index: usize, size: usize) -> usize {
    let thread = thread(member());
    let (record, serial) = (address_of(thread), thread.serial());
    let bucket = &PIECES[(record / size_of_val(thread)).wrapping_add(index) % BUCKETS];
    let mut header = bucket.load(Acquire) as *mut Header;
    // SAFETY: headers stay, and only the thread that has the record changes its own.
    unsafe {
        while !header.is_null() && ((*header).record, (*header).index) != (record, index) {
            header = (*header).next as *mut Header;
        }
        if header.is_null() {
            header = allocator::allocate_zeros(1, size_of::<Header>() + size) as *mut Header;
            assert!(!header.is_null());
            let _ = bucket.fetch_update(AcqRel, Relaxed, |next| {
                header.write(Header { next, record, index, serial });
                Some(header as usize)
            });
        } else if (*header).serial != serial {
            header.add(1).cast::<u8>().write_bytes(0, size);
            (*header).serial = serial;
        }
        header.add(1) as usize
    }
}
