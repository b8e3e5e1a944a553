//! What the kernel tells a new program on its stack.

use core::ffi::CStr;
use core::sync::atomic::AtomicUsize;

use crate::config;
use crate::interface::{AT_PROFILES, Config};
use crate::system::{self, Program};

const AT_PHDR: usize = 3;
const AT_PHNUM: usize = 5;
const AT_PAGESZ: usize = 6;
const AT_BASE: usize = 7;
const AT_FLAGS: usize = 8;
const AT_SECURE: usize = 23;
const AT_EXECFN: usize = 31;
/// Tags of the auxiliary vector are below this, and pointers are not.
const TAG_LIMIT: usize = 4096;
/// Strings this near above the start of the stack are on the stack too.
const NEAR: usize = 64 << 10;

#[derive(Default)]
pub struct Environment<'stack> {
    /// Where profiles are to go, or nothing.
    pub directory: &'stack [u8],
    /// Whether `eelrs run --follow` has named that, which removes it when its command has ended.
    pub is_followed: bool,
    /// The path that was given to `exec`, or nothing.
    pub invoked: &'stack [u8],
    /// Whether the kernel loaded an interpreter. It did not for `ld.so program`.
    pub has_interpreter: bool,
    /// Whether the program has no more privileges than whoever chose its environment.
    pub is_trusted: bool,
    pub page_size: usize,
    pub program: Program,
    /// The values of the auxiliary vector's terminator and of `AT_FLAGS`, which the kernel sets to zero and nothing reads.
    pub spare_words: [Option<&'static AtomicUsize>; 2],
    /// The loader's name for this file, if it is a library and the name can be found.
    pub library: Option<&'stack [u8]>,
}

impl Environment<'_> {
    /// `variables` is the C library's list of them, or zero. The program may have changed that, and have written a title
    /// over the first list's strings.
    ///
    /// # Safety
    /// `stack` must point to the argument count of a new program, followed by all that the ABI puts there.
    pub unsafe fn read(stack: *const usize, variables: usize) -> Self {
        let mut environment = Self::default();
        // SAFETY: each list is read only up to its terminator, and holds pointers to C strings where it is taken to.
        unsafe {
            let string = |pointer: usize| CStr::from_ptr(pointer as *const _).to_bytes();
            let mut word = stack.add(*stack + 2);
            let mut variable = if variables == 0 { word } else { variables as *const usize };
            while *variable != 0 {
                // By the time of a `dlopen`, `putenv` may have left pointers to memory that has gone.
                if (variable.read().wrapping_sub(stack as usize) < NEAR || system::is_readable(*variable))
                    && let Some(directory) = string(*variable).strip_prefix(b"EELRS_PROFILE=")
                {
                    environment.directory = directory;
                    break;
                }
                variable = variable.add(1);
            }
            // The loader and constructors remove variables in place, which leaves words behind the terminator.
            while *word == 0 || *word >= TAG_LIMIT {
                word = word.add(1);
            }
            while *word != 0 {
                match (*word, *word.add(1)) {
                    (AT_PHDR, address) => environment.program.headers = address,
                    (AT_PHNUM, count) => environment.program.count = count,
                    (AT_PAGESZ, size) => environment.page_size = size,
                    (AT_BASE, base) => environment.has_interpreter = base != 0,
                    (AT_FLAGS, _) => environment.spare_words[1] = Some(AtomicUsize::from_ptr(word.add(1).cast_mut())),
                    (AT_SECURE, secure) => environment.is_trusted = secure == 0,
                    (AT_EXECFN, path @ 1..) => environment.invoked = string(path),
                    (AT_PROFILES, path) => (environment.directory, environment.is_followed) = (string(path), true),
                    _ => {}
                }
                word = word.add(2);
            }
            environment.spare_words[0] = Some(AtomicUsize::from_ptr(word.add(1).cast_mut()));
        }
        environment
    }

    /// Adds [`Self::library`].
    ///
    /// # Safety
    /// If this file is a library, the loader must not be changing its list of files.
    pub unsafe fn with_library(self) -> Self {
        let library = match config::own() {
            config if !config.has(Config::LIBRARY) => None,
            // The loader runs before it has a list.
            config if config.has(Config::STATIC) && self.has_interpreter => self.program.interpreter(),
            config if config.has(Config::STATIC) => Some(self.invoked),
            // SAFETY: the caller vouches for the list.
            _ => unsafe { self.program.path_of(config::address(), config::bias()) },
        };
        Self { library, ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_auxiliary_vector_is_found_behind_removed_variables() {
        let [program, other, profile] =
            [c"./gzip", c"EELRS_PROFILES=x", c"EELRS_PROFILE=out"].map(|s| s.as_ptr() as usize);
        for (leftovers, secure) in [(&[][..], 0), (&[0, 0], 1), (&[other, 0], 0)] {
            let lists = [1, program, 0, other, profile, 0];
            let vector = [AT_PAGESZ, 8192, AT_BASE, 0, AT_SECURE, secure, AT_EXECFN, program, 0, 0];
            let stack = [&lists, leftovers, &vector].concat();
            // SAFETY: the words are laid out as the ABI says.
            let found = unsafe { Environment::read(stack.as_ptr(), 0) };
            assert_eq!((found.directory, found.invoked, found.page_size), (&b"out"[..], &b"./gzip"[..], 8192));
            assert_eq!((found.has_interpreter, found.is_trusted), (false, secure == 0));
            assert!(core::ptr::eq(found.spare_words[0].unwrap().as_ptr(), stack.last().unwrap()));
        }
    }
}
