//! Finding what probes cost when there is nothing between them.
//!
//! That changes from one millisecond to the next, with the processor's speed and with what shares its core, and by more
//! than a short routine takes. So where only time is measured, a short round is repeated throughout the run.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicUsize};

use super::{Own, measure, owner, pauses};
use crate::config;
use crate::format::UNIT;
use crate::interface::{CallSum, Kind, MAX_CHANNELS, Step};
use crate::meter::FRACTION_BITS;
use crate::meter::channels::{self, Values};
use crate::meter::frames::Frame;
use crate::meter::sums::Sums;
use crate::storage::units::Unit;
use crate::system::{self, BlockedSignals, HAS_COUNTERS};

const FIRST_ROUNDS: usize = 9;
const PAIRS_IN_ROUND: i64 = 16;
const STEPS_BETWEEN_ROUNDS: u32 = 4096;
/// These come before a later round, to bring its code back into the processor's caches.
const PAIRS_TO_WARM_UP: i64 = 3;
/// A later round moves the cost by this fraction of the way to what it has found.
const INERTIA: i64 = 4;
/// The lowest stack pointers close no frames but their own.
const INNER_FRAME: usize = 1;
const OUTER_FRAME: usize = 2;

static RATE: AtomicUsize = AtomicUsize::new(0);
/// The first meter to be calibrated sets these for the others: each channel's cost and its resolution.
static FIRST: [[AtomicUsize; 2]; MAX_CHANNELS] = [const { [const { AtomicUsize::new(0) }; 2] }; _];
static HAS_FIRST: AtomicU32 = AtomicU32::new(0);

/// What one meter has found. All zeros is a valid value.
pub(super) struct Calibration {
    pub(super) mean_cost: Values,
    pub(super) resolution: Values,
    steps: u32,
    /// How many later rounds there have been, and the sum of their costs.
    rounds: i64,
    sum: i64,
}

impl Calibration {
    /// Returns whether a later round is due.
    #[inline(always)]
    pub(super) fn count_step(&mut self) -> bool {
        self.steps = self.steps.wrapping_add(1);
        self.steps.is_multiple_of(STEPS_BETWEEN_ROUNDS)
    }
}

/// A record with its sums, which is in no profile. With it, a call does all that the program's calls do.
pub(super) struct StandIn([Unit; 2 + (8 * CallSum::MOST).div_ceil(UNIT)]);

impl StandIn {
    /// The subject of [`Step::Enter`].
    fn subject(&self) -> usize {
        if config::own().has_contexts() && !pauses() { self.0[0].publish(0, Kind::Context.key(0), 0) } else { 0 }
    }
}

/// See [`Channels::set_rate`](channels::Channels::set_rate).
pub(super) fn rate_of_clock() -> u64 {
    if HAS_COUNTERS && RATE.load(Relaxed) == 0 {
        RATE.store(channels::measure_rate() as usize, Relaxed);
    }
    RATE.load(Relaxed) as u64
}

/// For a meter that has never been used. Signals have to be blocked.
pub(super) fn start(own: &Own) {
    if HAS_FIRST.load(Acquire) == 0 {
        let rounds = [(); FIRST_ROUNDS].map(|()| round(own, PAIRS_IN_ROUND));
        for (channel, [cost, resolution]) in FIRST.iter().enumerate() {
            let rank = |cost: i64| rounds.iter().filter(|round| round[channel] <= cost).count();
            let nth = |n| rounds.iter().map(|round| round[channel]).filter(|&cost| rank(cost) > n).min().unwrap_or(0);
            let [low, median, high] = [1, 2, 3].map(|quarter| nth(FIRST_ROUNDS * quarter / 4));
            cost.store(median.max(0) as usize, Relaxed);
            resolution.store((high - low) as usize, Relaxed);
        }
        HAS_FIRST.store(1, Release);
    }
    own.with(|state| {
        for (channel, [cost, resolution]) in FIRST.iter().enumerate() {
            state.meter.probe_cost[channel] = cost.load(Relaxed) as i64;
            state.calibration.resolution[channel] = resolution.load(Relaxed) as i64;
        }
        state.calibration.mean_cost = state.meter.probe_cost;
    });
}

/// Makes a later round, which is charged to nothing.
#[cold]
#[inline(never)]
pub(super) fn follow_up(own: &Own) {
    if pauses() || config::own().channels != 1 {
        return;
    }
    let (signals, mut clock) = (BlockedSignals::new(), Values::default());
    own.with(|state| {
        // SAFETY: the record is the stand-in, or zero.
        let call = unsafe { Sums::of(own.stand_in.subject()) };
        clock = state.meter.frames.clock;
        state.meter.frames.push(Frame { stack_pointer: OUTER_FRAME, owner: owner(), call, ..Frame::default() });
    });
    round(own, PAIRS_TO_WARM_UP);
    let excess = round(own, PAIRS_IN_ROUND)[0];
    own.with(|state| {
        let (meter, calibration) = (&mut state.meter, &mut state.calibration);
        meter.frames.unwind(OUTER_FRAME);
        meter.frames.clock = clock;
        // An interrupt says nothing of the next readings.
        meter.probe_cost[0] += excess.min(meter.probe_cost[0] / 2) / INERTIA;
        calibration.rounds += 1;
        calibration.sum += meter.probe_cost[0];
        calibration.mean_cost[0] = calibration.sum / calibration.rounds;
    });
    drop(signals);
    own.with(|state| state.meter.resume());
}

/// What each reading of so many `pairs` costs, beyond what the meter takes off already.
fn round(own: &Own, pairs: i64) -> Values {
    let steps = if pauses() { [Step::Resume, Step::Pause] } else { [Step::Enter, Step::Leave] };
    let (readings, subject) = (if pauses() { pairs } else { 2 * pairs }, own.stand_in.subject());
    let mut costs = Values::default();
    own.with(|state| {
        state.meter.resume();
        costs = state.meter.frames.clock;
    });
    for _ in 0..pairs {
        for step in steps {
            system::measure_as_probe(measure, INNER_FRAME, subject + step as usize);
        }
    }
    own.with(|state| {
        for (cost, now) in costs.iter_mut().zip(state.meter.frames.clock) {
            *cost = ((now - *cost) << FRACTION_BITS) / readings;
        }
    });
    costs
}
