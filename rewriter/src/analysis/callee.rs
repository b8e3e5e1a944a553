//! What a call reaches, and what is known about library routines by their names.

use eelrs_arch::{Addr, SystemCall};

/// The other end of a call or of a jump out of a routine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Callee {
    /// Code of this file.
    Routine(Addr),
    /// A routine of another file.
    Import(Library),
    /// The kernel; `None` if the number of the call is not known.
    System(Option<SystemCall>),
    /// Whatever a pointer holds.
    Unknown,
}

/// How an imported routine behaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Library {
    /// Returns once and calls nothing of the program's.
    Inert,
    /// Never returns.
    NoReturn,
    /// Never returns, and runs only when the program has already corrupted itself.
    Fault,
    /// Ends the process at once, without running its finalisers.
    Exit,
    /// Replaces the program, or fails and returns.
    Exec,
    /// Never returns if its first argument is not zero.
    ExitOnStatus,
    /// Can return again later, when the routine has gone on.
    ReturnsTwice,
    /// Can return in another process or on another thread.
    Fork,
    /// A hook that compilers call anywhere, and that keeps every argument register.
    Hook,
    /// Any other routine of the C library: it may call back or leave sideways, but does not fork.
    Standard,
    /// A routine of the C++ library, which may also catch what a callback throws.
    Catching,
    /// Anything is possible.
    Foreign,
}

#[rustfmt::skip]
const INERT: &[&str] = &[
    "__ctype_b_loc", "__ctype_get_mb_cur_max", "__ctype_tolower_loc", "__ctype_toupper_loc", "__errno_location",
    "__memcpy_chk", "__memmove_chk", "__mempcpy_chk", "__memset_chk", "__strcat_chk", "__strcpy_chk", "__strncpy_chk",
    "acos", "asin", "atan", "atan2", "bcmp", "ceil", "ceilf", "cos", "cosf", "exp", "exp2", "expf", "floor", "floorf",
    "fmax", "fmin", "fmod", "frexp", "hypot", "ldexp", "log", "log10", "log2", "logf", "memchr", "memcmp", "memcpy",
    "memmem", "memmove", "mempcpy", "memrchr", "memset", "modf", "pow", "powf", "pthread_getspecific", "pthread_self",
    "rawmemchr", "round", "sin", "sincos", "sinf", "sqrt", "sqrtf", "stpcpy", "strcasecmp", "strcat", "strchr",
    "strchrnul", "strcmp", "strcpy", "strcspn", "strlen", "strncasecmp", "strncat", "strncmp", "strncpy", "strnlen",
    "strpbrk", "strrchr", "strspn", "strstr", "tan", "tolower", "toupper", "trunc", "wcschr", "wcscmp", "wcslen",
    "wmemchr", "wmemcmp", "wmemcpy",
];

#[rustfmt::skip]
const NO_RETURN: &[&str] = &[
    "_Unwind_Resume", "_ZSt10unexpectedv", "_ZSt17rethrow_exceptionNSt15__exception_ptr13exception_ptrE",
    "_ZSt21__glibcxx_assert_failPKciS0_S0_", "_ZSt9terminatev", "__assert", "__assert_fail", "__assert_perror_fail",
    "__cxa_bad_cast", "__cxa_bad_typeid", "__cxa_call_terminate", "__cxa_call_unexpected", "__cxa_rethrow",
    "__cxa_throw", "__cxa_throw_bad_array_new_length", "__libc_start_main", "__longjmp_chk", "__pthread_unwind_next",
    "_longjmp", "abort", "err", "errx", "exit", "longjmp", "pthread_exit", "quick_exit", "siglongjmp", "thrd_exit",
    "verr", "verrx",
];

/// When a routine of the C library puts its thread to sleep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wait {
    Usual,
    /// If its argument is a mutex that is held, whose first four bytes glibc then has other than zero.
    IfLocked,
}

impl Library {
    /// How the routine of this name and symbol version behaves.
    pub(crate) fn of(name: &str, version: Option<&str>) -> Self {
        let is_standard = ["GLIBC_", "GLIBCXX_", "CXXABI_", "GCC_"]
            .iter()
            .any(|prefix| version.is_some_and(|version| version.starts_with(prefix)));
        // `std::__throw_length_error` and its kin.
        let throws =
            name.strip_prefix("_ZSt").is_some_and(|rest| rest.get(2..).is_some_and(|r| r.starts_with("__throw_")));
        let is_allocator = ["_Znw", "_Zna", "_Zdl", "_Zda"].iter().any(|prefix| name.starts_with(prefix));
        match name {
            // Other libraries are free to give these names another meaning.
            "err" | "errx" | "verr" | "verrx" | "error" | "error_at_line" if !is_standard => Self::Foreign,
            _ if is_standard && INERT.binary_search(&name).is_ok() => Self::Inert,
            _ if throws || NO_RETURN.binary_search(&name).is_ok() => Self::NoReturn,
            "__stack_chk_fail" | "__chk_fail" => Self::Fault,
            "_exit" | "_Exit" => Self::Exit,
            "execl" | "execle" | "execlp" | "execv" | "execve" | "execveat" | "execvp" | "execvpe" | "fexecve" => {
                Self::Exec
            }
            // `error_at_line` returns whatever the status, if it is told not to repeat itself.
            "error" => Self::ExitOnStatus,
            _ if Self::returns_twice(name) => Self::ReturnsTwice,
            "fork" | "__fork" | "_Fork" | "daemon" | "forkpty" | "syscall" | "swapcontext" => Self::Fork,
            "mcount" | "_mcount" | "__fentry__" | "__tls_get_addr" => Self::Hook,
            _ if is_standard && name.starts_with("_Z") && !is_allocator => Self::Catching,
            _ if is_standard => Self::Standard,
            _ => Self::Foreign,
        }
    }

    /// Whether a routine of this name is one that compilers know to return twice.
    pub fn returns_twice(name: &str) -> bool {
        matches!(name.trim_start_matches('_'), "setjmp" | "sigsetjmp" | "savectx" | "vfork" | "getcontext")
    }

    /// Whether a routine of this name switches between coroutines: those of the C library, Boost, libco and their kin.
    pub(crate) fn switches_stacks(name: &str) -> bool {
        let name = name.strip_prefix("libucontext_").unwrap_or(name);
        matches!(name, "swapcontext" | "jump_fcontext" | "ontop_fcontext" | "coctx_swap" | "co_switch")
    }

    /// How a routine of this name waits, if it does and is not one that signal handlers may call.
    #[rustfmt::skip]
    pub(crate) fn wait_of(name: &str) -> Option<Wait> {
        match name {
            "_ZNSt18condition_variable4waitERSt11unique_lockISt5mutexE" | "_ZNSt6thread4joinEv" | "clock_nanosleep"
            | "cnd_timedwait" | "cnd_wait" | "epoll_pwait" | "epoll_wait" | "nanosleep" | "pthread_barrier_wait"
            | "pthread_cond_clockwait" | "pthread_cond_timedwait" | "pthread_cond_wait" | "pthread_join"
            | "sem_clockwait" | "sem_timedwait" | "sem_wait" | "thrd_join" | "thrd_sleep" | "usleep" => Some(Wait::Usual),
            "mtx_lock" | "pthread_mutex_lock" => Some(Wait::IfLocked),
            _ => None,
        }
    }

    /// Whether the routine returns exactly once, unless the program is at fault.
    pub fn is_plain(self) -> bool {
        matches!(self, Self::Inert | Self::Fault)
    }

    /// Whether the routine can return at all.
    pub fn may_return(self) -> bool {
        !matches!(self, Self::NoReturn | Self::Fault | Self::Exit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lists_are_sorted_for_searching() {
        assert!(INERT.is_sorted() && NO_RETURN.is_sorted());
    }

    #[test]
    fn common_words_mean_something_only_in_the_c_library() {
        assert_eq!(Library::of("err", Some("GLIBC_2.2.5")), Library::NoReturn);
        assert_eq!(Library::of("err", None), Library::Foreign);
        assert_eq!(Library::of("log", Some("MYLIB_1")), Library::Foreign);
        assert_eq!(Library::of("_ZSt20__throw_length_errorPKc", Some("GLIBCXX_3.4")), Library::NoReturn);
    }
}
