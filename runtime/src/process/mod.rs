//! What the rewritten files of one process have in common: the nodes of the context tree, each thread's current
//! context, and the directory of the profiles.

mod remains;
mod shared;
mod threads;

pub use shared::Shared;
pub use threads::Thread;
