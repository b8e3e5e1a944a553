//! The checked-in images, which all other tests run, were built from the runtime's present source.

use std::fs;
use std::path::Path;

use crate::support::{Finish, Outcome, Scratch, command, repository};

fn check_stamps(checkout: &Path) -> Outcome {
    command(checkout.join("scripts/build-runtime")).arg("--check-stamps").outcome()
}

#[test]
fn no_image_is_older_than_its_source() {
    let outcome = check_stamps(repository());
    assert!(outcome.status == 0, "{}", outcome.stderr);
}

#[test]
fn a_change_to_any_source_or_image_is_noticed() {
    for file in ["runtime/src/system/mod.rs", "runtime/src/new.rs", "runtime/image.ld", "runtime/images/sparc.elf"] {
        let copy = Scratch::new("images");
        let mut copying = command("cp");
        copying.current_dir(repository()).args(["-R", "--parents", "runtime", "scripts/build-runtime"]);
        copying.arg(copy.path()).succeed();
        assert_eq!(check_stamps(copy.path()), check_stamps(repository()), "the place of a checkout does not matter");

        fs::write(copy.join(file), "changed").unwrap();
        let outcome = check_stamps(copy.path());
        assert!(outcome.status == 1 && outcome.stderr.contains("older than its source"), "{file}: {outcome:?}");
    }
}
