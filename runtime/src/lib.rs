//! The runtime that eelrs links into every profiled program.
//!
//! As a library, this crate holds what the rewriter and the reader share with the runtime: the [`interface`] to
//! probes, the profile [`format`](mod@format), and the linked [`image`] for each target. `scripts/build-runtime`
//! makes those images from the same source, with `--cfg eelrs_image`; run it after any change here.
//!
//! The code in an image has no C library, no relocations and no initialiser: its state starts as zeros. It runs on
//! the program's stacks and in its signal handlers, so frames are small and buffers are static.
#![no_std]
#![cfg_attr(eelrs_image, no_main)]
#![cfg_attr(
    all(eelrs_image, not(any(target_arch = "x86_64", target_arch = "aarch64"))),
    feature(asm_experimental_arch)
)]

#[cfg(test)]
extern crate std;

pub mod format;
pub mod interface;

// Only images hold this code. Its unit tests run on hosts for which there is a system layer.
#[cfg(any(eelrs_image, all(test, target_os = "linux", target_arch = "x86_64")))]
mod config;
#[cfg(any(eelrs_image, all(test, target_os = "linux", target_arch = "x86_64")))]
mod contexts;
#[cfg(any(eelrs_image, all(test, target_os = "linux", target_arch = "x86_64")))]
mod entry;
#[cfg(any(eelrs_image, all(test, target_os = "linux", target_arch = "x86_64")))]
mod graphs;
#[cfg(any(eelrs_image, all(test, target_os = "linux", target_arch = "x86_64")))]
mod keys;
#[cfg(any(eelrs_image, all(test, target_os = "linux", target_arch = "x86_64")))]
mod memory;
#[cfg(any(eelrs_image, all(test, target_os = "linux", target_arch = "x86_64")))]
mod meter;
#[cfg(any(eelrs_image, all(test, target_os = "linux", target_arch = "x86_64")))]
mod process;
#[cfg(any(eelrs_image, all(test, target_os = "linux", target_arch = "x86_64")))]
mod services;
#[cfg(any(eelrs_image, all(test, target_os = "linux", target_arch = "x86_64")))]
mod storage;
#[cfg(any(eelrs_image, all(test, target_os = "linux", target_arch = "x86_64")))]
mod system;

/// The linked runtime for the target `name`, such as `"x86_64"`.
///
/// It is a position-independent ELF file without relocations, of two segments: read-only code and data with an
/// `.eh_frame`, then page-aligned zeros. Copy both, keeping their distance, and fill in the
/// [`Config`](interface::Config).
#[cfg(not(eelrs_image))]
pub fn image(name: &str) -> Option<&'static [u8]> {
    match name {
        "x86_64" => Some(include_bytes!("../images/x86_64.elf")),
        "aarch64" => Some(include_bytes!("../images/aarch64.elf")),
        "mips" => Some(include_bytes!("../images/mips.elf")),
        "mipsel" => Some(include_bytes!("../images/mipsel.elf")),
        "mips64el" => Some(include_bytes!("../images/mips64el.elf")),
        "sparc64" => Some(include_bytes!("../images/sparc64.elf")),
        "sparc32plus" => Some(include_bytes!("../images/sparc32plus.elf")),
        "sparc" => Some(include_bytes!("../images/sparc.elf")),
        _ => None,
    }
}

#[cfg(eelrs_image)]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // Images are built with `-Cpanic=immediate-abort`, so nothing calls this.
    loop {}
}
