//! Open files. Going past `RLIMIT_FSIZE` is an error here, where the kernel would raise a fatal signal.

use core::ffi::CStr;
use core::sync::atomic::AtomicUsize;

use super::machine::{abi, call, fallocate_arguments, syscall, transfer_arguments};
use super::{Errno, MAP_FIXED, MAP_SHARED, PROT_READ_WRITE, RLIMIT_FSIZE, Result, limit};

const O_RDWR: usize = 2;
const SEEK_DATA: usize = 3;

pub struct File {
    pub(super) descriptor: usize,
    pub(super) size_limit: usize,
}

impl File {
    /// Makes a file that only its owner can use, where there is none.
    pub fn create(path: &CStr) -> Result<Self> {
        Self::open_with(path, abi::O_CREAT | abi::O_EXCL)
    }

    /// Opens a file without harm, whatever has been put in its place.
    pub fn open(path: &CStr) -> Result<Self> {
        Self::open_with(path, abi::O_NOFOLLOW | abi::O_NONBLOCK | abi::O_NOCTTY)
    }

    fn open_with(path: &CStr, flags: usize) -> Result<Self> {
        // SAFETY: the call only reads the path.
        let descriptor =
            unsafe { syscall(call::OPEN, [path.as_ptr() as usize, flags | O_RDWR | abi::O_CLOEXEC, 0o600]) }?;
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

    /// The first offset from `offset` on that may hold anything but zeros.
    pub fn next_data(&self, offset: usize) -> usize {
        // SAFETY: the call touches no memory.
        match unsafe { syscall(call::LSEEK, [self.descriptor, offset, SEEK_DATA]) } {
            Ok(data) => data,
            Err(Errno::NO_MORE_DATA) => usize::MAX,
            Err(_) => offset,
        }
    }

    /// Maps part of the file over `address`, or anywhere.
    ///
    /// # Safety
    /// Pages at `address` must be the runtime's, and the file's contents must be valid there.
    pub unsafe fn map(&self, address: Option<usize>, offset: usize, size: usize) -> Result<usize> {
        let (address, flags) = address.map_or((0, MAP_SHARED), |address| (address, MAP_SHARED | MAP_FIXED));
        // SAFETY: the caller owns what is replaced.
        unsafe { syscall(call::MMAP, [address, size, PROT_READ_WRITE, flags, self.descriptor, offset]) }
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: the descriptor is this file's alone.
        let _ = unsafe { syscall(call::CLOSE, [self.descriptor]) };
    }
}
