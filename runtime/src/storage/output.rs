//! The bytes of a compact profile, on their way to a file.

use crate::format::{Checksum, Header, Sink};
use crate::system::{File, Result};

/// Buffers a file, or without one drops what it gets. The first error sticks.
pub struct Output<'a> {
    file: Option<&'a File>,
    buffer: &'a mut [u8],
    /// Bytes in the file.
    written: usize,
    /// Bytes in the buffer.
    pending: usize,
    /// Of the bytes in the file, less the header.
    checksum: Checksum,
    outcome: Result<()>,
}

impl<'a> Output<'a> {
    /// Leaves room for a header.
    pub fn new(file: Option<&'a File>, buffer: &'a mut [u8]) -> Self {
        Self { file, buffer, written: 0, pending: Header::SIZE, checksum: Checksum::default(), outcome: Ok(()) }
    }

    /// The checksum with the bytes in the buffer.
    fn checksum_so_far(&self) -> Checksum {
        let start = if self.written == 0 { Header::SIZE } else { 0 };
        self.checksum.then(&self.buffer[start..self.pending])
    }

    #[inline(never)]
    fn drain(&mut self) {
        if let (Some(file), Ok(())) = (self.file, self.outcome) {
            // ext4 starts writing a file out, within the rename, if it replaces another and still lacks blocks.
            let _ = file.allocate(self.written, self.pending);
            self.outcome = file.write(self.written, &self.buffer[..self.pending]);
        }
        self.written += core::mem::take(&mut self.pending);
    }

    /// Ends the file, and puts `header` in the room that was left for it.
    pub fn finish(&mut self, header: Header) -> Result<()> {
        let size = (self.written + self.pending) as u64;
        let header = &Header { size, ..header }.sealed(self.checksum_so_far()).to_bytes();
        if self.written == 0 {
            self.buffer[..Header::SIZE].copy_from_slice(header);
        } else if let Some(file) = self.file {
            self.outcome = self.outcome.and_then(|()| file.write(0, header));
        }
        self.drain();
        self.outcome
    }
}

impl Sink for &mut Output<'_> {
    fn push(&mut self, byte: u8) {
        if self.pending >= self.buffer.len() {
            self.checksum = self.checksum_so_far();
            self.drain();
        }
        self.buffer[self.pending] = byte;
        self.pending += 1;
    }
}
