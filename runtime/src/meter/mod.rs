//! Measuring what the program costs between probes.
//!
//! Each thread has a [`Meter`]. At a probe it reads its channels, subtracts what a probe is known to cost, and gives the
//! rest to the innermost open call.

pub mod channels;
pub mod frames;
pub mod sums;

use channels::{Channels, Values};
use frames::Frames;

/// A probe's cost is kept in fractions of a unit, since a path may take only a nanosecond.
pub const FRACTION_BITS: u32 = 8;

/// All zeros is a valid value.
pub struct Meter {
    pub channels: Channels,
    pub frames: Frames,
    /// The readings since which the program has been running.
    last: Values,
    /// What a probe adds to each channel, and the fraction of that which has not been subtracted yet.
    pub probe_cost: Values,
    owed: Values,
    pub is_paused: bool,
    /// The time that probes have taken since this was last cleared.
    pub profiling: i64,
}

impl Meter {
    /// Charges what the program has cost since the last reading.
    #[inline(always)]
    pub fn advance(&mut self) {
        if self.is_paused {
            return;
        }
        let time = self.channels.time();
        if self.channels.count > 1 {
            self.advance_events();
        }
        let cost = self.charge(0, time);
        self.profiling += cost;
    }

    #[inline(never)]
    fn advance_events(&mut self) {
        let mut now = self.last;
        self.channels.read_events(&mut now);
        for (channel, now) in now.into_iter().enumerate().take(self.channels.count).skip(1) {
            if self.channels.failures[channel] == 0 {
                self.charge(channel, now);
            }
        }
    }

    /// Returns what was subtracted.
    #[inline(always)]
    fn charge(&mut self, channel: usize, now: i64) -> i64 {
        let owed = self.owed[channel] + self.probe_cost[channel];
        let cost = owed >> FRACTION_BITS;
        let last = core::mem::replace(&mut self.last[channel], now);
        self.owed[channel] = owed - (cost << FRACTION_BITS);
        self.frames.charge(channel, now - last - cost);
        cost
    }

    /// Charges nothing for what has happened since the last reading.
    #[inline]
    pub fn resume(&mut self) {
        self.is_paused = false;
        if self.channels.count > 1 {
            self.channels.read_events(&mut self.last);
        }
        let time = self.channels.time();
        self.profiling += time - core::mem::replace(&mut self.last[0], time);
    }

    /// Charges nothing for `time` that has passed since the last reading.
    pub fn skip(&mut self, time: i64) {
        self.last[0] += time;
        self.profiling += time;
    }

    /// Starts afresh with channels that have just been opened.
    pub fn restart(&mut self) {
        self.last = Values::default();
        self.resume();
        self.profiling = 0;
    }
}
