//! Samples all that this process starts, into a perf.data.
//!
//! The events are opened on eelrs itself, disabled. Children inherit them, and `exec` turns them on. Each processor has
//! a ring, which a thread copies to the file.

use std::fs::{File, OpenOptions};
use std::io::{self, BufWriter, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{self, JoinHandle};
use std::{ptr, slice};

use anyhow::{Context, Result, anyhow};
use eelrs_runtime::interface::Event;
use perf_event_open_sys::bindings::{self as perf, perf_event_attr, perf_event_mmap_page};

use super::host::HOST;

/// Samples a second. It is no multiple of any timer's rate.
const FREQUENCY: u64 = 1999;
/// Enough of the stack for the way out of most library calls.
const STACK_BYTES: u32 = 1024;
/// The most that a user may lock for each processor, by default.
const RING_BYTES: usize = 512 << 10;
/// Each time that the file has grown by this, half as many samples are kept.
const GROWTH: u64 = 128 << 20;
/// In a sample, after its header, address, ids and time.
const PERIOD_OFFSET: usize = 32;
/// Records that only perf's files have.
const RECORD_ATTRIBUTES: u32 = 64;
const RECORD_END_OF_ROUND: u32 = 68;

pub struct Sampler {
    path: PathBuf,
    /// Closing it stops the thread.
    stop: io::PipeWriter,
    thread: JoinHandle<io::Result<()>>,
}

impl Sampler {
    /// `None` stands for time.
    pub fn start(event: Option<Event>, path: PathBuf) -> Result<Self> {
        let mut attributes = attributes(event);
        let mut rings = Ring::for_each_processor(&mut attributes);
        if rings.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied) {
            attributes.set_exclude_kernel(1);
            rings = Ring::for_each_processor(&mut attributes);
        }
        let rings = rings.map_err(|error| match error.raw_os_error() {
            Some(libc::EACCES | libc::EPERM) => {
                anyhow!("the system forbids it; lower /proc/sys/kernel/perf_event_paranoid to 2")
            }
            Some(libc::ENOENT | libc::ENODEV | libc::EOPNOTSUPP) => anyhow!("this machine has no such counter"),
            _ => anyhow!("perf_event_open failed: {error}"),
        })?;
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path)?;
        let mut recording =
            Recording { file: BufWriter::new(file), written: 0, seen: 0, record: Vec::with_capacity(1 << 16) };
        recording.begin(&attributes)?;
        let (stopped, stop) = io::pipe()?;
        let thread = without_signals(|| thread::Builder::new().spawn(move || recording.drain(&rings, &stopped)))?;
        Ok(Self { path, stop, thread })
    }

    /// Returns the path of the finished file.
    pub fn finish(self) -> Result<PathBuf> {
        drop(self.stop);
        self.thread.join().expect("the sampler does not panic").with_context(|| self.path.display().to_string())?;
        Ok(self.path)
    }
}

fn attributes(event: Option<Event>) -> perf_event_attr {
    let software = |config: u32| (perf::PERF_TYPE_SOFTWARE, u64::from(config));
    let (kind, config) =
        match event.map_or((Event::TASK_CLOCK, 0), |it| (it.source, u64::from(it.high) << 32 | u64::from(it.low))) {
            (Event::TASK_CLOCK, _) => software(perf::PERF_COUNT_SW_CPU_CLOCK),
            (Event::PAGE_FAULTS, _) => software(perf::PERF_COUNT_SW_PAGE_FAULTS),
            (Event::MINOR_FAULTS, _) => software(perf::PERF_COUNT_SW_PAGE_FAULTS_MIN),
            (Event::MAJOR_FAULTS, _) => software(perf::PERF_COUNT_SW_PAGE_FAULTS_MAJ),
            (Event::CONTEXT_SWITCHES, _) => software(perf::PERF_COUNT_SW_CONTEXT_SWITCHES),
            other => other,
        };
    let fields = perf::PERF_SAMPLE_IP | perf::PERF_SAMPLE_TID | perf::PERF_SAMPLE_TIME | perf::PERF_SAMPLE_PERIOD;
    let mut attributes = perf_event_attr {
        type_: kind,
        size: perf::PERF_ATTR_SIZE_VER5,
        config,
        sample_type: (fields | perf::PERF_SAMPLE_REGS_USER | perf::PERF_SAMPLE_STACK_USER).into(),
        sample_regs_user: HOST.sampled_registers,
        sample_stack_user: STACK_BYTES,
        ..perf_event_attr::default()
    };
    attributes.__bindgen_anon_1.sample_freq = FREQUENCY;
    attributes.__bindgen_anon_2.wakeup_watermark = RING_BYTES as u32 / 4;
    for set in [
        perf_event_attr::set_freq,
        perf_event_attr::set_watermark,
        perf_event_attr::set_disabled,
        perf_event_attr::set_inherit,
        perf_event_attr::set_enable_on_exec,
        perf_event_attr::set_exclude_hv,
        perf_event_attr::set_mmap,
        perf_event_attr::set_comm,
        perf_event_attr::set_comm_exec,
        perf_event_attr::set_task,
        perf_event_attr::set_sample_id_all,
    ] {
        set(&mut attributes, 1);
    }
    attributes
}

/// Signals are for the main thread, and one that it starts meanwhile has them blocked for good.
fn without_signals<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the calls only write the two sets, and change this thread's mask.
    unsafe {
        let [mut all, mut earlier]: [libc::sigset_t; 2] = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut earlier);
        let result = work();
        libc::pthread_sigmask(libc::SIG_SETMASK, &earlier, ptr::null_mut());
        result
    }
}

/// A page that describes the ring, and then the ring. It stays mapped until eelrs ends.
struct Ring {
    descriptor: OwnedFd,
    address: usize,
}

impl Ring {
    /// Passes over the processors that are offline or lack the event, unless all are such.
    fn for_each_processor(attributes: &mut perf_event_attr) -> io::Result<Vec<Self>> {
        // SAFETY: the call takes no pointers.
        let processors = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_CONF) } as i32;
        let (mut rings, mut absence) = (Vec::new(), None);
        for processor in 0..processors {
            match Self::open(attributes, processor) {
                Ok(ring) => rings.push(ring),
                Err(error) if matches!(error.raw_os_error(), Some(libc::ENODEV | libc::ENOENT)) => {
                    absence = Some(error)
                }
                Err(error) => return Err(error),
            }
        }
        absence.filter(|_| rings.is_empty()).map_or(Ok(rings), Err)
    }

    fn open(attributes: &mut perf_event_attr, processor: i32) -> io::Result<Self> {
        // SAFETY: the call reads the attributes, the descriptor is new, and the mapping replaces nothing.
        unsafe {
            let number =
                perf_event_open_sys::perf_event_open(attributes, 0, processor, -1, perf::PERF_FLAG_FD_CLOEXEC.into());
            if number < 0 {
                return Err(io::Error::last_os_error());
            }
            let descriptor = OwnedFd::from_raw_fd(number);
            let (size, access) = (rustix::param::page_size() + RING_BYTES, libc::PROT_READ | libc::PROT_WRITE);
            match libc::mmap(ptr::null_mut(), size, access, libc::MAP_SHARED, number, 0) {
                libc::MAP_FAILED => Err(io::Error::other("no more memory may be locked; raise perf_event_mlock_kb")),
                address => Ok(Self { descriptor, address: address as usize }),
            }
        }
    }

    /// Where the kernel has written up to, and where it may write up to.
    fn head_and_tail(&self) -> [&AtomicU64; 2] {
        let page = self.address as *mut perf_event_mmap_page;
        // SAFETY: the page stays mapped, and the kernel treats these two as atomic.
        unsafe { [&raw mut (*page).data_head, &raw mut (*page).data_tail].map(|it| AtomicU64::from_ptr(it)) }
    }

    /// Puts so many bytes into `buffer`, from a `position` between the tail and the head.
    fn read(&self, position: u64, length: usize, buffer: &mut Vec<u8>) {
        let start = position as usize % RING_BYTES;
        let before_wrap = length.min(RING_BYTES - start);
        let ring = (self.address + rustix::param::page_size()) as *const u8;
        buffer.clear();
        for (offset, size) in [(start, before_wrap), (0, length - before_wrap)] {
            // SAFETY: that is within the ring, and the kernel leaves it alone until the tail has passed.
            buffer.extend_from_slice(unsafe { slice::from_raw_parts(ring.add(offset), size) });
        }
    }
}

/// A file in the form that perf writes to a pipe.
struct Recording {
    file: BufWriter<File>,
    written: u64,
    /// The samples so far, kept or not.
    seen: u64,
    record: Vec<u8>,
}

impl Recording {
    fn begin(&mut self, attributes: &perf_event_attr) -> io::Result<()> {
        self.file.write_all(b"PERFILE2")?;
        self.file.write_all(&16u64.to_ne_bytes())?;
        // SAFETY: the structure is at least that long, and has no padding.
        let bytes = unsafe { slice::from_raw_parts(ptr::from_ref(attributes).cast(), attributes.size as usize) };
        self.write_own(RECORD_ATTRIBUTES, bytes)
    }

    fn write_own(&mut self, kind: u32, contents: &[u8]) -> io::Result<()> {
        for part in [&kind.to_ne_bytes()[..], &[0; 2], &(8 + contents.len() as u16).to_ne_bytes(), contents] {
            self.file.write_all(part)?;
        }
        Ok(())
    }

    /// Once it waits, this takes no lock, so the main thread may fork.
    fn drain(mut self, rings: &[Ring], stopped: &io::PipeReader) -> io::Result<()> {
        let descriptors = [stopped.as_raw_fd()].into_iter().chain(rings.iter().map(|ring| ring.descriptor.as_raw_fd()));
        let mut watched: Vec<_> = descriptors.map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 }).collect();
        while watched[0].revents == 0 {
            // SAFETY: the call writes within the list.
            unsafe { libc::poll(watched.as_mut_ptr(), watched.len() as libc::nfds_t, -1) };
            rings.iter().try_for_each(|ring| self.empty(ring))?;
            self.write_own(RECORD_END_OF_ROUND, &[])?;
        }
        self.file.flush()
    }

    fn empty(&mut self, ring: &Ring) -> io::Result<()> {
        let [head, tail] = ring.head_and_tail();
        let (mut position, end) = (tail.load(Ordering::Relaxed), head.load(Ordering::Acquire));
        while position < end {
            ring.read(position, 8, &mut self.record);
            let size = u16::from_ne_bytes([self.record[6], self.record[7]]);
            ring.read(position, size.into(), &mut self.record);
            position += u64::from(size);
            if !self.record.starts_with(&perf::PERF_RECORD_SAMPLE.to_ne_bytes()) || self.keep_sample() {
                self.file.write_all(&self.record)?;
                self.written += u64::from(size);
            }
        }
        tail.store(position, Ordering::Release);
        Ok(())
    }

    /// A sample that is kept stands for those that are not, so the file of a long run stays small.
    fn keep_sample(&mut self) -> bool {
        let stride = 1u64 << (self.written / GROWTH).min(32);
        if let Some(period) = self.record[PERIOD_OFFSET..].first_chunk_mut() {
            *period = u64::from_ne_bytes(*period).saturating_mul(stride).to_ne_bytes();
        }
        self.seen += 1;
        self.seen.is_multiple_of(stride)
    }
}
