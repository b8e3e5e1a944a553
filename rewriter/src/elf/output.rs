//! The bytes of a new file, in the parts that they were made in. Joining those would take as much memory again.

use std::io::{self, Write};

/// A file that is not yet on disk.
#[derive(Clone, Debug, Default)]
pub struct Output {
    /// Its start, with the headers and the original. Only that is changed once it is there.
    pub(super) head: Vec<u8>,
    rest: Vec<Vec<u8>>,
    rest_size: u64,
}

impl Output {
    pub(super) fn starting_with(head: Vec<u8>) -> Self {
        Self { head, ..Self::default() }
    }

    /// Its bytes in all.
    pub fn size(&self) -> u64 {
        self.head.len() as u64 + self.rest_size
    }

    /// Writes it all.
    pub fn write_to(&self, out: &mut dyn Write) -> io::Result<()> {
        out.write_all(&self.head)?;
        self.rest.iter().try_for_each(|part| out.write_all(part))
    }

    /// Its bytes in one piece.
    pub fn join(&mut self) -> &[u8] {
        self.head.reserve_exact(std::mem::take(&mut self.rest_size) as usize);
        for part in self.rest.drain(..) {
            self.head.extend_from_slice(&part);
        }
        &self.head
    }

    /// The same, to keep.
    pub fn into_bytes(mut self) -> Vec<u8> {
        self.join();
        self.head
    }

    pub(super) fn append(&mut self, part: Vec<u8>) {
        self.rest_size += part.len() as u64;
        self.rest.push(part);
    }

    /// Appends zeros, unless it has this size already.
    pub(super) fn pad_to(&mut self, size: u64) {
        self.append(vec![0; size.saturating_sub(self.size()) as usize]);
    }

    /// Puts `parts` at `offset`: over bytes of the head, or else behind all that is there.
    pub(super) fn put(&mut self, mut offset: u64, parts: Vec<Vec<u8>>) {
        if offset >= self.head.len() as u64 {
            assert!(offset >= self.size(), "sections are added in the order of their offsets");
            self.pad_to(offset);
            for part in parts {
                self.append(part);
            }
            return;
        }
        for part in parts {
            self.head[offset as usize..][..part.len()].copy_from_slice(&part);
            offset += part.len() as u64;
        }
    }
}
