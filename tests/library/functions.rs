//! A freestanding function in Rust.
#![no_std]

#[unsafe(no_mangle)]
pub extern "C" fn squared(x: usize) -> usize {
    x.wrapping_mul(x)
}
