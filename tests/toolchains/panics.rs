//! Panics unwind through rewritten frames and drop what they hold, on two threads.

use std::hint::black_box;
use std::sync::atomic::{AtomicU32, Ordering};

static DROPPED: AtomicU32 = AtomicU32::new(0);

struct Guard;

impl Drop for Guard {
    fn drop(&mut self) {
        DROPPED.fetch_add(1, Ordering::Relaxed);
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
fn thrower(number: u32) -> u32 {
    let _guard = Guard;
    assert!(number % 3 != 0);
    number
}

#[unsafe(no_mangle)]
#[inline(never)]
fn catcher(number: u32) -> u32 {
    std::panic::catch_unwind(|| thrower(black_box(number))).unwrap_or(100)
}

fn main() {
    std::panic::set_hook(Box::new(|_| ()));
    let half = || (0..15).map(catcher).sum::<u32>();
    println!("{} {DROPPED:?}", std::thread::spawn(half).join().unwrap() + half());
}
