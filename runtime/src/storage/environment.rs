//! What the kernel tells a new program on its stack.

use core::ffi::CStr;

const AT_PAGESZ: usize = 6;
const AT_BASE: usize = 7;
const AT_SECURE: usize = 23;
const AT_EXECFN: usize = 31;
/// Tags of the auxiliary vector are below this, and pointers are not.
const TAG_LIMIT: usize = 4096;

#[derive(Debug, Default, PartialEq)]
pub struct Environment<'stack> {
    /// `$EELRS_PROFILE`, or nothing.
    pub directory: &'stack [u8],
    /// The path that was given to `exec`, or nothing.
    pub invoked: &'stack [u8],
    /// Whether the kernel loaded an interpreter. It did not for `ld.so program`.
    pub has_interpreter: bool,
    /// Whether the program has no more privileges than whoever chose its environment.
    pub is_trusted: bool,
    pub page_size: usize,
}

impl Environment<'_> {
    /// # Safety
    /// `stack` must point to the argument count of a new program, followed by all that the ABI puts there.
    pub unsafe fn read(stack: *const usize) -> Self {
        let mut environment = Self::default();
        // SAFETY: each list is read only up to its terminator, and holds pointers to C strings where it is taken to.
        unsafe {
            let string = |pointer: usize| CStr::from_ptr(pointer as *const _).to_bytes();
            let mut word = stack.add(*stack + 2);
            let mut directory = None;
            while *word != 0 {
                directory = directory.or(string(*word).strip_prefix(b"EELRS_PROFILE="));
                word = word.add(1);
            }
            environment.directory = directory.unwrap_or_default();
            // The loader and constructors remove variables in place, which leaves words behind the terminator.
            while *word == 0 || *word >= TAG_LIMIT {
                word = word.add(1);
            }
            while *word != 0 {
                match (*word, *word.add(1)) {
                    (AT_PAGESZ, size) => environment.page_size = size,
                    (AT_BASE, base) => environment.has_interpreter = base != 0,
                    (AT_SECURE, secure) => environment.is_trusted = secure == 0,
                    (AT_EXECFN, path @ 1..) => environment.invoked = string(path),
                    _ => {}
                }
                word = word.add(2);
            }
        }
        environment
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
            let expected = Environment {
                directory: b"out",
                invoked: b"./gzip",
                has_interpreter: false,
                is_trusted: secure == 0,
                page_size: 8192,
            };
            // SAFETY: the words are laid out as the ABI says.
            assert_eq!(unsafe { Environment::read(stack.as_ptr()) }, expected);
        }
    }
}
