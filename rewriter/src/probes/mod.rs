//! What the profiler's probes and users' tools both need: the state area, storage across calls, guards, and the effects of calls.

pub(crate) mod activation;
pub(crate) mod calls;
pub(crate) mod guards;
pub(crate) mod state;
