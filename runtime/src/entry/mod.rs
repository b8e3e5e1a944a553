//! The ways into the runtime: the trampolines that probes call, and the hooks that are called like functions of C.

#[cfg(any(target_arch = "mips", target_arch = "mips64"))]
mod mips;
#[cfg(any(target_arch = "sparc", target_arch = "sparc64"))]
mod sparc;
#[cfg(target_arch = "x86_64")]
mod x86_64;
