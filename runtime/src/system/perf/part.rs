//! One event of `perf_event_open`, on one kind of core.

use core::sync::atomic::{Ordering, compiler_fence};

use super::TYPE_SOFTWARE;
use crate::interface::Event;
use crate::system::machine::{HAS_COUNTERS, abi, call, read_counter, syscall};
use crate::system::memory::MAP_SHARED;
use crate::system::{Errno, Result, limit, unmap};

const WITH_TIMES: u64 = 3;
/// `exclude_kernel` and `exclude_hv`, which are bit-fields.
const USER_ONLY: u64 = if cfg!(target_endian = "big") { 0x60u64.reverse_bits() } else { 0x60 };
const FLAG_CLOSE_ON_EXEC: usize = 8;
const IOC_ID: usize = abi::IOC_READ | size_of::<usize>() << 16 | 0x2407;
const F_DUPFD_CLOEXEC: usize = 1030;
const PROT_READ: usize = 1;
/// The offset of `data_head` in the first page, and the bytes of a sample that holds nothing.
const DATA_HEAD: usize = 1024;
const EMPTY_SAMPLE: u64 = 8;
const MAY_READ_COUNTERS: u64 = 1 << 2;

/// The start of a `struct perf_event_mmap_page`.
#[repr(C)]
#[derive(Default)]
struct Page {
    versions: [u32; 2],
    lock: u32,
    /// One more than the number of the processor's counter, or zero while the event has none.
    index: u32,
    offset: i64,
    time_enabled: u64,
    time_running: u64,
    capabilities: u64,
    width: u16,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PartReading {
    pub count: u64,
    /// How long the event has been wanted, and how long it has had a counter.
    pub enabled: u64,
    pub running: u64,
    /// It has none now, so the count may be an old one.
    pub is_idle: bool,
}

/// An open event: a mapping, which takes none of the program's descriptors, or else a descriptor. All zeros is none.
#[derive(Default)]
pub struct Part {
    page: usize,
    size: usize,
    /// Each event leaves an empty sample in a ring, whose head thus counts them.
    is_sampled: bool,
    descriptor: usize,
    /// Tells the descriptor from whatever the program may put in its place.
    id: u64,
}

impl Part {
    /// Opens `event` for the thread with this `id`, and returns its descriptor.
    fn open(event: Event, id: u32) -> Result<usize> {
        let mut attributes = [0u64; 8];
        let head = [event.source, size_of_val(&attributes) as u32];
        // SAFETY: any eight bytes are a number.
        attributes[0] = unsafe { core::mem::transmute::<[u32; 2], u64>(head) };
        attributes[1] = u64::from(event.high) << 32 | u64::from(event.low);
        attributes[4] = WITH_TIMES;
        // Software events happen in the kernel. For a user who may not count there, failing is the true answer.
        if event.source == TYPE_SOFTWARE {
            attributes[2] = 1;
        } else {
            attributes[5] = USER_ONLY;
        }
        let arguments = [attributes.as_ptr() as usize, id as usize, usize::MAX, usize::MAX, FLAG_CLOSE_ON_EXEC];
        // SAFETY: the call only reads the attributes.
        unsafe { syscall(call::PERF_EVENT_OPEN, arguments) }
    }

    /// `None` if the event cannot be read without a descriptor. Any thread may make this call.
    pub fn mapped(event: Event, id: u32, page_size: usize) -> Result<Option<Self>> {
        let is_sampled = event.source == TYPE_SOFTWARE;
        if !is_sampled && !HAS_COUNTERS {
            return Ok(None);
        }
        let (descriptor, size) = (Self::open(event, id)?, if is_sampled { 2 * page_size } else { page_size });
        // SAFETY: nothing is replaced.
        let page = unsafe { syscall(call::MMAP, [0, size, PROT_READ, MAP_SHARED, descriptor, 0]) };
        close(descriptor);
        let mut counter = Self { page: page?, size, is_sampled, ..Self::default() };
        // SAFETY: the page was just mapped.
        let capabilities = unsafe { (&raw const (*(counter.page as *const Page)).capabilities).read_volatile() };
        if !is_sampled && capabilities & MAY_READ_COUNTERS == 0 {
            counter.close(true);
            return Ok(None);
        }
        Ok(Some(counter))
    }

    /// For the calling thread.
    pub fn with_descriptor(event: Event) -> Result<Self> {
        let descriptor = Self::open(event, 0)?;
        let counter = Self::out_of_the_way(descriptor);
        close(descriptor);
        counter
    }

    /// The program goes on getting the low numbers that it would have.
    fn out_of_the_way(descriptor: usize) -> Result<Self> {
        let lowest = limit(abi::RLIMIT_NOFILE).min(1024) / 4 * 3;
        // SAFETY: the call touches no memory.
        let descriptor = unsafe { syscall(call::FCNTL, [descriptor, F_DUPFD_CLOEXEC, lowest]) }?;
        id_of(descriptor).inspect_err(|_| close(descriptor)).map(|id| Self { descriptor, id, ..Self::default() })
    }

    pub fn is_open(&self) -> bool {
        self.page != 0 || self.descriptor != 0
    }

    fn has_descriptor(&self) -> bool {
        self.descriptor != 0 && id_of(self.descriptor) == Ok(self.id)
    }

    #[inline]
    pub fn read(&self) -> Result<PartReading> {
        if self.is_sampled {
            // SAFETY: the page is mapped.
            let head = unsafe { ((self.page + DATA_HEAD) as *const u64).read_volatile() };
            return Ok(PartReading { count: head / EMPTY_SAMPLE, ..PartReading::default() });
        }
        if HAS_COUNTERS && self.page != 0 {
            // SAFETY: the page is mapped, and the kernel has allowed the counters that it names.
            return Ok(unsafe { read_page(self.page as *const Page, |number| read_counter(number)) });
        }
        if !self.has_descriptor() {
            return Err(Errno::BAD_DESCRIPTOR);
        }
        let mut values = [0u64; 3];
        // SAFETY: the call writes within the values.
        unsafe { syscall(call::READ, [self.descriptor, &raw mut values as usize, size_of_val(&values)]) }?;
        Ok(PartReading { count: values[0], enabled: values[1], running: values[2], is_idle: false })
    }

    /// `is_own` says that it was opened in this process.
    pub fn close(&mut self, is_own: bool) {
        if self.page != 0 && is_own {
            // SAFETY: only this counter points to the page.
            unsafe { unmap(self.page, self.size) };
        }
        if self.has_descriptor() {
            close(self.descriptor);
        }
        *self = Self::default();
    }
}

fn id_of(descriptor: usize) -> Result<u64> {
    let mut id = 0u64;
    // SAFETY: the request writes one number, and means nothing to other kinds of file.
    unsafe { syscall(call::IOCTL, [descriptor, IOC_ID, &raw mut id as usize]) }.map(|_| id)
}

fn close(descriptor: usize) {
    // SAFETY: the descriptor is an event's.
    let _ = unsafe { syscall(call::CLOSE, [descriptor]) };
}

/// The protocol of `linux/perf_event.h`: the kernel changes `lock` whenever it changes the rest.
///
/// # Safety
/// `page` must be readable.
#[inline]
unsafe fn read_page(page: *const Page, mut read_counter: impl FnMut(u32) -> u64) -> PartReading {
    // SAFETY: the caller vouches for the page.
    let lock = || unsafe { (&raw const (*page).lock).read_volatile() };
    loop {
        let before = lock();
        compiler_fence(Ordering::SeqCst);
        // SAFETY: as above.
        let Page { index, offset, time_enabled, time_running, capabilities, width, .. } =
            unsafe { page.read_volatile() };
        let mut count = offset;
        let is_idle = index == 0 || capabilities & MAY_READ_COUNTERS == 0;
        if !is_idle {
            let unused = 64u32.wrapping_sub(width.into());
            count = count.wrapping_add((read_counter(index - 1) as i64).wrapping_shl(unused).wrapping_shr(unused));
        }
        compiler_fence(Ordering::SeqCst);
        if lock() == before {
            return PartReading { count: count as u64, enabled: time_enabled, running: time_running, is_idle };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn page(index: u32, offset: i64) -> Page {
        Page { index, offset, capabilities: MAY_READ_COUNTERS, width: 48, ..Page::default() }
    }

    fn read(page: *const Page, counter: impl FnMut(u32) -> u64) -> PartReading {
        // SAFETY: the tests pass pages of their own.
        unsafe { read_page(page, counter) }
    }

    #[test]
    fn the_count_rises_by_one_as_a_narrow_counter_wraps_around() {
        let counts = [0xffff_ffff_fffe, 0xffff_ffff_ffff, 0, 1].map(|raw| read(&page(3, 1000), |_| raw).count);
        assert_eq!(counts, [998, 999, 1000, 1001]);
    }

    #[test]
    fn a_change_during_the_reading_makes_it_start_again() {
        let mut moving = page(1, 100);
        let mut asked = std::vec::Vec::new();
        let moving = &raw mut moving;
        let reading = read(moving, |number| {
            asked.push(number);
            if number == 0 {
                // SAFETY: this plays the kernel, which moves the event to another counter.
                unsafe { moving.write_volatile(Page { lock: 2, ..page(5, 700) }) };
            }
            7
        });
        assert_eq!((reading.count, asked), (707, [0, 4].into()));
    }

    #[test]
    fn an_event_without_a_counter_has_its_offset_and_is_idle() {
        let waiting = Page { time_enabled: 20, time_running: 10, ..page(0, 55) };
        let expected = PartReading { count: 55, enabled: 20, running: 10, is_idle: true };
        assert_eq!(read(&waiting, |_| panic!("there is no counter")), expected);
    }
}
