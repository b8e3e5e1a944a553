//! What the profiler is asked to count.

use eelrs_arch::Addr;
use rustc_hash::FxHashMap;

use super::{Guide, Metric, SelectedPath};

/// The paths of [`Options::select`], by the address of their routine.
pub(crate) type Selected<'a> = FxHashMap<Addr, Vec<&'a SelectedPath>>;

/// What to count, and how.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// What to count of the flow within routines.
    pub flow: Option<Detail>,
    /// An earlier run, which shows where probes cost most.
    pub guide: Option<Guide>,
    /// The only paths to count.
    pub select: Option<Vec<SelectedPath>>,
    /// Count calling contexts.
    pub contexts: bool,
    /// Record the order of paths.
    pub trace: Option<Trace>,
    /// What to sum for each path and context.
    pub metrics: Vec<Metric>,
    /// Fill the replaced code with traps.
    pub trap_original: bool,
    /// Overwrite all that probes would be allowed to.
    pub poison: bool,
    /// Count atomically even where each thread could have counters of its own.
    pub shared_counters: bool,
}

/// How closely the flow within routines is followed. Each tells all that those before it do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    /// Which blocks run.
    Blocks,
    /// How often each edge is taken.
    Edges,
    /// How often each path runs.
    Paths,
    /// The same for each context, which needs [`Options::contexts`].
    PathsInContexts,
}

/// How a trace is kept.
#[derive(Clone, Copy, Debug)]
pub struct Trace {
    /// The size of each thread's buffer: a power of two.
    pub bytes: u32,
    /// What the buffer has no more room for is written out, rather than forgotten.
    pub streams: bool,
}

impl Options {
    pub(super) fn counts_flow(&self) -> bool {
        self.flow.is_some() || self.trace.is_some()
    }

    /// Whether the flow is counted in at least this `detail`.
    pub(super) fn counts(&self, detail: Detail) -> bool {
        self.flow >= Some(detail)
    }

    pub(super) fn follows_paths(&self) -> bool {
        self.counts(Detail::Paths) || self.trace.is_some()
    }

    /// Whether time is all that is measured of all paths. Most take less time than a reading of the clock does, so they
    /// are timed in [laps](eelrs_runtime::interface::LAP), which needs [`Self::contexts`].
    pub fn suits_laps(&self) -> bool {
        let is_only_time = !self.metrics.is_empty() && self.metrics.iter().all(|metric| metric.event.is_none());
        is_only_time && self.flow == Some(Detail::Paths) && self.trace.is_none() && self.select.is_none()
    }

    pub(super) fn has_laps(&self) -> bool {
        self.contexts && self.suits_laps()
    }

    /// Whether metrics stand still during probes. That takes a second reading at each, which time alone is not worth
    /// unless it is read at each path.
    pub(super) fn pauses(&self) -> bool {
        !self.has_laps() && self.metrics.iter().any(|metric| metric.event.is_some() || self.follows_paths())
    }

    /// Whether the rewritten program writes a profile.
    pub fn counts_anything(&self) -> bool {
        self.counts_flow() || self.contexts
    }

    pub(crate) fn selected_by_routine(&self) -> Selected<'_> {
        let mut selected = Selected::default();
        for path in self.select.iter().flatten() {
            selected.entry(Addr(path.routine)).or_default().push(path);
        }
        selected
    }
}
