//! Open files. Going past `RLIMIT_FSIZE` is an error here, where the kernel would raise a fatal signal.

use core::ffi::CStr;
use core::ops::Range;
use core::sync::atomic::AtomicUsize;

use super::machine::{abi, call, fallocate_arguments, syscall, transfer_arguments};
use super::memory::{MAP_SHARED, map_unlocked};
use super::{AT_FDCWD, Errno, RLIMIT_FSIZE, Result, limit};

const O_RDWR: usize = 2;
const SEEK_DATA: usize = 3;
const SEEK_HOLE: usize = 4;

/// What `statx` tells of a file.
#[derive(Clone, Copy, Default)]
pub struct Status {
    /// Its device and its number there.
    pub identity: [u32; 4],
    pub links: u32,
    pub is_regular: bool,
}

impl Status {
    pub fn of(path: &CStr) -> Result<Self> {
        Self::at(AT_FDCWD, path)
    }

    pub(super) fn at(descriptor: usize, path: &CStr) -> Result<Self> {
        const AT_EMPTY_PATH: usize = 0x1000;
        const TYPE_LINKS_AND_NUMBER: usize = 0x105;
        #[repr(align(8))]
        struct Words([u32; 64]);
        let mut status = Words([0; _]);
        let arguments =
            [descriptor, path.as_ptr() as usize, AT_EMPTY_PATH, TYPE_LINKS_AND_NUMBER, &raw mut status as usize];
        // SAFETY: the call reads the path and writes one structure.
        unsafe { syscall(call::STATX, arguments) }?;
        let words = &status.0;
        let mode = if cfg!(target_endian = "big") { words[7] >> 16 } else { words[7] };
        let identity = [words[8], words[9], words[34], words[35]];
        Ok(Self { identity, links: words[4], is_regular: mode & 0o170000 == 0o100000 })
    }
}

/// What matters of the file system that a file is on.
#[derive(Clone, Copy, Default)]
pub struct FileSystem {
    /// It stores no blocks for a hole, and [`File::next_data`] sees what has been written through a mapping.
    pub has_holes: bool,
    pub free_bytes: u64,
}

pub struct File {
    pub(super) descriptor: usize,
    pub(super) size_limit: usize,
}

impl File {
    /// Makes a file that only its owner can use, where there is none.
    pub fn create(path: &CStr) -> Result<Self> {
        Self::open_with(path, abi::O_CREAT | abi::O_EXCL)
    }

    /// Makes such a file in `directory`, but gives it no name yet.
    pub fn create_unnamed(directory: &CStr) -> Result<Self> {
        Self::open_with(directory, abi::O_TMPFILE)
    }

    /// Its number, by which `/proc` knows it.
    pub fn descriptor(&self) -> u32 {
        self.descriptor as u32
    }

    pub fn file_system(&self) -> FileSystem {
        /// ext4, XFS, Btrfs, tmpfs and overlayfs.
        const WITH_HOLES: [u32; 5] = [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0x794c_7630];
        let mut words = [0usize; 20];
        // SAFETY: the call writes one `struct statfs`, which is no larger.
        let _ = unsafe { syscall(call::FSTATFS, [self.descriptor, &raw mut words as usize]) };
        let free_bytes = (words[1] as u64).wrapping_mul(words[abi::AVAILABLE_BLOCKS] as u64);
        FileSystem { has_holes: WITH_HOLES.contains(&(words[0] as u32)), free_bytes }
    }

    /// Makes the file this long, with a hole for what is new.
    pub fn set_size(&self, size: usize) -> Result<()> {
        self.check_size(0, size)?;
        // SAFETY: the call touches no memory.
        unsafe { syscall(call::FTRUNCATE, [self.descriptor, size]) }.map(drop)
    }

    /// Opens a file without harm, whatever has been put in its place.
    pub fn open(path: &CStr) -> Result<Self> {
        Self::open_with(path, abi::O_NOFOLLOW | abi::O_NONBLOCK | abi::O_NOCTTY)
    }

    fn open_with(path: &CStr, flags: usize) -> Result<Self> {
        Self::open_only_with(path, flags | O_RDWR)
    }

    pub fn open_to_read(path: &CStr) -> Result<Self> {
        Self::open_only_with(path, 0)
    }

    fn open_only_with(path: &CStr, flags: usize) -> Result<Self> {
        let arguments = [AT_FDCWD, path.as_ptr() as usize, flags | abi::O_CLOEXEC, 0o600];
        // SAFETY: the call only reads the path.
        let descriptor = unsafe { syscall(call::OPENAT, arguments) }?;
        Ok(Self { descriptor, size_limit: limit(RLIMIT_FSIZE) })
    }

    fn check_size(&self, offset: usize, length: usize) -> Result<()> {
        offset.checked_add(length).filter(|&end| end <= self.size_limit).map(drop).ok_or(Errno::TOO_LARGE)
    }

    /// Returns how many bytes were read.
    pub fn read(&self, offset: usize, buffer: &mut [u8]) -> Result<usize> {
        let arguments = transfer_arguments(self.descriptor, buffer.as_mut_ptr() as usize, buffer.len(), offset);
        // SAFETY: the call writes within the buffer.
        unsafe { syscall(call::PREAD, arguments) }
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.write_memory(offset, bytes.as_ptr() as usize, bytes.len())
    }

    /// Writes memory that other threads may be changing.
    pub fn write_memory(&self, offset: usize, address: usize, length: usize) -> Result<()> {
        self.check_size(offset, length)?;
        let mut done = 0;
        while done < length {
            let arguments = transfer_arguments(self.descriptor, address + done, length - done, offset + done);
            // SAFETY: the call only reads, and fails on a bad address.
            match unsafe { syscall(call::PWRITE, arguments) }? {
                0 => return Err(Errno::INPUT_OUTPUT),
                written => done += written,
            }
        }
        Ok(())
    }

    /// Gives a range its disk blocks, on the file systems that can.
    pub fn allocate(&self, offset: usize, length: usize) -> Result<()> {
        self.check_size(offset, length)?;
        // SAFETY: the call touches no memory.
        unsafe { syscall(call::FALLOCATE, fallocate_arguments(self.descriptor, offset, length)) }.map(drop)
    }

    /// Extends the file by zeros that have their blocks, so that a store through a mapping cannot meet a full disk.
    pub fn reserve(&self, offset: usize, length: usize) -> Result<()> {
        // Atomic only so that it takes no room in the image.
        static ZEROS: [AtomicUsize; 2048] = [const { AtomicUsize::new(0) }; _];
        match self.allocate(offset, length) {
            result @ (Ok(()) | Err(Errno::TOO_LARGE | Errno::NO_SPACE | Errno::OVER_QUOTA)) => result,
            Err(_) => {
                for done in (0..length).step_by(size_of_val(&ZEROS)) {
                    self.write_memory(offset + done, ZEROS.as_ptr() as usize, size_of_val(&ZEROS).min(length - done))?;
                }
                Ok(())
            }
        }
    }

    /// The first stretch from `offset` on that may hold anything but zeros. It is empty only at the end of all offsets.
    pub fn next_data(&self, offset: usize) -> Range<usize> {
        // SAFETY: the call touches no memory.
        let seek = |offset, what| unsafe { syscall(call::LSEEK, [self.descriptor, offset, what]) };
        match seek(offset, SEEK_DATA) {
            Ok(data) => data..seek(data, SEEK_HOLE).ok().filter(|&hole| hole > data).unwrap_or(usize::MAX),
            Err(Errno::NO_MORE_DATA) => usize::MAX..usize::MAX,
            Err(_) => offset..usize::MAX,
        }
    }

    /// Maps part of the file over `address`, or anywhere.
    ///
    /// # Safety
    /// Pages at `address` must be the runtime's, and the file's contents must be valid there.
    pub unsafe fn map(&self, address: Option<usize>, offset: usize, size: usize) -> Result<usize> {
        // SAFETY: the caller owns what is replaced.
        unsafe { map_unlocked(address, size, MAP_SHARED, [self.descriptor, offset]) }
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: the descriptor is this file's alone.
        let _ = unsafe { syscall(call::CLOSE, [self.descriptor]) };
    }
}
