//! Lines and inlined frames: none for dropped code, and all of them wherever the DWARF has been put.

use super::bench::Bench;
use crate::support::target::Target;
use crate::support::{Finish, command, installed};

/// Line 3 runs 20 times, in two copies.
const TICKS: &str = "static volatile int sink;
static inline __attribute__((always_inline)) void tick(int x) {
    sink += x;
}
__attribute__((noinline)) void other(void) { __asm__ volatile(\"\"); }
__attribute__((noinline)) void loop(int n) {
    for (int i = 0; i < n; i++) {
        tick(1);
        if (sink & 1) other();
        tick(2);
    }
}
int main(int argc, char **argv) { loop(9 + argc); return 0; }
";

/// With contexts, pprof's export would have those instead of instructions and their frames.
const PATHS: &str = "--mode paths";

#[track_caller]
fn assert_has_frames(bench: &Bench, options: &str, case: &str) {
    assert_eq!(bench.line_counts(3, options), [20], "{case}");
    // The export has the name as a string of its own only if it is that of a frame.
    bench.run(&format!("eelrs export prof --format pprof {options} | gzip -dcf | grep -ac tick"));
}

#[track_caller]
fn assert_warns_of(bench: &Bench, file: &str) {
    let outcome = bench.outcome("eelrs export prof --format lcov");
    assert!(outcome.status == 0 && outcome.stderr.contains(&format!("{file}: missing or of another")), "{outcome:?}");
}

fn program_with_dropped_code() -> String {
    let mut text = "volatile int sink;\nvoid live(int n) {\n    for (int i = 0; i < n; i++)\n        sink += i;\n}\n\
                    int main(void) { live(7); return 0; }\n\
                    static inline __attribute__((always_inline)) void ghost(int n) { sink += n; }\n\
                    void removed(void) {\n"
        .to_owned();
    for number in 0..600 {
        text += &format!("    ghost({number}); sink++;\n");
    }
    text + "}\n"
}

#[track_caller]
fn assert_only_live_lines(bench: &Bench, case: &str) {
    let blocks = bench.json("eelrs report prof --view blocks");
    for block in blocks["blocks"].as_array().unwrap() {
        let expected = match block["function"].as_str().unwrap() {
            "live" => Some(2..=5),
            "main" => Some(6..=6),
            _ => None,
        };
        let is_right =
            block["line"].as_u64().map_or(expected.is_none(), |line| expected.is_some_and(|it| it.contains(&line)));
        assert!(is_right, "{case}: {block}");
    }
    assert_eq!(
        (bench.line_counts(4, ""), bench.line_counts(7, ""), bench.line_counts(300, "")),
        (vec![7], vec![], vec![])
    );
}

#[test]
fn code_that_the_linker_dropped_has_no_lines() {
    if !["clang-19", "ld.lld-19", "mold"].iter().all(|tool| installed(tool, "dropped code")) {
        return;
    }
    let bench = Bench::with(&[("a.c", &program_with_dropped_code())]);
    for compiler in ["gcc -gdwarf-4", "gcc -gdwarf-5", "clang-19 -g"] {
        bench.run(&format!("{compiler} -fPIE -ffunction-sections -c a.c"));
        for linker in ["bfd", "gold", "lld", "mold"] {
            bench.profile(&format!("clang-19 -pie -Wl,--gc-sections -fuse-ld={linker} a.o -o a"));
            assert_only_live_lines(&bench, &format!("{compiler}, {linker}"));
        }
    }
}

#[test]
fn dropped_code_and_split_dwarf_on_the_other_targets() {
    for target in Target::under_test().into_iter().filter(|target| !target.is_host()) {
        let bench = Bench::with(&[("a.c", &program_with_dropped_code())]);
        let flags =
            ["-g", "-gsplit-dwarf", "-fPIE", "-pie", "-ffunction-sections", "-Wl,--gc-sections", "a.c", "-o", "a"];
        target.compiler(&target.tool("gcc")).args(flags).current_dir(bench.0.path()).succeed();
        bench.run("eelrs rewrite -q a -o a.new");
        assert_eq!(target.run(&bench.0.join("a.new"), &bench.0.join("prof"), &bench.0).status, 0);
        assert_only_live_lines(&bench, &target.name);
    }
}

#[test]
fn inlined_frames_come_from_dwo_files_and_packages() {
    if !["clang-19", "llvm-dwp-19"].iter().all(|tool| installed(tool, "split DWARF")) {
        return;
    }
    let bench = Bench::with(&[("a.c", TICKS), ("b.c", "int before(int n) { return n > 3 ? n * n : 4; }\n")]);
    for (compiler, packer) in [
        ("gcc -gdwarf-4", "dwp"),
        ("gcc -gdwarf-5 -gz", "llvm-dwp-19"),
        ("clang-19 -gdwarf-4", "llvm-dwp-19"),
        ("clang-19 -gdwarf-5", "llvm-dwp-19"),
    ] {
        let compile = format!("{compiler} -O2 -ffunction-sections -gsplit-dwarf -c");
        bench.profile_with(PATHS, &format!("rm -rf *.dwp away; {compile} a.c b.c; gcc b.o a.o -o a"));
        assert_has_frames(&bench, "", compiler);

        bench.run(&format!("{packer} b.dwo a.dwo -o package; mkdir away; mv a.dwo away; {compile} -O0 a.c"));
        assert_warns_of(&bench, "a.dwo");
        assert_has_frames(&bench, "--debug-info away", compiler);
        assert_has_frames(&bench, "--debug-info package", compiler);
        bench.run("mv package a.dwp; rm b.dwo");
        assert_has_frames(&bench, "", compiler);
    }
    bench.profile_with(PATHS, "rm *.dw?; clang-19 -O2 -g -gsplit-dwarf=single -c a.c; gcc a.o -o a");
    assert_has_frames(&bench, "", "in the object");
}

#[test]
fn inlined_frames_come_from_the_supplement_of_dwz() {
    if !installed("dwz", "supplements") {
        return;
    }
    let bench = Bench::with(&[("a.c", TICKS)]);
    for version in [4, 5] {
        bench.run(&format!("gcc -O2 -gdwarf-{version} -Wl,--build-id=0xabcdef a.c -o plain"));
        for options in ["-m shared", "-5 -m shared"] {
            bench.profile_with(PATHS, &format!("cp plain a; cp plain twin; dwz {options} a twin"));
            assert_has_frames(&bench, "", options);
            bench.run("mv shared moved");
            assert_warns_of(&bench, "shared");
            assert_has_frames(&bench, "--debug-info moved", options);
        }
    }
    // As Debian packs it, and only unpacked.
    let debug = "package/usr/lib/debug";
    bench.profile_with(
        PATHS,
        &format!(
            "mkdir -p {debug}/.dwz {debug}/.build-id/ab; cp plain a; cp plain twin
         dwz -m {debug}/.dwz/demo.debug -M /usr/lib/debug/.dwz/demo.debug a twin
         objcopy --only-keep-debug a {debug}/.build-id/ab/cdef.debug; strip a"
        ),
    );
    for given in ["package", debug, &format!("{debug}/.build-id/ab/cdef.debug")] {
        assert_has_frames(&bench, &format!("--debug-info {given}"), given);
    }
}

#[test]
fn inlined_frames_of_rust_come_from_split_debug_info() {
    let source = "#[inline(always)]\nfn tick(sum: &mut u32) {\n    unsafe { std::arch::asm!(\"nop\", in(\"rax\") sum) }\n}\n\
                  fn main() {\n    for _ in 0..10 {\n        tick(&mut 1);\n        if std::env::args().len() > 5 { break }\n\
                  tick(&mut 2);\n    }\n}\n";
    let bench = Bench::with(&[("a.rs", source)]);
    for kind in ["packed", "unpacked"] {
        command("rustc")
            .args(["-g", "-O", &format!("-Csplit-debuginfo={kind}"), "a.rs"])
            .current_dir(bench.0.path())
            .succeed();
        bench
            .run("rm -rf prof; eelrs rewrite -q a -o a.new --mode paths --only '^a::main'; EELRS_PROFILE=prof ./a.new");
        // The sources of the standard library may be missing, which the tracefile would warn of.
        assert_has_frames(&bench, "--source '/a.rs$'", kind);
        bench.run("rm *.dw?");
    }
}

#[test]
fn damaged_dwarf_costs_only_lines() {
    let bench = Bench::with(&[("a.c", TICKS)]);
    bench.profile_with(PATHS, "gcc -O2 -g a.c -o a");
    bench.run("cp a.new whole");
    for section in [".debug_info", ".debug_abbrev", ".debug_line", ".debug_rnglists", ".debug_line_str"] {
        bench.run(&format!("objcopy --dump-section {section}=section whole copy"));
        let [file, sound] = ["whole", "section"].map(|name| std::fs::read(bench.0.join(name)).unwrap());
        let start = file.windows(sound.len()).rposition(|window| window == sound).unwrap();
        for (offset, byte) in (0..sound.len()).step_by(sound.len() / 12).zip([0xff, 0, 0x80].into_iter().cycle()) {
            let mut damaged = file.clone();
            damaged[start + offset] = byte;
            std::fs::write(bench.0.join("a.new"), damaged).unwrap();
            let outcome = bench.outcome("eelrs report prof --view paths && eelrs export prof --format pprof -o out");
            assert!(outcome.status == 0 && outcome.stdout.contains("loop"), "{section}+{offset}: {outcome:?}");
        }
    }
}
