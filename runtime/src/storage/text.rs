//! Paths and messages, built in fixed buffers.

use core::ffi::CStr;

use crate::system::{Errno, Result};

/// The kernel's limit on a path, with its terminator.
pub const PATH_MAX: usize = 4096;

/// Fewer than `N` bytes. Text that has grown too long is no longer a path.
#[repr(C)]
pub struct Text<const N: usize> {
    length: usize,
    bytes: [u8; N],
}

impl<const N: usize> Text<N> {
    pub const fn new() -> Self {
        Self { length: 0, bytes: [0; N] }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }

    pub fn is_too_long(&self) -> bool {
        self.length == N
    }

    pub fn truncate(&mut self, length: usize) -> &mut Self {
        self.length = self.length.min(length);
        self
    }

    pub fn clear(&mut self) -> &mut Self {
        self.truncate(0)
    }

    #[inline(never)]
    pub fn push(&mut self, bytes: &[u8]) -> &mut Self {
        for (place, byte) in self.bytes[self.length..].iter_mut().zip(bytes) {
            *place = *byte;
            self.length += 1;
        }
        self
    }

    pub fn push_number(&mut self, number: u32) -> &mut Self {
        for power in (0..=number.checked_ilog10().unwrap_or(0)).rev() {
            self.push(&[b'0' + (number / 10u32.pow(power) % 10) as u8]);
        }
        self
    }

    /// Sets the text to what `read` puts in the buffer, or to nothing if it fails.
    pub fn read_with(&mut self, read: impl FnOnce(&mut [u8]) -> Result<usize>) {
        self.length = read(&mut self.bytes).unwrap_or(0).min(N);
    }

    /// Sets the text to `path` as seen from the directory that `current` reads. It stays relative if that has no path.
    pub fn set_absolute(&mut self, path: &[u8], current: impl FnOnce(&mut [u8]) -> Result<usize>) {
        self.clear();
        if !path.starts_with(b"/") {
            self.read_with(current);
            match self.bytes() {
                b"/" => {}
                [b'/', ..] => _ = self.push(b"/"),
                _ => _ = self.clear().push(b"./"),
            }
        }
        self.push(path.strip_prefix(b"./").filter(|rest| !rest.starts_with(b"/")).unwrap_or(path));
    }

    /// Empties the text, and lends out its room.
    pub fn as_buffer(&mut self) -> &mut [u8] {
        &mut self.clear().bytes
    }

    pub fn as_path(&mut self) -> Result<&CStr> {
        *self.bytes.get_mut(self.length).ok_or(Errno::NAME_TOO_LONG)? = 0;
        CStr::from_bytes_until_nul(&self.bytes).map_err(|_| Errno::NAME_TOO_LONG)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_a_path_until_it_leaves_no_room_for_the_terminator() {
        let mut text = Text::<16>::new();
        text.push(b"a.").push_number(0).push(b".").push_number(u32::MAX).push(b"x");
        assert_eq!(text.as_path(), Ok(c"a.0.4294967295x"));
        assert_eq!(text.push(b"yz").as_path(), Err(Errno::NAME_TOO_LONG));
        assert_eq!(text.truncate(3).as_path(), Ok(c"a.0"));
    }

    #[test]
    fn paths_are_made_absolute() {
        let mut result = Text::<64>::new();
        for [current, path, expected] in [
            ["/srv", "./gzip", "/srv/gzip"],
            ["/srv", "/bin/gzip", "/bin/gzip"],
            ["/", "out", "/out"],
            ["/srv", "", "/srv/"],
            ["(unreachable)/srv", "out", "./out"],
        ] {
            result.set_absolute(path.as_bytes(), |buffer| {
                buffer[..current.len()].copy_from_slice(current.as_bytes());
                Ok(current.len())
            });
            assert_eq!(result.bytes(), expected.as_bytes());
        }
    }
}
