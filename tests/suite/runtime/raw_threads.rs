//! Threads that the C library knows nothing of.

use super::{Bench, runs_of, success};
use crate::support::target::Target;

#[test]
fn counts_are_exact_with_any_thread_pointer() {
    let bench = Bench::new(Target::host());
    for linking in ["-pie", "-static"] {
        bench.build("raw_threads.c", "raw", &[linking]);
        bench.rewrite("raw", &[]);
        for pointer in ["shared", "null", "unmapped", "process"] {
            assert_eq!(bench.run(&["raw", pointer]), success("done"), "{pointer} {linking}");
            assert_eq!(runs_of(&bench.profiles(), "work"), 4_000_000, "{pointer} {linking}");
        }
    }
}
