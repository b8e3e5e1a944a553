//! A static binary rewriter, with an exact path and calling-context profiler on top.
//!
//! The `eelrs` command is this package's interface.
