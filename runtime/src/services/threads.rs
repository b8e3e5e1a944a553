//! Ties this file's probes to the records that hold each thread's current context.

use core::sync::atomic::Ordering::{Acquire, Release};

use super::shard::Shard;
use crate::format::Header;
use crate::interface::{Kind, Variable};
use crate::process::{Shared, Thread};
use crate::storage::units;
use crate::{config, system};

/// The calling thread's pointer, or zero before a static program has set it.
#[inline]
pub fn pointer() -> usize {
    let ready = Shard::first().variable(Variable::ThreadPointerReady);
    if config::is_static() && ready.load(Acquire) == 0 {
        if !system::has_thread_pointer() {
            return 0;
        }
        ready.store(1, Release);
    }
    // SAFETY: the loader sets the thread pointer up before any code runs, and a static program was just asked.
    unsafe { system::thread_pointer() }
}

/// The record of the calling thread, whose thread pointer is `pointer`, put where probes look for it.
pub fn record(pointer: usize) -> usize {
    let thread = find(pointer);
    let threads = &Shared::current().threads;
    if core::ptr::eq(thread, threads.main()) {
        publish_main();
    } else {
        Shard::first().cache((pointer, Kind::Thread.key(0), 0), thread.address());
    }
    thread.address()
}

/// Lets probes find the main thread's record without a search.
pub fn publish_main() {
    let shard = Shard::first();
    let main = Shared::current().threads.main();
    shard.variable(Variable::MainRecord).store(main.address(), Release);
    shard.variable(Variable::MainThread).store(main.pointer(), Release);
}

/// Where threads share the state area, notices one that has a dead thread's pointer.
pub fn attach() {
    if config::has_contexts() && !config::is_per_thread() {
        let thread = find(pointer());
        if thread.may_be_stale() {
            thread.claim();
        }
    }
}

/// Moves the calling thread's current context into `shard`, which has just become its own.
pub fn settle_in(shard: Shard) {
    // The next probe has to ask, and so to notice, whether the trace is still the same thread's.
    shard.variable(Variable::TraceLimit).store(0, Release);
    if config::has_contexts() && config::is_per_thread() {
        let thread = find(pointer());
        if !core::ptr::eq(thread, Shared::current().threads.main()) {
            thread.claim();
        }
        thread.move_to(shard.variable(Variable::Context));
    }
}

/// The calling thread's record.
#[inline]
pub fn current() -> &'static Thread {
    find(pointer())
}

/// The calling thread's current cell.
pub fn current_cell() -> usize {
    if config::is_per_thread() { Shard::current().variable(Variable::Context).load(Acquire) } else { current().cell() }
}

#[inline]
fn find(pointer: usize) -> &'static Thread {
    let threads = &Shared::current().threads;
    threads.of(pointer).unwrap_or_else(|| {
        units::set_flag(Header::COUNTS_MISSING);
        threads.main()
    })
}
