//! What wrappers hand on, and what snippets can learn of calls.

use eelrs::{Executable, Kind, Snippet, Sources, Tool};

use super::{OUTPUT, Workshop};
use crate::support::{Finish, repository};

/// What tests/library/calls.cpp prints.
const PRINTED: &str = "97 56 -1 25 101 77 7 8 1.5\n";

fn on_each_target(check: impl Fn(&Workshop, &Executable)) {
    for workshop in Workshop::all() {
        let program = workshop.scratch.join("calls");
        let mut compiler = workshop.target.compiler(&workshop.target.tool("g++"));
        compiler.args(["-O2", "-g", "-pthread"]).arg(repository().join("tests/library/calls.cpp"));
        compiler.arg("-o").arg(&program).succeed();
        check(&workshop, &Executable::open(program).unwrap());
    }
}

fn counts(workshop: &Workshop, name: &str) -> Vec<u64> {
    workshop.results().counters(name).unwrap().into_values().collect()
}

#[test]
fn arguments_on_the_stack_and_exceptions_pass_through_wrappers() {
    on_each_target(|workshop, executable| {
        let (mut tool, routine) = (Tool::new(executable).unwrap(), |name| executable.routine(name).unwrap());
        let returns = [0, 1, 2].map(|key| tool.counter("returns", key));
        let pass = |s: &Snippet<'_>, index: usize| {
            let result = s.call_original(&[]);
            s.count(returns[index]);
            s.return_value(result);
        };
        tool.wrap(routine("many"), |s| s.return_value(s.call_original(&[s.argument(0) + 1000]) + 1)).unwrap();
        tool.wrap(routine("risky"), |s| pass(s, 0)).unwrap();
        tool.wrap(routine("topmost"), |s| pass(s, 1)).unwrap();
        tool.wrap("printf", |s| pass(s, 2)).unwrap();
        assert_eq!(workshop.run(&tool), PRINTED.replace("97", "1098"));
        assert_eq!(counts(workshop, "returns"), [2, 1, 1]);
    });
}

#[test]
fn a_wrapper_gets_the_calls_through_what_dlsym_has_found() {
    for workshop in Workshop::all() {
        workshop.compile("tests/library/namesake.c", &["-shared", "-fPIC"]);
        for (flags, wraps_lookups) in [(&["-fPIE", "-pie"][..], false), (&["-fPIE", "-pie", "-fno-plt"], true)] {
            let executable = Executable::open(workshop.compile("tests/library/lookups.c", flags)).unwrap();
            let mut tool = Tool::new(&executable).unwrap();
            let lookups = tool.counter("lookups", 0);
            tool.wrap("strtol", |s| s.return_value(s.call_original(&[]) * 10)).unwrap();
            if wraps_lookups {
                tool.wrap("dlsym", |s| s.count(lookups)).unwrap();
            }
            tool.wrap("free", |_| ()).unwrap();
            assert_eq!(workshop.run(&tool), "10 20 3 40 -1 1 1 1\n", "{flags:?}");
            assert_eq!(counts(&workshop, "lookups"), [if wraps_lookups { 6 } else { 0 }]);
        }
    }
}

#[test]
fn exits_have_the_result_after_tail_calls_and_under_wrappers() {
    on_each_target(|workshop, executable| {
        let (mut tool, routine) = (Tool::new(executable).unwrap(), |name| executable.routine(name).unwrap());
        for (key, name) in (0..).zip(["onward", "square", "many", "risky"]) {
            let sum = tool.counter("results", key);
            tool.on_exit(routine(name), |s| s.count_by(sum, s.result() + 1)).unwrap();
        }
        tool.wrap(routine("onward"), |s| s.return_value(s.call_original(&[]) * 2)).unwrap();
        assert_eq!(workshop.run(&tool), PRINTED.replace("-1 25", "-2 50"));
        assert_eq!(counts(workshop, "results"), [26, 26 + 82, 98, 5]);
    });
}

#[test]
fn callers_and_targets_lead_to_lines() {
    on_each_target(|workshop, executable| {
        let (mut tool, routine) = (Tool::new(executable).unwrap(), |name| executable.routine(name).unwrap());
        let word = executable.word_size();
        let caller = tool.data("caller", word).unwrap();
        tool.wrap(routine("many"), |s| s.store(s.address_of(caller), s.caller() - s.loaded_address(1))).unwrap();
        let jumps =
            routine("pick").instructions().filter(|it| matches!(it.kind(), Kind::IndirectJump | Kind::IndirectCall));
        let (mut expected, targets) = (vec!["square", "main"], tool.data("targets", 8 * word).unwrap());
        for instruction in jumps {
            tool.on_target(instruction, |s, target| {
                s.store(
                    s.address_of(targets.offset(word)) + s.fetch_add(s.address_of(targets), word),
                    target - s.loaded_address(0),
                );
            })
            .unwrap();
            if instruction.kind() == Kind::IndirectJump {
                expected.splice(..0, ["pick"; 3]);
            }
        }
        assert_eq!(workshop.run(&tool), PRINTED);

        let (results, sources) = (workshop.results(), Sources::open(workshop.output()).unwrap());
        let words = |name| results.data(name).unwrap()[0].words().into_iter().filter(|&word| word != 0);
        let addresses = words("targets").skip(1).chain(words("caller").map(|it| results.original_address(it).unwrap()));
        let frames: Vec<_> = addresses.map(|address| sources.at(address).pop().unwrap()).collect();
        assert_eq!(frames.iter().map(|frame| &frame.function).collect::<Vec<_>>(), expected);
        let call = frames.last().unwrap();
        let text = std::fs::read_to_string(&call.file).unwrap();
        assert!(text.lines().nth(call.line as usize - 1).unwrap().contains("= many("), "{call:?}");
    });
    assert_eq!(eelrs::demangle("_ZN4shop5priceEi"), "shop::price(int)");
}

#[test]
fn each_thread_starts_with_data_of_its_own() {
    on_each_target(|workshop, executable| {
        let mut tool = Tool::new(executable).unwrap();
        let (visits, total) = (tool.thread_data(100).unwrap().offset(64), tool.counter("total", 0));
        tool.on_entry(executable.routine("visit").unwrap(), |s| {
            let own = s.address_of(visits);
            let number = s.load(own) + 1;
            s.store(own, number);
            s.count_by(total, number);
        })
        .unwrap();
        assert_eq!(workshop.run(&tool), PRINTED);
        assert_eq!(counts(workshop, "total"), [6 + 15 + 3]);
    });
}

#[test]
fn linked_functions_format_and_allocate_as_the_c_library_does_and_need_no_profile() {
    for workshop in Workshop::all() {
        let native = workshop.compile("tests/library/support.c", &["-DNATIVE", "-fno-builtin"]);
        let expected = workshop.target.run(&native, &workshop.profiles(), &workshop.scratch).stdout;
        assert!(expected.starts_with("-12|7   |00ff|-1099511627776|0xbeef|z%|   ab|xy|"), "{expected}");

        let executable = workshop.subject(&[]);
        let mut tool = Tool::without_profile(&executable).unwrap();
        tool.link_bytes("support", &std::fs::read(workshop.object("tests/library/support.c")).unwrap()).unwrap();
        let describe = tool.function("describe").unwrap();
        tool.at_start(|s| _ = s.call(describe, &[])).unwrap();
        tool.at_exit(|s| _ = s.call(describe, &[])).unwrap();
        tool.wrap("malloc", |s| s.return_value(s.call_original(&[]))).unwrap();
        assert_eq!(workshop.run(&tool), expected.repeat(2) + OUTPUT);
        assert!(!workshop.profiles().exists() && tool.thread_data(8).is_err());
    }
}
