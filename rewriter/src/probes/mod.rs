//! What the profiler's probes and users' tools both need: the state area, guards, and the effects of calls.

pub(crate) mod calls;
pub(crate) mod guards;
pub(crate) mod slots;
pub(crate) mod state;
