//! Events of `perf_event_open`, for the calling thread.
//!
//! A hybrid processor has a PMU for each kind of core, and an event counts only while its thread is on that kind. So a
//! [`Counter`] is the sum of one part for each.

mod part;

use core::ffi::CStr;

use self::part::{Part, PartReading};
use super::Result;
use super::file::File;
use crate::interface::Event;

const TYPE_HARDWARE: u32 = 0;
const TYPE_SOFTWARE: u32 = 1;
const TYPE_CACHE: u32 = 3;

const KINDS: usize = 3;

/// The types of the PMUs of a hybrid processor. Any other has none.
#[derive(Clone, Copy, Default)]
pub struct KindsOfCore([Option<u32>; KINDS]);

impl KindsOfCore {
    pub fn for_event(event: Event) -> Self {
        if event.source == TYPE_SOFTWARE {
            return Self::default();
        }
        Self([
            number_in(c"/sys/bus/event_source/devices/cpu_core/type"),
            number_in(c"/sys/bus/event_source/devices/cpu_atom/type"),
            number_in(c"/sys/bus/event_source/devices/cpu_lowpower/type"),
        ])
    }

    /// What to open for `event`. A general one names its PMU in the high half of its `config`, and a raw one by its type.
    fn events(self, event: Event) -> [Option<Event>; KINDS] {
        if self.0.iter().all(Option::is_none) {
            return [Some(event), None, None];
        }
        let is_general = matches!(event.source, TYPE_HARDWARE | TYPE_CACHE);
        let on = |pmu| if is_general { Event { high: pmu, ..event } } else { Event { source: pmu, ..event } };
        self.0.map(|pmu| pmu.map(on))
    }
}

#[inline(never)]
fn number_in(path: &CStr) -> Option<u32> {
    let mut text = [0; 12];
    let length = File::open_to_read(path).ok()?.read(0, &mut text).ok()?;
    let digits = text.iter().take(length).take_while(|byte| byte.is_ascii_digit());
    Some(digits.fold(0u32, |number, digit| number.wrapping_mul(10).wrapping_add((digit - b'0').into())))
}

#[derive(Debug, PartialEq, Eq)]
pub struct Reading {
    pub count: u64,
    /// The event has not always had a counter.
    pub is_multiplexed: bool,
}

/// An open event. All zeros is none.
#[derive(Default)]
pub struct Counter([Part; KINDS]);

impl Counter {
    /// `None` if the event cannot be read without a descriptor. Any thread may make this call for the one with `id`.
    pub fn mapped(event: Event, kinds: KindsOfCore, id: u32, page_size: usize) -> Result<Option<Self>> {
        Self::open(event, kinds, |event| Part::mapped(event, id, page_size))
    }

    /// For the calling thread.
    pub fn with_descriptor(event: Event, kinds: KindsOfCore) -> Result<Self> {
        Self::open(event, kinds, |event| Part::with_descriptor(event).map(Some)).map(Option::unwrap_or_default)
    }

    /// One kind of core may lack the event. What runs there is then missed, and labelled so.
    fn open(event: Event, kinds: KindsOfCore, open: impl Fn(Event) -> Result<Option<Part>>) -> Result<Option<Self>> {
        let mut counter = Self::default();
        let mut failure = None;
        for (index, event) in kinds.events(event).into_iter().flatten().enumerate() {
            match open(event) {
                Ok(Some(part)) => counter.0[index] = part,
                Ok(None) => {
                    counter.close(true);
                    return Ok(None);
                }
                Err(error) => failure = Some(error),
            }
        }
        failure.filter(|_| !counter.0.iter().any(Part::is_open)).map_or(Ok(Some(counter)), Err)
    }

    #[inline]
    pub fn read(&self) -> Result<Reading> {
        let reading = self.read_once()?;
        // The thread may have moved to another kind of core between two parts.
        if reading.is_multiplexed { self.read_once() } else { Ok(reading) }
    }

    fn read_once(&self) -> Result<Reading> {
        let mut readings = [None; KINDS];
        for (reading, part) in readings.iter_mut().zip(&self.0).filter(|(_, part)| part.is_open()) {
            *reading = Some(part.read()?);
        }
        Ok(sum(&readings))
    }

    /// `is_own` says that it was opened in this process.
    pub fn close(&mut self, is_own: bool) {
        for part in &mut self.0 {
            part.close(is_own);
        }
    }
}

fn sum(readings: &[Option<PartReading>]) -> Reading {
    let parts = || readings.iter().flatten();
    let enabled = parts().map(|part| part.enabled).max().unwrap_or(0);
    let running = parts().fold(0, |time, part| part.running.wrapping_add(time));
    // The parts are opened, and their times are noted, one after the other.
    let slack = if parts().count() > 1 { enabled / 64 + 100_000 } else { 0 };
    Reading {
        count: parts().fold(0, |count, part| part.count.wrapping_add(count)),
        is_multiplexed: parts().all(|part| part.is_idle) || running.saturating_add(slack) < enabled,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    fn part(count: u64, running: u64, is_idle: bool) -> Option<PartReading> {
        Some(PartReading { count, enabled: 10 * SECOND, running: running * SECOND, is_idle })
    }

    #[test]
    fn a_hybrid_processor_gets_an_event_for_each_kind_of_core() {
        let event = |source, low, high| Event { source, low, high };
        let hybrid = KindsOfCore([Some(4), Some(10), None]);
        assert_eq!(hybrid.events(event(0, 5, 0)), [Some(event(0, 5, 4)), Some(event(0, 5, 10)), None]);
        assert_eq!(hybrid.events(event(3, 0x103, 0)), [Some(event(3, 0x103, 4)), Some(event(3, 0x103, 10)), None]);
        assert_eq!(hybrid.events(event(4, 0x1c2, 1)), [Some(event(4, 0x1c2, 1)), Some(event(10, 0x1c2, 1)), None]);
        assert_eq!(KindsOfCore::default().events(event(0, 5, 0)), [Some(event(0, 5, 0)), None, None]);
    }

    #[test]
    fn the_kinds_of_core_add_up_unless_time_is_missing() {
        assert_eq!(sum(&[part(7, 6, true), part(2, 4, false)]), Reading { count: 9, is_multiplexed: false });
        assert!(sum(&[part(7, 6, true), part(2, 3, false)]).is_multiplexed);
    }

    #[test]
    fn a_count_without_any_counter_is_labelled() {
        assert!(!sum(&[part(7, 10, false)]).is_multiplexed);
        assert!(sum(&[part(7, 10, true)]).is_multiplexed);
        assert!(sum(&[part(7, 6, true), part(2, 4, true)]).is_multiplexed);
    }
}
