//! Each kind of edit does what it says, on every target.

use eelrs::{Executable, Instruction, Kind, Register, Snippet, Tool};

use super::{OUTPUT, Workshop};
use crate::support::target::Target;
use crate::support::{Finish, command, repository};

const FLAVORS: [&[&str]; 2] = [&["-fPIE", "-pie", "-fno-plt"], &["-fno-pie", "-no-pie"]];

fn on_each_subject(check: impl Fn(&Workshop, &Executable)) {
    for workshop in Workshop::all() {
        FLAVORS.iter().for_each(|flags| check(&workshop, &workshop.subject(flags)));
    }
}

fn call_of<'e>(executable: &'e Executable, callee: &str) -> Instruction<'e> {
    let callee = executable.routine(callee).ok();
    executable.routine("main").unwrap().instructions().find(|it| it.callee() == callee).unwrap()
}

#[test]
fn snippets_run_at_their_places() {
    on_each_subject(|workshop, executable| {
        let (mut tool, twice) = (Tool::new(executable).unwrap(), executable.routine("twice").unwrap());
        let [entries, exits, arguments, results, calls, sixth] = [0, 1, 2, 3, 4, 5].map(|key| tool.counter("all", key));
        tool.on_entry(twice, |s| s.count(entries)).unwrap();
        tool.on_entry(twice, |s| s.count_by(arguments, s.argument(0))).unwrap();
        tool.on_exit(twice, |s| s.count(exits)).unwrap();
        tool.before(call_of(executable, "twice"), |s| s.count(calls)).unwrap();
        tool.after(call_of(executable, "twice"), |s| s.count_by(results, s.result())).unwrap();
        tool.on_entry(executable.routine("six").unwrap(), |s| s.count_by(sixth, s.argument(5))).unwrap();
        assert!(executable.imports().any(|name| name == "malloc"));
        assert_eq!(executable.instruction_at(twice.address()).map(Instruction::routine), Some(twice));
        assert_eq!(workshop.run(&tool), OUTPUT);
        assert_eq!(workshop.results().counters("all").unwrap().into_values().collect::<Vec<_>>(), [5, 5, 15, 30, 5, 6]);
    });
}

#[test]
fn arguments_and_results_can_be_changed() {
    on_each_subject(|workshop, executable| {
        let mut tool = Tool::new(executable).unwrap();
        tool.on_entry(executable.routine("six").unwrap(), |s| [0, 5].into_iter().for_each(|it| s.set_argument(it, 9)))
            .unwrap();
        tool.after(call_of(executable, "twice"), |s| s.set_result(s.result() + 1)).unwrap();
        tool.replace(call_of(executable, "busy"), |s| s.set_result(s.argument(2) + s.argument(3))).unwrap();
        assert_eq!(workshop.run(&tool), "35 954329 2.5 1100 11\n");
    });
}

#[test]
fn deleted_instructions_do_not_run() {
    on_each_subject(|workshop, executable| {
        let (mut tool, fill) = (Tool::new(executable).unwrap(), executable.routine("fill").unwrap());
        let [entries, rounds] = [0, 1].map(|key| tool.counter("all", key));
        tool.on_entry(executable.routine("nested").unwrap(), |s| s.count(entries)).unwrap();
        tool.delete(call_of(executable, "nested")).unwrap();
        let back_edge = fill.edges().find(|edge| edge.is_back_edge()).unwrap();
        tool.on_block(back_edge.source(), |s| s.count(rounds)).unwrap();
        tool.delete(back_edge.source().last()).unwrap();
        assert_eq!(workshop.run(&tool), OUTPUT);
        assert_eq!(workshop.results().counters("all").unwrap().into_values().collect::<Vec<_>>(), [0, 1]);
    });
}

#[test]
fn wrappers_take_the_calls_of_routines_and_imports() {
    on_each_subject(|workshop, executable| {
        let (mut tool, routine) = (Tool::new(executable).unwrap(), |name| executable.routine(name).unwrap());
        let [bytes, prints] = [0, 1].map(|key| tool.counter("all", key));
        tool.wrap(routine("twice"), |s| s.return_value(s.call_original(&[s.argument(0) + 1]))).unwrap();
        tool.wrap(routine("half"), |s| s.return_value(s.call_original(&[]))).unwrap();
        let swap = |s: &Snippet<'_>| s.return_value(s.call_original(&[5, 1, 2, 3, 4, 0].map(|it| s.argument(it))));
        tool.wrap(routine("six"), swap).unwrap();
        tool.wrap("printf", |s| s.count(prints)).unwrap();
        let malloc = |s: &Snippet<'_>| {
            let size = s.argument(0);
            let memory = s.call_original(&[size]);
            s.count_by(bytes, size);
            s.return_value(s.choose(size.equals(20), 0, memory));
        };
        tool.wrap("malloc", malloc).unwrap();
        assert_eq!(workshop.run(&tool), "40 154326 2.5 1320 10\n");
        assert_eq!(workshop.results().counters("all").unwrap().into_values().collect::<Vec<_>>(), [30, 1]);
    });
}

#[test]
fn a_redirection_keeps_what_callers_rely_on() {
    on_each_subject(|workshop, executable| {
        let (mut tool, routine) = (Tool::new(executable).unwrap(), |name| executable.routine(name).unwrap());
        tool.redirect(routine("twice"), routine("thrice")).unwrap();
        tool.redirect(routine("next"), routine("noisy")).unwrap();
        tool.redirect(routine("thrice"), routine("twice")).unwrap();
        tool.redirect("malloc", routine("twice")).unwrap();
        assert_eq!(workshop.run(&tool), "noisy\nnoisy\n45 654321 2.5 22110 11\n");
    });
}

#[test]
fn linked_functions_have_their_data() {
    on_each_subject(|workshop, executable| {
        let mut tool = Tool::new(executable).unwrap();
        tool.data("tally", executable.word_size()).unwrap();
        tool.link(workshop.object("tests/library/functions.c")).unwrap();
        let (say, scaled) = (tool.function("say").unwrap(), tool.function("scaled").unwrap());
        tool.at_start(|s| _ = s.call(say, &[s.constant(0)])).unwrap();
        tool.at_exit(|s| _ = s.call(say, &[s.constant(1)])).unwrap();
        tool.redirect_to_function(executable.routine("twice").unwrap(), scaled).unwrap();
        assert_eq!(workshop.run(&tool), "start\nleave\n145 654321 2.5 1320 11\n");
        assert_eq!(workshop.results().data("tally").unwrap()[0].words(), [5]);
    });
}

#[test]
fn a_function_may_be_in_rust() {
    let workshop = Workshop::new(Target::host());
    let (executable, object) = (workshop.subject(&[]), workshop.scratch.join("functions.o"));
    let mut compiler = command("rustc");
    compiler.args(["--edition=2024", "-O", "--crate-type=lib", "--emit=obj", "-Cpanic=abort", "-o"]).arg(&object);
    compiler.arg(repository().join("tests/library/functions.rs")).succeed();
    let mut tool = Tool::new(&executable).unwrap();
    tool.link(object).unwrap();
    tool.redirect_to_function(executable.routine("twice").unwrap(), tool.function("squared").unwrap()).unwrap();
    assert_eq!(workshop.run(&tool), "55 654321 2.5 1320 11\n");
}

#[test]
fn what_comes_after_a_jump_comes_after_its_delay_slot() {
    for workshop in Workshop::all().filter(|workshop| ["mips", "sparc"].contains(&workshop.target.family.as_str())) {
        let executable = workshop.subject(&["-static"]);
        let mut tool = Tool::new(&executable).unwrap();
        let (last, [jumps, changes]) = (tool.data("last", 16).unwrap(), [0, 1].map(|key| tool.counter("all", key)));
        let edges = executable
            .routines()
            .filter(|routine| ["alloc", "printf", "_IO_"].iter().any(|part| routine.name().contains(part)))
            // Naming registers takes them from the rewriter, which needs one for a jump table.
            .filter(|routine| routine.instructions().all(|it| it.kind() != Kind::IndirectJump))
            .flat_map(|routine| routine.edges())
            .filter(|it| it.source().last().kind() == Kind::Jump);
        for (jump, next) in edges.filter_map(|edge| Some((edge.source().last(), edge.target()?.instructions().next()?)))
        {
            let is_integer = |it: &Register<'_>| executable.register(&it.to_string()).is_some();
            let Some(register) = jump.writes().into_iter().find(is_integer) else { continue };
            // The next instruction sees what the snippet after the jump saw.
            let note = |s: &Snippet<'_>| {
                s.store(s.address_of(last), s.register(register));
                s.store(s.address_of(last) + 8, next.address() + jump.address());
                s.count(jumps);
            };
            tool.after(jump, note).unwrap();
            let compare = |s: &Snippet<'_>| {
                s.when(s.load(s.address_of(last) + 8).equals(next.address() + jump.address()), || {
                    s.when(!s.load(s.address_of(last)).equals(s.register(register)), || s.count(changes));
                    s.store(s.address_of(last) + 8, 0);
                });
            };
            tool.before(next, compare).unwrap();
        }
        assert_eq!(workshop.run(&tool), OUTPUT);
        let counts = workshop.results().counters("all").unwrap();
        assert!(counts[&1] == 0 && counts[&0] > 0, "{counts:?}");
    }
}

#[cfg(feature = "asm")]
#[test]
fn numbers_in_assembly_are_decimal() {
    for workshop in Workshop::all() {
        let executable = workshop.subject(&[]);
        let text = match workshop.target.family.as_str() {
            "x86_64" => "addq $100, {0}; addq $0x10, {0}",
            "aarch64" => "add {0}, {0}, #100; add {0}, {0}, #0x10",
            "mips" => "addiu {0}, {0}, 100\n addiu {0}, {0}, 0x10",
            _ => "add {0}, 100, {0}; add {0}, 0x10, {0}",
        };
        let mut tool = Tool::new(&executable).unwrap();
        let sum = tool.counter("sum", 0);
        tool.at_start(|s| s.count_by(sum, s.assembly(text, [s.constant(1)])[0])).unwrap();
        assert_eq!((workshop.run(&tool), workshop.results().counters("sum").unwrap()[&0]), (OUTPUT.into(), 117));
    }
}
