//! Counts go on past 32 bits, also where a word has no more, and are atomic only where they have to be.

use regex::Regex;

use super::{Bench, FORMS, path_counts, success};
use crate::support::target::Target;
use crate::support::{Finish, command};

#[test]
fn the_low_half_of_a_counter_carries() {
    let atomic = Regex::new(r"\t(lock|stxr|scd?|casx)\s").unwrap();
    for target in Target::under_test() {
        for form in FORMS {
            let bench = Bench::with(target, "carries", &[&["--mode", "paths", "--only", "^tick$"], form].concat());
            assert_eq!(bench.run(&["carries"]), success(""));
            assert_eq!(path_counts(&bench.profiles(), "tick"), [(1 << 32) + 3], "{form:?}");

            let mut objdump = command(target.tool("objdump"));
            let code = objdump.args(["-d", "-j", ".eelrs.text"]).arg(bench.scratch.join("carries")).succeed();
            assert_eq!(atomic.is_match(&code), form.contains(&"--shared-counters"), "{code}");
        }
    }
}
