//! Joins the samples of a perf.data with a profile.
//!
//! A sample has an address in a process. The `processes` lead from there to a place in a file, and the `files` on to a
//! counted instruction, a probe or code without probes. From the last, `unwinding` finds the counted caller.

mod files;
mod perf_data;
mod processes;
mod shadows;
mod unwinding;

use std::collections::BTreeMap;
use std::path::Path;

use linux_perf_data::linux_perf_event_reader::{CpuMode, EventRecord, Mmap2FileId, SampleRecord};
use rustc_hash::FxHashMap;

use self::files::{Files, Place};
use self::perf_data::{Event, PerfData};
use self::processes::{Mapping, Processes};
use self::unwinding::Stack;
use crate::model::{Elsewhere, Hits, Profile, RoutineKey, Samples, add};
use crate::{Error, Result, SampleFault};

/// The search for a counted caller ends after so many frames.
const MOST_FRAMES: usize = 64;
const KERNEL: &str = "[kernel]";

/// The samples that the file at `path` has of the processes of `profile`. `event` names them, if the file does not.
pub fn join(profile: &Profile, path: &Path, event: Option<&str>) -> Result<Samples> {
    let at_fault = |fault| Error::BadSamples(path.into(), fault);
    let bytes = crate::file::map_file(path).map_err(|error| Error::Unreadable(path.into(), error))?;
    let data = PerfData::open(&bytes).map_err(at_fault)?;
    let Event { name, is_time, .. } = data.event.clone();
    let name = if is_time { "time".into() } else { name.or(event.map(String::from)).unwrap_or("events".into()) };
    let mut joiner = Joiner {
        files: Files::new(profile, data.build_ids()),
        processes: Processes::default(),
        event: data.event.clone(),
        samples: Samples { event: name, is_time, ..Samples::default() },
        elsewhere: BTreeMap::new(),
        in_probes: BTreeMap::new(),
    };
    data.read(|record| joiner.take(record)).map_err(at_fault)?;
    if !joiner.files.has_profiled() {
        return Err(at_fault(SampleFault::OtherFiles(profile.object_paths())));
    }
    Ok(joiner.finish(profile))
}

struct Joiner<'a> {
    files: Files<'a>,
    processes: Processes,
    event: Event,
    samples: Samples,
    /// By file and routine.
    elsewhere: BTreeMap<(String, String), Uncounted>,
    /// Those in the probes of each routine.
    in_probes: BTreeMap<RoutineKey, Hits>,
}

#[derive(Default)]
struct Uncounted {
    hits: Hits,
    callers: FxHashMap<(usize, u64), Hits>,
}

impl Joiner<'_> {
    fn take(&mut self, record: EventRecord<'_>) -> std::result::Result<(), SampleFault> {
        let (pid, addresses, offset, path, build_id) = match record {
            EventRecord::Mmap(it) => (it.pid, (it.address, it.length), it.page_offset, it.path, None),
            EventRecord::Mmap2(it) => {
                let build_id = if let Mmap2FileId::BuildId(id) = it.file_id { Some(id) } else { None };
                (it.pid, (it.address, it.length), it.page_offset, it.path, build_id)
            }
            other => {
                match other {
                    EventRecord::Sample(sample) => self.add_sample(&sample)?,
                    EventRecord::Fork(fork) => self.processes.fork(fork.ppid, fork.pid),
                    EventRecord::Comm(comm) if comm.is_execve => self.processes.exec(comm.pid),
                    EventRecord::Lost(lost) => add(&mut self.samples.lost, lost.count),
                    _ => {}
                }
                return Ok(());
            }
        };
        let file = self.files.open(&path.as_slice(), build_id);
        let (start, length) = addresses;
        let mapping = Mapping { addresses: start..start.saturating_add(length), offset, file };
        self.processes.map(pid, mapping, self.files.is_profiled(file));
        Ok(())
    }

    fn add_sample(&mut self, sample: &SampleRecord<'_>) -> std::result::Result<(), SampleFault> {
        let (Some(pid), Some(address)) = (sample.pid, sample.ip) else { return Ok(()) };
        if !self.processes.is_profiled(pid) {
            return Ok(());
        }
        let hits = Hits { amount: sample.period.unwrap_or(self.event.period), samples: 1 };
        let place = match self.processes.locate(pid, address) {
            _ if sample.cpu_mode != CpuMode::User => Place::Elsewhere(KERNEL.into(), KERNEL.into()),
            Some((file, offset)) => self.files.place(file, offset, self.event.has_skid)?,
            None => Place::Elsewhere(files::UNKNOWN.into(), files::UNKNOWN.into()),
        };
        let caller = match place {
            Place::Elsewhere(..) => self.caller(pid, sample)?,
            _ => None,
        };
        if let Place::Probe(Some((routine, _))) = place {
            self.in_probes.entry(routine).or_default().add(hits);
        }
        match (place, caller) {
            // The second is work that the kernel does for the runtime.
            (Place::Probe(_), _) | (_, Some(Place::Probe(None))) => {
                self.samples.in_probes.add(hits);
                return Ok(());
            }
            (Place::Counted(routine, address), _) => self.sampled(routine, address).own.add(hits),
            (Place::Elsewhere(object, function), caller) => {
                let uncounted = self.elsewhere.entry((object, function)).or_default();
                uncounted.hits.add(hits);
                if let Some(Place::Counted(routine, address) | Place::Probe(Some((routine, address)))) = caller {
                    uncounted.callers.entry((routine.0, address)).or_default().add(hits);
                    self.sampled(routine, address).in_calls.add(hits);
                }
            }
        }
        self.samples.total.add(hits);
        Ok(())
    }

    fn sampled(&mut self, routine: RoutineKey, address: u64) -> &mut crate::model::Sampled {
        self.samples.routines.entry(routine).or_default().entry(address).or_default()
    }

    /// The innermost frame of the sample's stack that is counted, or is the runtime's.
    fn caller(&mut self, pid: i32, sample: &SampleRecord<'_>) -> std::result::Result<Option<Place>, SampleFault> {
        let Some(mut stack) = self.files.machine().and_then(|machine| Stack::of(sample, machine)) else {
            return Ok(None);
        };
        for _ in 0..MOST_FRAMES {
            let Some((file, offset)) = self.processes.locate(pid, stack.instruction) else { break };
            match self.files.place(file, offset, false)? {
                Place::Elsewhere(..) => {}
                place => return Ok(Some(place)),
            }
            if self.files.unwind(file, offset, &mut stack).is_none() {
                break;
            }
        }
        Ok(None)
    }

    fn finish(mut self, profile: &Profile) -> Samples {
        for ((position, routine), hits) in self.in_probes.into_iter().filter(|_| self.event.is_time) {
            shadows::give_back(&mut self.samples, (position, &profile.objects[position]), routine, hits);
        }
        for ((object, function), Uncounted { hits, callers }) in self.elsewhere {
            let caller = callers.into_iter().max_by_key(|&(place, hits)| (hits, place)).map(|(place, _)| place);
            self.samples.elsewhere.push(Elsewhere { object, function, hits, caller });
        }
        self.samples
    }
}
