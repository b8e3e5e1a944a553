//! What the profiler's probes and users' tools both need: the state, the words of each thread, storage across calls,
//! guards, switches of stacks, and the effects of calls.

pub(crate) mod activation;
pub(crate) mod calls;
pub(crate) mod guards;
pub(crate) mod helpers;
mod mentions;
pub(crate) mod state;
pub(crate) mod switches;
pub(crate) mod threads;
