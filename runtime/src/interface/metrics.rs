//! What probes, the runtime and readers agree on for metrics.
//!
//! Each thing that is measured is a *channel*. The first is always time, in nanoseconds.

/// The most channels besides time.
pub const MAX_EVENTS: usize = 4;
/// The most channels.
pub const MAX_CHANNELS: usize = MAX_EVENTS + 1;

/// What a channel measures.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Event {
    /// A `type` of `perf_event_open`, or one of the constants here, which need no descriptor.
    pub source: u32,
    /// The low half of its `config`.
    pub low: u32,
    /// The high half.
    pub high: u32,
}

impl Event {
    /// The thread's page faults, as `getrusage` tells them.
    pub const PAGE_FAULTS: u32 = 0x100;
    /// Likewise its context switches.
    pub const CONTEXT_SWITCHES: u32 = 0x101;
    /// Its CPU time, in nanoseconds.
    pub const TASK_CLOCK: u32 = 0x102;
    /// Its page faults that needed no reading.
    pub const MINOR_FAULTS: u32 = 0x103;
    /// And those that did.
    pub const MAJOR_FAULTS: u32 = 0x104;
}

/// What a probe tells [`Service::Measure`](super::Service::Measure). The rest of `b` is called the *subject* here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// A routine was called with the stack pointer `a`. The subject is the address of the call's record if contexts are
    /// counted, and otherwise the routine's number, shifted left.
    Enter,
    /// Code without probes is about to be called with the stack pointer `a`. The subject is an `Outside` record.
    CallOut,
    /// The routine that was called with the stack pointer `a` returns.
    Leave,
    /// It leaves by a tail call, so its own call goes on.
    Jump,
    /// Control is back in the routine whose number is the subject, shifted left, where the stack pointer is `a`.
    Land,
    /// The path whose record is the subject has ended.
    PathEnd,
    /// The path so far has that record, and gets the cost if it goes no further.
    Checkpoint,
    /// What follows is not the program's doing.
    Pause,
    /// Now it is again.
    Resume,
    /// The path with the number `a` has ended, at the end whose index is the subject, shifted left. With it, so has a
    /// [lap](LAP).
    Lap,
    /// The same path ends in a jump to another file, and gets the cost of what runs there.
    JumpOut,
    /// Code without probes is about to be called, and has no record. The running path gets its cost.
    StepOut,
}

/// Under [`Config::LAPS`](super::Config::LAPS), the clock is not read at each path. A *lap* ends when
/// [`AreaWord::Paths`](super::AreaWord::Paths) reaches this, or with a path that has called code without probes.
pub const LAP: u32 = 1024;

/// The sums of a path's record under [`Config::LAPS`](super::Config::LAPS).
#[derive(Clone, Copy, Debug)]
pub enum LapSum {
    /// The time from its calls of code without probes to its end.
    Outside,
    /// The time of its routine in the other laps that it has ended.
    Ended,
}

impl Step {
    /// The low bits of `b` that hold the step.
    pub const BITS: u32 = 4;
    /// Every step.
    pub const ALL: [Self; 12] = [
        Self::Enter,
        Self::CallOut,
        Self::Leave,
        Self::Jump,
        Self::Land,
        Self::PathEnd,
        Self::Checkpoint,
        Self::Pause,
        Self::Resume,
        Self::Lap,
        Self::JumpOut,
        Self::StepOut,
    ];
}

/// One of the sums of a [`Kind::CallCost`](super::Kind::CallCost) record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallSum {
    /// The time of the shortest call, subtracted from `i64::MAX`. Zero if no call has ended.
    Least,
    /// The time of the longest.
    Greatest,
    /// What the callee itself has cost, in this channel.
    Own(usize),
    /// What the calls have cost from start to end.
    Total(usize),
}

impl CallSum {
    /// The most sums that a record has.
    pub const MOST: usize = Self::Own(MAX_CHANNELS).index();

    /// Its place among the sums.
    pub const fn index(self) -> usize {
        match self {
            Self::Least => 0,
            Self::Greatest => 1,
            Self::Own(channel) => 2 + 2 * channel,
            Self::Total(channel) => 3 + 2 * channel,
        }
    }
}

/// A number about a run, or about one of its channels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fact {
    /// The nanoseconds from the start of the profile to its end.
    Elapsed,
    /// The most bytes that were resident, those of eelrs included.
    PeakMemory,
    /// The nanoseconds that probes took, and that are charged to nothing.
    Profiling,
    /// 1 if some thread measured the channel.
    Measured,
    /// The error number with which some thread could not.
    Failure,
    /// 1 if the kernel let it share a counter with others, so that it missed events.
    Multiplexed,
    /// What is subtracted from the channel for each probe, on average, in 256ths.
    ProbeCost,
    /// By how much that cost varied while it was calibrated, in 256ths.
    Resolution,
    /// How often a jump took an entry beyond the known end of its table. A routine of the map stands for the channel.
    Escapes,
    /// 1 if the sums of paths are [`LapSum`]s.
    Laps,
}

impl Fact {
    /// Every fact, by its number.
    pub const ALL: [Self; 10] = [
        Self::Elapsed,
        Self::PeakMemory,
        Self::Profiling,
        Self::Measured,
        Self::Failure,
        Self::Multiplexed,
        Self::ProbeCost,
        Self::Resolution,
        Self::Escapes,
        Self::Laps,
    ];

    /// Whether its values add up over threads and processes. Of the others, the greatest stands.
    pub const fn adds_up(self) -> bool {
        matches!(self, Self::Elapsed | Self::Profiling | Self::Escapes)
    }
}
