//! Reports name what was there without being counted.

use super::{Place, set};
use crate::support::target::Target;
use crate::support::{Finish, repository};

const STARTS: &str = "build starts -o starts; build part -shared -fPIC -o libpart.so; cp libpart.so libbrief.so";

#[test]
fn libraries_and_programs_are_named_in_every_form_and_view() {
    let place = Place::new();
    place.run(&format!("{STARTS}; eelrs rewrite -q starts -o starts.prof; EELRS_PROFILE=ended ./starts.prof"));
    place.run("EELRS_PROFILE=killed ./starts.prof kill || eelrs merge ended -o merged");
    let usual = set(["false", "libbrief.so", "libc.so.6", "sh", "true"]);
    for profile in ["ended", "merged"] {
        assert_eq!(place.names(profile, "calls", "unseen"), usual, "{profile}");
    }
    assert_eq!(place.names("killed", "summary", "unseen"), &usual | &set(["libpart.so"]));
    for view in ["summary", "paths", "context", "coverage", "programs"] {
        let text = place.run(&format!("eelrs report ended --view {view}"));
        let note = "Not counted: the libraries libbrief.so, libc.so.6; the programs false, sh, true. To count all, use `eelrs run --follow`, or under QEMU `--with-libs`.";
        assert!(text.contains(note), "{text}");
    }
}

#[test]
fn what_has_a_profile_is_not_named() {
    let place = Place::new();
    place.run("build_loads; eelrs rewrite -q --in-place loads libpart2.so; EELRS_PROFILE=out ./loads ./libpart2.so");
    for profile in ["out", "out --object loads"] {
        assert_eq!(place.names(profile, "summary", "unseen"), set(["libc.so.6", "libpart.so"]), "{profile}");
    }
}

#[test]
fn a_static_program_names_what_it_starts() {
    let place = Place::new();
    place.run(&format!("{STARTS}; build starts -static -o starts"));
    place.run("eelrs run -q --mode edges --save saved --no-report -- ./starts");
    assert!(place.names("saved", "summary", "unseen").is_superset(&set(["false", "sh", "true"])));
}

#[test]
fn with_libs_counts_libraries_on_every_machine() {
    for target in Target::under_test() {
        let place = Place::new();
        let build = |source: &str, flags: &str| {
            let mut compiler = target.compiler(&target.tool("gcc"));
            compiler.current_dir(place.0.path()).arg(repository().join("tests/following").join(source));
            compiler.args(flags.split(' ')).succeed();
        };
        build("part.c", "-shared -fPIC -o libpart.so");
        build("loads.c", "-o loads -pthread -L. -lpart -Wl,--enable-new-dtags,-rpath,$ORIGIN");
        place.run("eelrs run -q --with-libs libpart --save saved --no-report -- ./loads");
        assert_eq!(place.calls("saved", "part"), 5, "{}", target.name);
        assert_eq!(place.names("saved", "programs", "programs"), set(["loads"]), "{}", target.name);
        assert_eq!(place.names("saved", "summary", "unseen"), set(["libc.so.6"]), "{}", target.name);
    }
}
