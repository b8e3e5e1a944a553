//! Machine-neutral instructions, registers and control-flow graphs, and the back ends behind them.

mod address;
pub use address::{Addr, FileOffset, NewAddr};
