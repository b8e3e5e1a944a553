//! [`Service::Measure`](crate::interface::Service::Measure): finding a thread's meter, and keeping it fit for the
//! thread, the process and the profile.

mod calibration;

use core::cell::UnsafeCell;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicUsize};

use self::calibration::Calibration;
use super::records::{current_cell, find_record, find_record_for_costs};
use super::{MEMBER, counting_member, lifecycle, member};
use crate::interface::{AreaWord, Config, Event, Fact, Kind, LAP, Occasion, Step};
use crate::meter::Meter;
use crate::meter::frames::{Frame, State};
use crate::meter::sums::{self, Sums};
use crate::storage::units::Unit;
use crate::system::perf::{Counter, KindsOfCore};
use crate::system::{self, BlockedSignals, Result};
use crate::{config, keys};

/// The time of probes goes to the profile in portions of this many nanoseconds.
const PORTION: i64 = 1 << 17;

/// A thread's meter, shared by all rewritten files that measure the same.
struct Own {
    /// What the calls of the calibration are charged to.
    stand_in: calibration::StandIn,
    /// The stack pointer of the service that is using the rest, or zero. It keeps out signal handlers.
    user: AtomicUsize,
    state: UnsafeCell<OwnState>,
}

struct OwnState {
    meter: Meter,
    /// The process, the thread and the shared epoch for which it was last made fit.
    pid: u32,
    thread: u32,
    epoch: u32,
    calibration: Calibration,
}

/// The generation whose profile has been told about the channels.
static ANNOUNCED: AtomicU32 = AtomicU32::new(0);
/// What the meters of this file are attached under, or zero.
static TAG: AtomicUsize = AtomicUsize::new(0);

/// The calling thread's meter, and the number by which that thread is told from its successors.
#[inline(always)]
fn own() -> Option<(&'static Own, u32)> {
    let tag = Some(TAG.load(Relaxed)).filter(|&tag| tag != 0).or_else(choose_tag)?;
    let thread = super::thread(member());
    // SAFETY: odd tags are those of meters, for which zeros are valid.
    Some((unsafe { thread.attachment(tag, &member().process().tree.heap) }?, thread.serial()))
}

#[cold]
fn choose_tag() -> Option<usize> {
    let config = config::own();
    let numbers = config.events.into_iter().flat_map(|event| [event.source, event.low, event.high]);
    let tag = numbers.fold((config.channels as usize) << 1 | usize::from(pauses()), keys::hash) | 1;
    (config.channels != 0).then(|| {
        TAG.store(tag, Relaxed);
        tag
    })
}

fn pauses() -> bool {
    config::own().has(Config::PAUSES)
}

fn has_laps() -> bool {
    config::own().has(Config::LAPS)
}

/// Says how many paths the thread's lap has had.
fn set_lap(paths: u32) {
    member().area().word(AreaWord::Paths).store(paths as usize, Relaxed);
}

impl Own {
    /// Runs `work`, unless this is a signal handler that has interrupted such work.
    #[inline(always)]
    fn with(&self, work: impl FnOnce(&mut OwnState)) {
        let here = 0u8;
        let here = &raw const here as usize;
        // A handler that never returned has left a stack pointer that is no higher than this one.
        if self.user.load(Relaxed) > here {
            return;
        }
        self.user.store(here, Relaxed);
        core::sync::atomic::compiler_fence(Acquire);
        // SAFETY: the meter is this thread's, and `user` keeps its handlers out.
        work(unsafe { &mut *self.state.get() });
        self.user.store(0, Release);
    }
}

pub extern "C" fn measure(stack_pointer: usize, b: usize) -> usize {
    let (Some((own, thread)), Some(&step)) = (own(), Step::ALL.get(b % (1 << Step::BITS))) else { return 0 };
    loop {
        let (mut is_done, mut is_round_due) = (true, false);
        own.with(|state| {
            is_done = state.is_fit(thread);
            if is_done {
                state.take(step, stack_pointer, b >> Step::BITS << Step::BITS);
                is_round_due = state.calibration.count_step();
            }
        });
        if is_round_due {
            calibration::follow_up(own);
        }
        if is_done {
            return 0;
        }
        make_fit(own, thread);
    }
}

/// Runs the runtime's own `work`. Where probes do not pause, its time is not charged all the same.
#[inline(always)]
pub fn uncharged(work: impl FnOnce() -> usize) -> usize {
    let own = (config::own().channels != 0 && !pauses()).then(own).flatten();
    let mut start = None;
    if let Some((own, _)) = own {
        own.with(|state| start = Some(state.meter.channels.time()));
    }
    let result = work();
    if let Some(((own, _), start)) = own.zip(start) {
        own.with(|OwnState { meter, .. }| meter.skip(meter.channels.time() - start));
    }
    result
}

/// Brings the profile up to date with the calling thread. If the process `is_ending`, its open calls end here.
pub fn before_profile_ends(is_ending: bool) {
    let Some(member) = MEMBER.get().filter(|_| config::own().channels != 0 && lifecycle::has_profile()) else { return };
    // The caller need not have passed a guard.
    member.process().attach(member, Occasion::Guard);
    let Some((own, thread)) = own() else { return };
    own.with(|state| {
        if state.is_fit(thread) {
            state.meter.advance();
            // Another file's frames are older than this one's finaliser, and go on.
            let owner = owner();
            while is_ending && state.meter.frames.top().is_some_and(|top| top.owner == owner) {
                state.meter.frames.close();
            }
            state.report();
        }
    });
}

fn owner() -> (u32, u32) {
    (member().number(), member().generation())
}

#[cold]
#[inline(never)]
fn make_fit(own: &Own, thread: u32) {
    let _signals = BlockedSignals::new();
    let generation = counting_member().generation();
    if ANNOUNCED.swap(generation, Relaxed) != generation {
        // A fault in the new code is none of the program's.
        if let Some(start) = config::below(config::own().additions) {
            system::populate(start, config::address(), member().process().hold().page_size());
        }
    }
    let mut is_new = false;
    own.with(|state| is_new = state.renew(thread));
    if is_new {
        calibration::start(own);
    }
    own.with(|state| {
        state.report();
        state.meter.resume();
    });
}

/// Opens `event` for the calling thread.
#[inline(never)]
fn open_event(event: Event) -> Result<Counter> {
    let (process, id) = (member().process(), system::thread_id());
    let mut held = process.hold();
    let kinds = held.with_files(|_, _| KindsOfCore::for_event(event));
    // A forked child does not inherit the mapping, and so has to know of its fork before it reads.
    if process.notices_forks() {
        let page_size = held.page_size();
        if let Some(counter) = held.with_files(|_, _| Counter::mapped(event, kinds, id, page_size))? {
            return Ok(counter);
        }
    }
    Counter::with_descriptor(event, kinds)
}

impl OwnState {
    #[inline(always)]
    fn is_fit(&self, thread: u32) -> bool {
        let (member, process) = (member(), member().process());
        // Once its profile has ended, a file's guards stay tripped for the other threads.
        (member.is_armed() || member.has_ended())
            && member.generation() == ANNOUNCED.load(Relaxed)
            && (self.pid, self.thread, self.epoch) == (process.pid(), thread, process.epoch.load(Acquire))
    }

    /// Returns whether the meter has never been used.
    fn renew(&mut self, thread: u32) -> bool {
        let meter = &mut self.meter;
        let pid = member().process().pid();
        let is_new = self.pid == 0;
        if (self.pid, self.thread) != (pid, thread) {
            meter.channels.set_rate(calibration::rate_of_clock());
            meter.channels.open(config::own(), self.pid == pid, open_event);
            meter.frames.channels = meter.channels.count;
            if self.pid == pid {
                meter.frames.clear();
            }
            meter.restart();
        }
        let epoch = member().process().epoch.load(Acquire);
        for frame in meter.frames.all().iter_mut().filter(|frame| epoch != self.epoch && frame.owner != owner()) {
            let Frame { stack_pointer, routine, .. } = *frame;
            *frame = Frame { stack_pointer, routine, state: State::Found, ..Frame::default() };
        }
        (self.pid, self.thread, self.epoch) = (pid, thread, epoch);
        is_new
    }

    #[inline(always)]
    fn take(&mut self, step: Step, stack_pointer: usize, subject: usize) {
        let meter = &mut self.meter;
        let number = (subject >> Step::BITS) as u32;
        // SAFETY: for the steps that ask, probes pass a record that they have just looked up.
        let sums = || unsafe { Sums::of(subject) };
        match step {
            Step::Resume => return meter.resume(),
            Step::Land => {
                let is_there = |top: &mut Frame| top.stack_pointer > stack_pointer && top.is_of(number);
                if meter.frames.top().is_some_and(is_there) {
                    return;
                }
            }
            _ => {}
        }
        meter.advance();
        let frames = &mut meter.frames;
        match step {
            Step::Enter => {
                let has_record = config::own().has_contexts() && subject != 0;
                // SAFETY: as above.
                let key = has_record.then(|| unsafe { Unit::at(subject) }.read().b as u32);
                let routine = key.and_then(Kind::split).map_or(number, |(_, routine)| routine);
                let call = if has_record { sums() } else { Sums::NONE };
                frames.enter(Frame { stack_pointer, routine, owner: owner(), call, ..Frame::default() });
            }
            Step::CallOut => {
                if let Some(top) = frames.top().filter(|_| has_laps()) {
                    top.step_out();
                }
                let state = State::Outside;
                let routine = u32::MAX;
                frames.push(Frame { stack_pointer, state, routine, owner: owner(), call: sums(), ..Frame::default() });
            }
            Step::Leave => {
                frames.unwind(stack_pointer);
                // The callee may have taken the end of the lap that was meant for its caller.
                if frames.top().is_some_and(|top| top.is_out) {
                    set_lap(LAP);
                }
                if frames.top().is_some_and(|top| top.owner == (0, 0)) {
                    self.find_context();
                }
            }
            Step::Jump => {
                if let Some(top) = frames.top() {
                    top.state = top.state.after_jump();
                }
            }
            Step::Land => self.land(stack_pointer, number),
            Step::PathEnd => frames.end_path(sums()),
            Step::Checkpoint => {
                if let Some(top) = frames.top() {
                    top.path = sums();
                }
            }
            Step::Pause | Step::Resume => meter.is_paused = true,
            Step::Lap | Step::JumpOut => self.end_lap(step, stack_pointer, number),
            Step::StepOut => {
                if let Some(top) = frames.top() {
                    top.step_out();
                }
            }
        }
        if self.meter.profiling > PORTION {
            self.report();
        }
    }

    #[inline(never)]
    fn end_lap(&mut self, step: Step, path: usize, end: u32) {
        // SAFETY: the record is a path's.
        let sums = unsafe { Sums::of(find_record_for_costs((path, Kind::Path.key(end), 0))) };
        let frames = &mut self.meter.frames;
        // Laps of one length could keep ending in the same path of a cycle.
        set_lap(frames.clock[0] as u32 % (LAP / 4));
        match frames.top() {
            Some(top) if step == Step::Lap => top.end_lap(sums),
            Some(top) => {
                top.step_out();
                top.path = sums;
            }
            None => {}
        }
        self.meter.resume();
    }

    #[inline(never)]
    fn land(&mut self, stack_pointer: usize, routine: u32) {
        let frames = &mut self.meter.frames;
        while frames.top().is_some_and(|top| top.stack_pointer <= stack_pointer) {
            frames.close();
        }
        if frames.top().is_none_or(|top| top.routine != routine) {
            frames.push(Frame { stack_pointer: stack_pointer + 1, state: State::Found, routine, ..Frame::default() });
        }
        if frames.top().is_some_and(|top| top.owner == (0, 0)) {
            self.find_context();
        }
    }

    /// Gives the innermost frame, which has no sums in this profile, those of the current context.
    #[cold]
    #[inline(never)]
    fn find_context(&mut self) {
        let key = config::own().has_contexts().then(|| member().key_of(current_cell(member()))).flatten();
        let record = key.map_or(0, |(a, b)| find_record((a, b, 0)));
        if let Some(top) = self.meter.frames.top() {
            // SAFETY: the record is a context's.
            top.call = unsafe { Sums::of(record) };
            top.owner = owner();
        }
    }

    /// Tells the profile how the measuring goes.
    #[cold]
    #[inline(never)]
    fn report(&mut self) {
        let meter = &mut self.meter;
        let start = meter.channels.time();
        note(Fact::Profiling, 0, core::mem::take(&mut meter.profiling));
        note(Fact::Laps, 0, has_laps().into());
        for channel in 0..meter.channels.count {
            let failure = meter.channels.failures[channel];
            note(Fact::Failure, channel, failure.into());
            note(Fact::Measured, channel, (failure == 0).into());
            note(Fact::Multiplexed, channel, meter.channels.is_multiplexed[channel].into());
            note(Fact::ProbeCost, channel, self.calibration.mean_cost[channel]);
            note(Fact::Resolution, channel, self.calibration.resolution[channel]);
        }
        if !meter.is_paused {
            meter.skip(meter.channels.time() - start);
        }
    }
}

#[inline(never)]
fn note(fact: Fact, channel: usize, value: i64) {
    if value > 0 {
        let record = find_record((channel, Kind::Fact.key(fact as u32), 0));
        // SAFETY: a record starts with its count.
        unsafe {
            match fact {
                Fact::ProbeCost => Unit::at(record).set_count(value as u64),
                _ if fact.adds_up() => sums::add(record, value, true),
                _ => sums::raise(record, value as u64),
            }
        }
    }
}

impl Frame {
    fn is_of(&self, routine: u32) -> bool {
        self.routine == routine && self.owner != (0, 0)
    }
}

impl State {
    fn after_jump(self) -> Self {
        if self == Self::Running { Self::Jumped } else { self }
    }
}
