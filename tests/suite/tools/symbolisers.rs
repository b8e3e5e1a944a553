//! Addresses in the new code get the original's names and lines.

use std::collections::BTreeMap;
use std::fs;

use eelrs_arch::assembler::Origin;
use eelrs_profile::map::{AddressMap, ORIGINS_SECTION};
use regex::Regex;

use super::Bench;
use crate::support::target::Target;
use crate::support::{Finish, Scratch, Step, command, repository, rewrite};

#[test]
fn a_sanitizer_reports_the_frames_of_the_original_and_keeps_its_suppressions() {
    let Some(bench) = Bench::with(&["clang-19", "llvm-symbolizer-19"]) else { return };
    let frame = Regex::new(r"(?m)(#\d+) 0x\w+ in (\w+) \S*(faults\.c:[\d:]+)").unwrap();
    fs::write(bench.0.join("known"), "leak:known_leak\n").unwrap();
    for build in ["gcc -O1 -g", "clang-19 -O1 -g -shared-libasan -Wl,-rpath,$(clang-19 -print-resource-dir)/lib/linux"]
    {
        bench.run(&format!("{build} -fsanitize=address faults.c -o old; eelrs rewrite -q old -o new"));
        let with_symboliser = "export ASAN_SYMBOLIZER_PATH=$(realpath $(which llvm-symbolizer-19));";
        let [old, new] = ["old", "new"].map(|program| {
            bench.run(&format!("{with_symboliser} ! ./{program}; LSAN_OPTIONS=suppressions=known ./{program}"));
            let report = bench.run(&format!("{with_symboliser} ! ./{program} fault 2>&1"));
            frame.captures_iter(&report).map(|it| format!("{} {} {}", &it[1], &it[2], &it[3])).collect::<Vec<_>>()
        });
        assert!(old.len() >= 5 && old[0].contains("peek"), "{old:?}");
        assert_eq!(old, new, "{build}");
    }
}

/// The rewriter's own map only pairs the addresses here. The verifier holds the copies to be what it says.
#[test]
fn each_copied_instruction_has_the_lines_of_its_original_on_every_target() {
    if Bench::with(&["llvm-symbolizer-19"]).is_none() {
        return;
    }
    for (target, version) in
        Target::under_test().into_iter().zip(["-gdwarf-5", "-gdwarf-4", "-gdwarf-3"].iter().cycle())
    {
        let (_step, scratch) = (Step(target.name.clone()), Scratch::new("lines"));
        let [old, new, origins] = ["old", "new", "origins"].map(|name| scratch.join(name));
        let mut compiler = target.compiler(&target.tool("gcc"));
        compiler.args(["-O2", version]).arg(repository().join("tests/tools/stops.c")).arg("-o").arg(&old).succeed();
        for options in [&[][..], &["--debuggable", "--strict", "--only", "^(sum|choose|drain|walk|main)"]] {
            rewrite(&old, &new).args(options).succeed();
            let profiles = scratch.join("profiles");
            assert_eq!(target.run(&new, &profiles, &scratch), target.run(&old, &profiles, &scratch));
            let dump = format!("{ORIGINS_SECTION}={}", origins.display());
            command(target.tool("objcopy"))
                .args(["--dump-section", &dump])
                .arg(&new)
                .arg(scratch.join("copy"))
                .succeed();

            let mut pairs = BTreeMap::new();
            for object in AddressMap::decode(&fs::read(&origins).unwrap()).unwrap().objects() {
                for ((start, origin), (end, _)) in object.origins.iter().zip(object.origins.iter().skip(1)) {
                    let size = match origin {
                        Origin::Same(_) => end - start,
                        Origin::Rewritten(_) => 1,
                        Origin::Added(_) => 0,
                    };
                    for offset in (0..size.into()).step_by(4) {
                        pairs.insert(object.address().0 + u64::from(start) + offset, origin.address().0 + offset);
                    }
                }
            }
            let frames = |file, addresses: Vec<u64>| -> Vec<String> {
                let mut symboliser = command("llvm-symbolizer-19");
                symboliser.arg("-e").arg(file).args(addresses.iter().map(|address| format!("{address:#x}")));
                symboliser.succeed().split("\n\n").map(String::from).collect()
            };
            let expected = frames(&old, pairs.values().copied().collect());
            let found = frames(&new, pairs.keys().copied().collect());
            let known: Vec<_> = expected.iter().zip(&found).filter(|(old, _)| old.contains("stops.c")).collect();
            assert!(known.len() > 20 && known.iter().any(|(old, _)| old.starts_with("scaled")));
            assert_eq!(known.iter().find(|(old, new)| old != new), None);
        }
    }
}

#[test]
fn dladdr_names_callers_and_finds_no_other_symbol() {
    let Some(bench) = Bench::with(&["musl-gcc", "ld.lld-19"]) else { return };
    for build in [
        "gcc",
        "gcc -no-pie -Wl,--hash-style=sysv",
        "gcc -Wl,--hash-style=both -DCHECK",
        "clang-19 -fuse-ld=lld -w",
        "musl-gcc",
    ] {
        bench.run(&format!("{build} -O2 -s -rdynamic callers.c -o old; eelrs rewrite -q old -o new --verify"));
        let expected = bench.run("./old");
        assert!(expected.starts_with("first 1"), "{expected}");
        assert_eq!(bench.run("./new"), expected, "{build}");
        assert_eq!(bench.run("strip new; ./new"), expected, "{build}");
    }
}

#[test]
fn the_build_id_is_new_and_leads_to_the_old_debug_file() {
    let Some(bench) = Bench::with(&["gdb", "perf"]) else { return };
    bench.run(
        r#"gcc -O2 -g -Wl,--build-id stops.c -o old; id=$(perf buildid-list -i old); mkdir -p debug/.build-id/${id:0:2}
           objcopy --only-keep-debug old debug/.build-id/${id:0:2}/${id:2}.debug; strip old
           eelrs rewrite -q old -o new; eelrs rewrite -q old -o other --mode edges"#,
    );
    assert_eq!(bench.run("for file in old new other; do perf buildid-list -i $file; done | sort -u | wc -l"), "3\n");
    let line = bench.run("gdb -nx -batch -iex 'set debug-file-directory debug' -ex 'info line walk' ./new");
    assert!(line.contains("stops.c"), "{line}");
    let report = bench.run("llvm-strip-19 new; ./new; eelrs report profiles --view lines --debug-info debug");
    assert!(report.contains("stops.c"), "{report}");
}

/// perf finds lines and instructions by adding one distance to an offset in the file.
#[test]
fn new_code_is_as_far_from_its_offset_as_the_old() {
    let Some(bench) = Bench::with(&[]) else { return };
    for flags in ["-s", "-g3", "-g3 -no-pie"] {
        bench.run(&format!("gcc -O2 {flags} stops.c -o old; eelrs rewrite -q old -o new"));
        let distances = bench.run(
            "objdump -h new | while read _ name _ address _ offset _; do
                 case $name in .text | .eelrs.text) echo $((0x$address - 0x$offset)) ;; esac
             done | uniq -c",
        );
        assert!(distances.trim().starts_with("2 "), "{flags}: {distances}");
    }
}
