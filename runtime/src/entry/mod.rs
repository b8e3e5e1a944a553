//! The ways into the runtime: the trampolines that probes call, and the hooks that are called like functions of C.

/// Defines them all, with a machine's own `trampoline!` and `hook!`, each of which takes a symbol and a function.
macro_rules! ways_in {
    ($start:path) => {
        trampoline!("eelrs_start", $start);
        trampoline!("eelrs_attach", crate::services::attach);
        trampoline!("eelrs_flush", crate::services::flush);
        trampoline!("eelrs_record", crate::services::record);
        trampoline!("eelrs_array", crate::services::array);
        trampoline!("eelrs_path_in_context", crate::services::path_in_context);
        trampoline!("eelrs_measure", crate::services::measure);
        trampoline!("eelrs_trace", crate::services::trace);
        trampoline!("eelrs_add", crate::services::add);
        trampoline!("eelrs_add_to_counter", crate::services::add_to_counter);
        trampoline!("eelrs_enter", crate::services::enter);
        trampoline!("eelrs_alias", crate::services::alias);
        trampoline!("eelrs_wait", crate::services::wait);
        trampoline!("eelrs_suspend", crate::services::suspend);
        trampoline!("eelrs_resume", crate::services::resume);
        trampoline!("eelrs_mention", crate::services::mention);
        trampoline!("eelrs_forward_arguments", crate::services::tool::forward_arguments);
        trampoline!("eelrs_overwrite", crate::services::tool::overwrite);
        trampoline!("eelrs_thread_data", crate::services::tool::thread_data);
        hook!("eelrs_init", crate::services::init);
        hook!("eelrs_fini", crate::services::fini);
        hook!("eelrs_control", crate::services::control);
        hook!("eelrs_copy", crate::services::tool::strings::copy);
        hook!("eelrs_fill", crate::services::tool::strings::fill);
        hook!("eelrs_compare", crate::services::tool::strings::compare);
        hook!("eelrs_write", crate::services::tool::write);
        hook!("eelrs_yield", crate::services::tool::yield_processor);
        hook!("eelrs_system_call", crate::services::tool::system_call);
        hook!("eelrs_length", crate::services::tool::strings::length);
        hook!("eelrs_compare_text", crate::services::tool::strings::compare_text);
        hook!("eelrs_format", crate::services::tool::strings::format);
        hook!("eelrs_allocate", crate::services::tool::allocator::allocate);
        hook!("eelrs_allocate_zeros", crate::services::tool::allocator::allocate_zeros);
        hook!("eelrs_reallocate", crate::services::tool::allocator::reallocate);
        hook!("eelrs_free", crate::services::tool::allocator::free);
    };
}

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(any(target_arch = "mips", target_arch = "mips64"))]
mod mips;
#[cfg(any(target_arch = "sparc", target_arch = "sparc64"))]
mod sparc;
#[cfg(target_arch = "x86_64")]
mod x86_64;
