//! The records of a perf.data, in the order of their times.

use std::io::Cursor;

use linux_perf_data::linux_perf_event_reader::{
    EventRecord, IpSkidConstraint, PerfEventType, SamplingPolicy, SoftwareCounterType,
};
use linux_perf_data::{AttributeDescription, Feature, PerfFileReader, PerfFileRecord};
use rustc_hash::FxHashMap;

use crate::SampleFault;

/// What was sampled.
#[derive(Clone)]
pub(super) struct Event {
    pub name: Option<String>,
    pub is_time: bool,
    /// A sample has the address of the instruction after the one that it is about.
    pub has_skid: bool,
    /// What a sample stands for, unless it says so itself.
    pub period: u64,
}

pub(super) struct PerfData<'a> {
    reader: PerfFileReader<Cursor<&'a [u8]>>,
    /// The first that the file has.
    pub event: Event,
    /// For each of the file's events, whether it is that one. A hybrid processor has it once for each kind of core.
    is_wanted: Vec<bool>,
}

impl<'a> PerfData<'a> {
    pub fn open(bytes: &'a [u8]) -> Result<Self, SampleFault> {
        let reader = match Layout::of(bytes)? {
            Layout::Pipe => PerfFileReader::parse_pipe(Cursor::new(bytes)),
            Layout::File => PerfFileReader::parse_file(Cursor::new(bytes)),
        };
        let reader = reader.map_err(|_| SampleFault::Damaged)?;
        if reader.perf_file.features().has_feature(Feature::COMPRESSED) {
            return Err(SampleFault::Compressed);
        }
        let all = reader.perf_file.event_attributes();
        let is_dummy =
            |it: &AttributeDescription| matches!(it.attr.type_, PerfEventType::Software(SoftwareCounterType::Dummy));
        let first = all.iter().find(|it| !is_dummy(it)).ok_or(SampleFault::Damaged)?;
        let is_wanted = all.iter().map(|it| !is_dummy(it) && plain_name(it) == plain_name(first)).collect();

        let attributes = &first.attr;
        let is_time = matches!(
            attributes.type_,
            PerfEventType::Software(SoftwareCounterType::CpuClock | SoftwareCounterType::TaskClock)
        );
        let is_precise = matches!(attributes.type_, PerfEventType::Software(_))
            || !matches!(attributes.flags.ip_skid_constraint(), IpSkidConstraint::ArbitrarySkid);
        let period = if let SamplingPolicy::Period(period) = attributes.sampling_policy { period.get() } else { 1 };
        let event =
            Event { name: plain_name(first).map(String::from), is_time, has_skid: is_time || !is_precise, period };
        Ok(Self { reader, event, is_wanted })
    }

    /// By the path of the file.
    pub fn build_ids(&self) -> FxHashMap<Vec<u8>, Vec<u8>> {
        let files = self.reader.perf_file.build_ids().unwrap_or_default();
        files.into_values().map(|file| (file.path, file.build_id)).collect()
    }

    /// Visits all records but the samples of other events.
    pub fn read(self, mut visit: impl FnMut(EventRecord<'_>) -> Result<(), SampleFault>) -> Result<(), SampleFault> {
        let PerfFileReader { mut perf_file, mut record_iter } = self.reader;
        while let Some(next) = record_iter.next_record(&mut perf_file).map_err(|_| SampleFault::Damaged)? {
            let PerfFileRecord::EventRecord { attr_index, record } = next else { continue };
            let record = record.parse().map_err(|_| SampleFault::Damaged)?;
            if self.is_wanted[attr_index] || !matches!(record, EventRecord::Sample(_)) {
                visit(record)?;
            }
        }
        Ok(())
    }
}

/// `cycles` for `cycles:u` and for `cpu_core/cycles/P`.
fn plain_name(event: &AttributeDescription) -> Option<&str> {
    let name = event.name()?;
    let name = if name.starts_with("cpu") { name.split('/').nth(1).unwrap_or(name) } else { name };
    let is_modifier = |text: &str| text.chars().all(|letter| "ukhIGHpPSDWe".contains(letter));
    Some(name.rsplit_once(':').filter(|(_, last)| is_modifier(last)).map_or(name, |(name, _)| name))
}

enum Layout {
    File,
    Pipe,
}

impl Layout {
    /// Also checks the sizes for which the reader would allocate memory unseen.
    fn of(bytes: &[u8]) -> Result<Self, SampleFault> {
        const PIPE_HEADER: u64 = 16;
        const EVENT_DESCRIPTIONS: u32 = 12;
        let decode = match bytes.first_chunk() {
            Some(b"PERFILE2") => u64::from_le_bytes,
            Some(b"2ELIFREP") => u64::from_be_bytes,
            _ => return Err(SampleFault::NotPerfData),
        };
        let word = |offset: u64| {
            let rest = usize::try_from(offset).ok().and_then(|offset| bytes.get(offset..));
            rest.and_then(<[u8]>::first_chunk).map(|word| decode(*word)).ok_or(SampleFault::Damaged)
        };
        let section = |at: u64| {
            let (start, size) = (word(at)?, word(at + 8)?);
            let end = start.checked_add(size).filter(|&end| end <= bytes.len() as u64);
            end.map(|end| start..end).ok_or(SampleFault::Damaged)
        };
        if word(8)? == PIPE_HEADER {
            return Ok(Self::Pipe);
        }
        let (attribute_size, data, old_types) = (word(16)?, section(40)?, section(56)?);
        if !(1..=section(24)?.end).contains(&attribute_size) || data.is_empty() || !old_types.is_empty() {
            return Err(SampleFault::Damaged);
        }
        let mut entry = data.end;
        for feature in 0..256 {
            if word(72 + u64::from(feature / 64) * 8)? >> (feature % 64) & 1 == 0 {
                continue;
            }
            let contents = section(entry)?;
            entry += 16;
            // Its first word has the number of events and the size of each.
            if feature == EVENT_DESCRIPTIONS {
                let head = word(contents.start)?;
                if (head >> 32).max(1) * (head & 0xffff_ffff).max(1) > contents.end - contents.start {
                    return Err(SampleFault::Damaged);
                }
            }
        }
        Ok(Self::File)
    }
}
