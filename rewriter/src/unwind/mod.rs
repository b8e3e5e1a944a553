//! Unwind tables in and out.
