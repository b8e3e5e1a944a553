//! Control flow that is easy to miss, and code that a program knows by its addresses, with the programs of
//! tests/control_flow. Each routine is counted exactly, or left alone with the reason.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use crate::oracle::{Allowances, Oracle};
use crate::support::program::{Binary, Flavor, Program};
use crate::support::report::{self, Profile};
use crate::support::target::Target;
use crate::support::{Finish, Scratch, command, eelrs, installed, repository, rewrite};

const DIRECTORY: &str = "tests/control_flow";
/// These would take time, and show little that the others do not.
const SIMILAR_FLAVORS: [&str; 2] = ["static-pie", "hardened"];

/// Makes a test of each name, for the programs whose names start with it.
macro_rules! single_stepped {
    ($($name:ident),* $(,)?) => {
        $(
            #[test]
            fn $name() {
                check_programs(stringify!($name));
            }
        )*
    };
}

single_stepped! {
    code_after_table, hooks, huge_switch, jumping_handler, lookalikes, nonlocal_labels, odd_tables, other_routines,
    patched_by_address, return_addresses, site_tables, stepped_traps, throwing_faults, undeclared, used_as_data,
}

fn check_programs(prefix: &str) {
    let mut failed = Vec::new();
    let programs: Vec<_> = Program::all_in(DIRECTORY).into_iter().filter(|it| it.name.starts_with(prefix)).collect();
    assert!(!programs.is_empty());
    for program in &programs {
        for target in Target::under_test().into_iter().filter(|target| program.suits(target)) {
            let suits = |flavor: &&Flavor| {
                !SIMILAR_FLAVORS.contains(&flavor.name) && !program.directive("unsuited").contains(&flavor.name)
            };
            for flavor in Flavor::under_test(target).into_iter().filter(suits) {
                let case = format!("{}-{}-{}", program.name, target.name, flavor.name);
                eprintln!("{case}");
                if catch_unwind(AssertUnwindSafe(|| check(&case, program, target, flavor))).is_err() {
                    failed.push(case);
                }
            }
        }
    }
    assert!(failed.is_empty(), "failed, as told above: {}", failed.join(", "));
}

/// The directive `KEY: NAME=VALUE...`
fn pairs<'a>(program: &'a Program, key: &str) -> Vec<(&'a str, &'a str)> {
    program.directive(key).into_iter().map(|word| word.split_once('=').unwrap()).collect()
}

fn check(case: &str, program: &Program, target: &'static Target, flavor: &Flavor) {
    let scratch = Scratch::new(case);
    let Some(binary) = program.build(target, flavor, &scratch) else { return };
    let behaviour = target.run(&binary.path, &scratch.join("unused"), &scratch);
    assert_eq!(behaviour.status, 0, "{behaviour:?}");
    let (routines, left) = (report::inspect(&binary.path), pairs(program, "left"));
    for &(name, cause) in &left {
        let address = binary.address_of(name);
        let routine = routines.iter().find(|routine| routine.address == address);
        let reason = routine.and_then(|routine| routine.reason.as_deref());
        assert!(reason.is_some_and(|reason| reason.contains(cause)), "{name} is {routine:?}");
    }

    let oracle = Oracle::observe(&binary, &scratch);
    let allowances = Allowances { optional: left.iter().map(|&(name, _)| name).collect(), ..Allowances::default() };
    for mode in ["paths,context", "edges"] {
        let (rewritten, profiles) = (scratch.join(&format!("rewritten-{mode}")), scratch.join(mode));
        rewrite(&binary.path, &rewritten).args(["--trap-original", "--mode", mode]).succeed();
        assert_eq!(target.run(&rewritten, &profiles, &scratch), behaviour, "with --mode {mode}");
        if let Some(oracle) = &oracle {
            oracle.judge_instructions(&routines, &report::instructions(&profiles), &allowances);
        }
    }
    check_callers(program, &binary, &scratch.join("paths,context"));
}

/// The directive `callers: NAME=CALLER,CALLER...`
fn check_callers(program: &Program, binary: &Binary, profiles: &Path) {
    for (name, callers) in pairs(program, "callers") {
        let (calls, callee) = (Profile::read(profiles, "--mode context").calls.unwrap(), binary.address_of(name));
        assert!(calls.iter().all(|call| !call.below_lost_frame), "a caller is unknown");
        let mut found = BTreeSet::new();
        for call in calls.iter().filter(|call| call.chain.last().unwrap().1 == callee) {
            found.insert(call.chain[call.chain.len() - 2].1);
        }
        assert_eq!(found, callers.split(',').map(|it| binary.address_of(it)).collect(), "the callers of {name}");
    }
}

/// Builds a program for the host, unless the compiler that `line` starts with is missing.
fn build(line: &str, source: &str, scratch: &Scratch) -> Option<PathBuf> {
    let (compiler, flags) = line.split_once(' ').unwrap();
    installed(compiler, source).then(|| {
        let (source, program) = (repository().join(DIRECTORY).join(source), scratch.join("original"));
        command(compiler).arg("-w").arg(source).args(flags.split(' ')).arg("-o").arg(&program).succeed();
        program
    })
}

/// What became of a program's routines, by address.
struct Run {
    reasons: BTreeMap<u64, String>,
    executions: BTreeMap<u64, u64>,
}

/// Checks that `program` and a stripped copy run as before once rewritten. Returns their runs, and the symbols.
fn run_both(program: &Path, scratch: &Scratch) -> ([Run; 2], BTreeMap<String, u64>) {
    let symbols = report::inspect(program).into_iter().map(|routine| (routine.name, routine.address)).collect();
    let stripped = scratch.join("stripped");
    command("strip").arg(program).arg("-o").arg(&stripped).succeed();
    let runs = [program, &stripped].map(|original| {
        let (rewritten, profiles) = (original.with_extension("new"), original.with_extension("profiles"));
        rewrite(original, &rewritten).arg("--trap-original").succeed();
        let [before, after] = [original, &rewritten].map(|it| Target::host().run(it, &profiles, scratch));
        assert_eq!((before.status, &after), (0, &before), "{original:?}");
        let reasons = report::inspect(original).into_iter().filter_map(|it| Some((it.address, it.reason?)));
        Run { reasons: reasons.collect(), executions: report::instructions(&profiles) }
    });
    (runs, symbols)
}

/// Checks that of the program that `line` builds, `routine` is left alone for the `cause`.
fn check_left_alone(line: &str, source: &str, routine: &str, cause: &str) {
    let scratch = Scratch::new("left-alone");
    let Some(program) = build(line, source, &scratch) else { return };
    let (runs, symbols) = run_both(&program, &scratch);
    for run in runs {
        let reason = run.reasons.get(&symbols[routine]);
        assert!(reason.is_some_and(|reason| reason.contains(cause)), "{line}: {routine} has {reason:?}");
    }
}

/// Checks that nothing of the program is left alone, and that `routine` is entered this often.
fn check_counted(line: &str, source: &str, routine: &str, entries: u64) {
    let scratch = Scratch::new("counted");
    let Some(program) = build(line, source, &scratch) else { return };
    let (runs, symbols) = run_both(&program, &scratch);
    for run in runs {
        assert!(run.reasons.is_empty(), "{line}: {:?}", run.reasons);
        assert_eq!(run.executions.get(&symbols[routine]), Some(&entries), "{line}: entries of {routine}");
    }
}

#[test]
fn a_hook_is_not_the_import_that_it_starts_as() {
    let scratch = Scratch::new("hooks");
    let program = build("gcc -O2", "hooks.c", &scratch).unwrap();
    let opened = eelrs::Executable::open(&program).unwrap();
    let imports: Vec<&str> = opened.imports().collect();
    assert!(imports.contains(&"printf") && !imports.contains(&"exit") && !imports.contains(&"abort"), "{imports:?}");

    run_both(&program, &scratch);
    let calls = report::view(&program.with_extension("profiles"), "calls").to_string();
    assert!(calls.contains("lenient") && calls.contains("\"printf\"") && !calls.contains("\"exit\""), "{calls}");
}

#[test]
fn the_lower_of_a_check_and_a_mask_bounds_a_table() {
    let scratch = Scratch::new("masked");
    let program = build("gcc -O2", "odd_tables.c", &scratch).unwrap();
    let opened = eelrs::Executable::open(&program).unwrap();
    for name in ["masked", "masked_less"] {
        assert_eq!(opened.routine(name).unwrap().blocks().count(), 4, "{name} has a check, a jump and two cases");
    }
}

#[test]
fn a_jump_beyond_the_known_end_of_its_table_is_reported() {
    let scratch = Scratch::new("overlap");
    let program = build("gcc -O2 -fno-pie -no-pie", "overlapping_tables.c", &scratch).unwrap();
    for mode in ["paths,context", "edges", "coverage"] {
        let rewritten = scratch.join(&format!("rewritten-{mode}"));
        rewrite(&program, &rewritten).args(["--mode", mode]).succeed();
        let warnings = |arguments: &[&str]| {
            let profiles = scratch.join(&format!("{mode}-{}", arguments.len()));
            let output = command(&rewritten).args(arguments).env("EELRS_PROFILE", &profiles).succeed();
            assert_eq!(output, command(&program).args(arguments).succeed());
            let text = eelrs("report").arg(&profiles).arg("--json").output().unwrap().stdout;
            serde_json::from_slice::<serde_json::Value>(&text).unwrap()["warnings"].as_array().unwrap().clone()
        };
        assert!(warnings(&[]).is_empty());
        let warnings = warnings(&["beyond"]);
        assert_eq!(warnings.len(), 2, "{warnings:?}");
        for (warning, routine) in warnings.iter().zip(["cloned", "translated"]) {
            assert!(warning.as_str().unwrap().contains(&format!("{routine} are incomplete: 4 of")), "{warning}");
        }
    }
}

#[test]
fn sleds_stay_where_they_are_if_the_program_can_patch_them() {
    let patchable = "-DSECTION=__patchable_function_entries -fpatchable-function-entry";
    for flags in [
        format!("{patchable}=5 -DBEFORE_ENTRY=0"),
        format!("{patchable}=7,2 -DBEFORE_ENTRY=2 -fno-pie -no-pie"),
        format!("{patchable}=5 -DBEFORE_ENTRY=0 -fcf-protection"),
        "-DSECTION=__mcount_loc -pg -mfentry -mrecord-mcount -mnop-mcount -DBEFORE_ENTRY=0 -fno-pie -no-pie".into(),
    ] {
        check_left_alone(&format!("gcc -O2 -DPATCHES=1 {flags}"), "sleds.c", "traced", "table");
    }
    check_counted(&format!("gcc -O2 -DPATCHES=0 {patchable}=5"), "sleds.c", "traced", 2);
    check_left_alone("clang++-19 -O2 -fxray-instrument", "xray.cc", "traced", "table");
}

#[test]
fn assembly_whose_jumps_may_land_anywhere_stays_where_it_is() {
    check_left_alone("gcc -O2", "stray_jumps.c", "by_width", "may land anywhere");
}

#[test]
fn callers_of_morestack_stay_where_they_are() {
    for linker in ["bfd", "gold"] {
        let line = format!("gcc -O2 -fsplit-stack -fuse-ld={linker}");
        check_left_alone(&line, "split_stack.c", "deep", "changes its return address");
    }
}

#[test]
fn each_block_may_have_a_section_of_its_own() {
    for level in ["-O0", "-O2"] {
        check_counted(
            &format!("clang++-19 {level} -fbasic-block-sections=all -DCLEANS_UP"),
            "fragments.cc",
            "work",
            10,
        );
    }
}

#[test]
fn a_cold_fragment_may_follow_its_routine_directly() {
    let scratch = Scratch::new("cold");
    let Some(unit) = build("g++ -O2 -fPIC -c", "fragments.cc", &scratch) else { return };
    if !installed("clang++-19", "linking with lld") {
        return;
    }
    let (object, program) = (scratch.join("unit.o"), scratch.join("linked"));
    fs::rename(unit, &object).unwrap();
    command("clang++-19").arg("-fuse-ld=lld-19").arg(&object).arg("-o").arg(&program).succeed();
    let (runs, symbols) = run_both(&program, &scratch);
    assert!(!symbols.keys().any(|name| name.contains("cold")), "{symbols:?}");
    for run in runs {
        assert_eq!(run.executions[&symbols["work"]], 10);
    }
    assert_eq!(report::inspect(&scratch.join("stripped")).len(), symbols.len());
}

/// No processor here checks the marks, so the new code is read instead.
#[test]
fn indirect_branches_find_their_marks() {
    let scratch = Scratch::new("marks");
    let program = build("gcc -O2 -fcf-protection -mcet-switch -Wl,-z,ibt", "indirect_targets.c", &scratch).unwrap();
    let rewritten = scratch.join("rewritten");
    rewrite(&program, &rewritten).succeed();
    let listing = command("objdump").args(["-d", "--no-show-raw-insn", "-j", ".eelrs.text"]).arg(&rewritten).succeed();
    let routine = |name: &str| listing.split("\n\n").find(|text| text.contains(&format!("<{name}>:"))).unwrap();
    let after_setjmp = routine("main").lines().skip_while(|line| !line.contains("setjmp")).nth(1).unwrap();
    assert!(after_setjmp.contains("endbr64"), "{after_setjmp}");
    let jumps: Vec<&str> = routine("fail").lines().filter(|line| line.contains("jmp") && line.contains('*')).collect();
    assert!(!jumps.is_empty() && jumps.iter().all(|jump| jump.contains("notrack")), "{jumps:?}");
}

#[test]
fn reasons_are_grouped_by_kind() {
    let scratch = Scratch::new("reasons");
    // mov %rax,%r16; add %rax,%rbx,%rcx; mov %r16,%rax; and twice no instruction at all
    let codes = ["0xd5,0x18,0x89,0xc0", "0x62,0xf4,0xf4,0x18,0x01,0xc3", "0xd5,0x48,0x89,0xc0", "0x06", "0x07"];
    let mut source = String::from("int main(void) {}\n");
    for (index, code) in codes.iter().enumerate() {
        source += &format!("void f{index}(void) {{ asm(\".byte {code}\"); }}\n");
    }
    fs::write(scratch.join("unknown.c"), source).unwrap();
    command("gcc").current_dir(scratch.path()).args(["-O2", "unknown.c", "-o", "unknown"]).succeed();
    let document = report::json(eelrs("inspect").arg(scratch.join("unknown")));
    let groups = document["code"]["reasons"].as_array().unwrap();
    let count = |cause: &str| {
        let group = groups.iter().find(|group| group["reason"].as_str().unwrap().contains(cause));
        group.map(|group| group["routines"].as_u64().unwrap())
    };
    assert_eq!((groups.len(), count("APX"), count("not an instruction")), (2, Some(3), Some(2)), "{groups:?}");
}
