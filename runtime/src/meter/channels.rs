//! Reading the channels of one thread.

use crate::interface::{Config, Event, MAX_CHANNELS, MAX_EVENTS};
use crate::system::perf::Counter;
use crate::system::usage::{self, Usage};
use crate::system::{self, HAS_COUNTERS, Result};

/// A number for each channel.
pub type Values = [i64; MAX_CHANNELS];

/// Long enough for the jitter of a system call to be a few parts in ten thousand.
const RATE_NANOSECONDS: u64 = 400_000;
const RATE_SHIFT: u32 = 32;

/// All zeros is a valid value.
pub struct Channels {
    pub count: usize,
    events: [Event; MAX_EVENTS],
    counters: [Counter; MAX_EVENTS],
    /// Nanoseconds for each tick, shifted left; zero until it is known.
    rate: u64,
    /// For each channel, the error that keeps it from being read, or zero.
    pub failures: [u32; MAX_CHANNELS],
    pub is_multiplexed: [bool; MAX_CHANNELS],
}

impl Channels {
    /// Opens the events with `open`. The last ones were opened `in_this_process` or in its parent.
    pub fn open(&mut self, config: &Config, in_this_process: bool, open: impl Fn(Event) -> Result<Counter>) {
        self.count = (config.channels as usize).min(MAX_CHANNELS);
        self.events = config.events;
        self.failures = [0; _];
        self.is_multiplexed = [false; _];
        for (channel, (counter, event)) in (1..self.count).zip(self.counters.iter_mut().zip(self.events)) {
            counter.close(in_this_process);
            if event.source < Event::PAGE_FAULTS {
                match open(event) {
                    Ok(opened) => *counter = opened,
                    Err(error) => self.failures[channel] = error.0,
                }
            }
        }
    }

    /// Takes what [`measure_rate`] has found.
    pub fn set_rate(&mut self, rate: u64) {
        self.rate = rate;
    }

    #[inline(always)]
    pub fn time(&self) -> i64 {
        if HAS_COUNTERS {
            ((u128::from(system::ticks()) * u128::from(self.rate)) >> RATE_SHIFT) as i64
        } else {
            usage::nanoseconds(usage::MONOTONIC) as i64
        }
    }

    /// Updates all `values` but the time. One that cannot be read stays as it is.
    #[inline(never)]
    pub fn read_events(&mut self, values: &mut Values) {
        let mut usage = None;
        for (channel, (counter, event)) in (1..self.count).zip(self.counters.iter().zip(self.events)) {
            let value = match event.source {
                _ if self.failures[channel] != 0 => continue,
                Event::PAGE_FAULTS => {
                    let usage = usage.get_or_insert_with(Usage::of_thread);
                    usage.minor_faults() + usage.major_faults()
                }
                Event::MINOR_FAULTS => usage.get_or_insert_with(Usage::of_thread).minor_faults(),
                Event::MAJOR_FAULTS => usage.get_or_insert_with(Usage::of_thread).major_faults(),
                Event::CONTEXT_SWITCHES => usage.get_or_insert_with(Usage::of_thread).context_switches(),
                Event::TASK_CLOCK => usage::nanoseconds(usage::THREAD_CPU_TIME),
                _ => match counter.read() {
                    Ok(reading) => {
                        self.is_multiplexed[channel] |= reading.is_multiplexed;
                        reading.count
                    }
                    Err(error) => {
                        self.failures[channel] = error.0;
                        continue;
                    }
                },
            };
            // A vfork child reads counts of its own, which are lower.
            values[channel] = values[channel].max(value as i64);
        }
    }
}

/// Holds the time-stamp counter against the kernel's clock, for [`Channels::set_rate`].
#[inline(never)]
pub fn measure_rate() -> u64 {
    // Of a few tries, the quickest was not interrupted.
    let both = || {
        let once = |_| (system::ticks(), usage::nanoseconds(usage::MONOTONIC), system::ticks());
        let quickest = (0..4).map(once).min_by_key(|&(before, _, after)| after.wrapping_sub(before));
        quickest.map_or((0, 0), |(before, time, after)| (before.midpoint(after), time))
    };
    let (first_ticks, first_time) = both();
    loop {
        let (ticks, time) = both();
        if time == 0 || time - first_time >= RATE_NANOSECONDS {
            let rate =
                (u128::from(time - first_time) << RATE_SHIFT) / u128::from(ticks.wrapping_sub(first_ticks).max(1));
            return rate as u64;
        }
    }
}
