//! Coroutines keep their paths and their callers, wherever their stacks go.

use super::{Bench, FORMS, calls_under, path_counts, stacks, success};
use crate::support::target::Target;

#[test]
fn no_path_or_caller_is_invented() {
    for target in Target::under_test() {
        let bench = Bench::new(target);
        for (level, form) in [("-O0", FORMS[0]), ("-O2", FORMS[0]), ("-O0", FORMS[1])] {
            bench.build("coroutines.c", "coroutines", &[level]);
            bench.rewrite("coroutines", form);
            for way in ["migrating", "copied"] {
                assert_eq!(bench.run(&["coroutines", way]), success(""), "{way} {level} {form:?}");
                let stacks = stacks(&bench.profiles());
                for invented in ["red;step;after_blue", "blue;step;after_red"] {
                    assert_eq!(calls_under(&stacks, invented), 0, "{way} {level} {form:?}: {stacks:#?}");
                }
                // Only a word of its frame can tell one copy of a stack from another.
                if way == "copied" && !target.is_host() {
                    continue;
                }
                for frames in ["red;step;after_red", "after_red", "blue;step;after_blue", "after_blue"] {
                    assert_eq!(calls_under(&stacks, frames), 1000, "{way} {level} {form:?}: {stacks:#?}");
                }
                // The last call of each copied stack never returns.
                let finished: Vec<_> =
                    path_counts(&bench.profiles(), "step").into_iter().filter(|&it| it > 1).collect();
                assert_eq!(finished, [1000, 1000], "{way} {level} {form:?}");
            }
        }
    }
}
