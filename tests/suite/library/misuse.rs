//! Mistakes are errors that name their place.

use eelrs::{Executable, Kind, Result, Snippet, Tool};

use super::{OUTPUT, Workshop};
use crate::support::target::Target;

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T>, parts: &[&str]) {
    let message = result.unwrap_err().to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message:?} lacks one of {parts:?}");
}

#[test]
fn a_refused_edit_names_its_place_and_changes_nothing() {
    let workshop = Workshop::new(Target::host());
    let (executable, other) = (workshop.subject(&[]), workshop.subject(&[]));
    let (mut tool, twice) = (Tool::new(&executable).unwrap(), executable.routine("twice").unwrap());
    let foreign = Tool::new(&other).unwrap().counter("foreign", 0);
    let (first, last) = (twice.instructions().next().unwrap(), twice.instructions().last().unwrap());
    let place = format!("{:#x} in twice", first.address());
    let mut refuse = |write: &dyn Fn(&Snippet<'_>), cause| assert_refused(tool.before(first, write), &[&place, cause]);
    refuse(&|s| s.count(foreign), "another tool");
    refuse(&|s| _ = s.argument(0), "arguments only at an entry");
    refuse(&|s| _ = s.result(), "only after a call");
    refuse(&|s| s.return_value(0), "only a wrapper");
    refuse(&|s| _ = s.thread() << 64, "shift by 64 bits");
    refuse(&|s| _ = s.load_bytes(s.stack_pointer(), 3), "3 bytes");
    refuse(&|s| s.set_register(executable.register("%rsp").unwrap(), 0), "stack pointer");
    refuse(&|s| (0..300).for_each(|_| _ = s.thread()), "more than 200 values");
    let leak = |s: &Snippet<'_>| {
        let mut inner = s.constant(0);
        s.when(s.thread().equals(0), || inner = s.thread());
        _ = inner + 1;
    };
    refuse(&leak, "after the `when`");
    assert_eq!(last.kind(), Kind::Return);
    assert_refused(tool.delete(last), &["in twice", "cannot be deleted"]);
    assert_refused(tool.after(last, |_| ()), &["in twice", "nothing runs after"]);
    assert_refused(tool.on_branch(first, |_, _| ()), &[&place, "no conditional branch"]);
    assert_refused(tool.on_entry(other.routine("twice").unwrap(), |_| ()), &["twice", "is not of"]);
    assert_refused(tool.wrap("nothing", |_| ()), &["nothing", "no routine calls"]);
    assert_refused(tool.wrap(twice, |s| _ = s.call_original(&[])), &["twice", "would run twice"]);
    assert_refused(tool.wrap(twice, |s| s.return_value(s.call_original(&[]) + s.argument(0))), &["read them before"]);
    assert_refused(
        tool.on_entry(executable.routine("next").unwrap(), |s| s.set_argument(1, 0)),
        &["next", "a caller may keep"],
    );
    tool.data("say", 8).unwrap();
    assert_refused(tool.link(workshop.object("tests/library/functions.c")), &["functions", "defines `say`"]);
    assert_refused(tool.function("nothing"), &["`nothing`"]);
    assert_refused(tool.link(workshop.scratch.join("subject")), &["subject", "compile with -c"]);
    assert_refused(executable.routine("nothing"), &["subject", "`nothing`"]);
    assert_refused(Executable::open(workshop.scratch.path()), &["is a directory"]);
    assert_eq!(workshop.run(&tool), OUTPUT);
    assert_refused(workshop.results().counters("nothing"), &["`nothing`"]);
}

#[test]
fn what_shows_only_at_the_end_leaves_no_file() {
    for workshop in Workshop::all() {
        let executable = workshop.subject(&[]);
        let (mut crowded, mut incomplete) = (Tool::new(&executable).unwrap(), Tool::new(&executable).unwrap());
        let (twice, total) = (executable.routine("twice").unwrap(), crowded.counter("total", 0));
        let crowd = |s: &Snippet<'_>| {
            Vec::from_iter((0..40).map(|_| s.thread())).into_iter().for_each(|it| s.count_by(total, it))
        };
        crowded.on_entry(twice, crowd).unwrap();
        assert_refused(crowded.write(workshop.output()), &["in twice", "more registers"]);
        incomplete.link(workshop.object("tests/library/functions.c")).unwrap();
        assert_refused(incomplete.write(workshop.output()), &["functions", "needs `tally`"]);
        assert!(!workshop.output().exists());
    }
}

#[cfg(feature = "asm")]
#[test]
fn assembly_is_checked() {
    for workshop in Workshop::all() {
        let executable = workshop.subject(&[]);
        let (mut tool, twice) = (Tool::new(&executable).unwrap(), executable.routine("twice").unwrap());
        let wrong = match workshop.target.family.as_str() {
            "x86_64" => ["mulq {0}", "jmp 16", "leaq 0(%rip), {0}"],
            "aarch64" => ["add {0}, {0}, x19", "b #16", "fmov d0, {0}"],
            "mips" => ["addu {0}, {0}, $16", "ext {0}, {0}, 1, 2", "b 16"],
            _ => ["add {0}, %l0, {0}", "call 16", "save {0}, 0, {0}"],
        };
        for text in wrong.into_iter().chain(["nonsense {0}", ".byte 0", "add {0}, {1}"]) {
            assert_refused(tool.on_entry(twice, |s| _ = s.assembly(text, [s.argument(0)])), &["twice", text]);
        }
    }
}
