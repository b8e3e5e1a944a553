//! The CRC-32 of zlib. An image can depend on no crate, so it is written out here.

use super::Header;

const POLYNOMIAL: u32 = 0xedb8_8320;

/// The remainder of each byte.
static TABLE: [u32; 256] = {
    let mut table = [0; 256];
    let mut byte = 0;
    while byte < table.len() {
        let mut remainder = byte as u32;
        let mut bit = 0;
        while bit < 8 {
            remainder = (remainder >> 1) ^ (POLYNOMIAL * (remainder & 1));
            bit += 1;
        }
        table[byte] = remainder;
        byte += 1;
    }
    table
};

/// The checksum of the bytes so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Checksum(pub u32);

impl Checksum {
    /// The checksum once `bytes` have followed.
    #[inline(never)]
    #[must_use]
    pub fn then(self, bytes: &[u8]) -> Self {
        let mut remainder = !self.0;
        for &byte in bytes {
            remainder = (remainder >> 8) ^ TABLE[usize::from(remainder as u8 ^ byte)];
        }
        Self(!remainder)
    }
}

impl Header {
    /// This header with its [`checksum`](Self::checksum), given that of all the bytes after it.
    #[must_use]
    pub fn sealed(self, rest: Checksum) -> Self {
        let checksum = rest.then(&self.to_bytes()[..core::mem::offset_of!(Self, checksum)]).0;
        Self { checksum, ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_give_the_standard_check_value() {
        assert_eq!(Checksum::default().then(b"1234").then(b"").then(b"56789"), Checksum(0xcbf4_3926));
    }
}
