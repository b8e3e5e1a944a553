//! The atomic operations that LLVM calls on V8, whose only atomic instructions are swaps.

use core::arch::asm;
use core::cell::UnsafeCell;

use crate::system::{self, BlockedSignals};

struct Holder(UnsafeCell<u32>);

// SAFETY: it is only ever swapped.
unsafe impl Sync for Holder {}

/// The process that holds the lock. Any other number leaves it free, since a holder does not live on after a fork.
static HOLDER: Holder = Holder(UnsafeCell::new(0));

fn swap_holder(mut pid: u32) -> u32 {
    // SAFETY: the word is the lock's.
    unsafe { asm!("stbar", "swap [{}], {}", in(reg) HOLDER.0.get(), inout(reg) pid, options(nostack)) };
    pid
}

/// Replaces the value at `place` by what `change` makes of it, in one step, and returns the old value.
///
/// # Safety
/// `place` must be aligned and writable.
unsafe fn update<T: Copy>(place: *mut T, change: impl FnOnce(T) -> T) -> T {
    let _signals = BlockedSignals::new();
    let pid = system::process_id();
    while swap_holder(pid) == pid {
        system::yield_processor();
    }
    // SAFETY: every writer holds the lock, and readers see a word whole.
    let old = unsafe { place.read_volatile() };
    // SAFETY: as above.
    unsafe { place.write_volatile(change(old)) };
    swap_holder(0);
    old
}

/// Each takes the place, then its operands, and then orderings that Linux's total store order makes needless.
macro_rules! operations {
    ($($name:ident($place:ident: $type:ty $(, $operand:ident: $operand_type:ty)*) -> $result:ty $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($place: *mut $type $(, $operand: $operand_type)*) -> $result {
            // SAFETY: the compiler passes the place of an atomic.
            unsafe { $body }
        }
    )*};
}

operations! {
    __atomic_load_1(place: u8) -> u8 { place.read_volatile() }
    __atomic_load_4(place: u32) -> u32 { place.read_volatile() }
    __atomic_store_1(place: u8, value: u8) -> u8 { update(place, |_| value) }
    __atomic_store_4(place: u32, value: u32) -> u32 { update(place, |_| value) }
    __atomic_exchange_1(place: u8, value: u8) -> u8 { update(place, |_| value) }
    __atomic_exchange_4(place: u32, value: u32) -> u32 { update(place, |_| value) }
    __atomic_fetch_or_4(place: u32, bits: u32) -> u32 { update(place, |old| old | bits) }
    __atomic_fetch_sub_4(place: u32, amount: u32) -> u32 { update(place, |old| old.wrapping_sub(amount)) }
    __atomic_fetch_add_4(place: u32, amount: u32) -> u32 { update(place, |old| old.wrapping_add(amount)) }
    __atomic_compare_exchange_4(place: u32, expected: *mut u32, value: u32) -> bool {
        let old = update(place, |old| if old == *expected { value } else { old });
        expected.replace(old) == old
    }
}
