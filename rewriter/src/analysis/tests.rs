//! The analyses that look at more than one routine, each on a small program.

use eelrs_arch::RegSet;

use super::{Executable, Recovery, Routine, RoutineFacts, Wish};
use crate::elf::fixtures::X86_64;

fn analysed(source: &str) -> Option<Executable<'static>> {
    Some(Executable::parse(X86_64.build("a.c", source, &["-pie", "-fPIE"])?.leak()).unwrap())
}

fn routine<'e>(executable: &'e Executable<'_>, name: &str) -> Routine<'e> {
    executable.routines().find(|routine| routine.name() == Some(name)).unwrap()
}

/// A program with a routine for each of the `bodies`, which run in a frame of 48 bytes and have the names `f0`, `f1`...
fn with_frames(bodies: &[&str]) -> String {
    let mut source = String::from("int main(void) { return 0; }\n");
    for (index, body) in bodies.iter().enumerate() {
        source += &format!(
            "asm(\".type f{index}, @function; f{index}: .cfi_startproc; sub $40, %rsp; .cfi_def_cfa_offset 48; {body};\"\n\
             \"add $40, %rsp; .cfi_def_cfa_offset 8; ret; .cfi_endproc; .size f{index}, . - f{index}\");\n"
        );
    }
    source
}

#[test]
fn a_frame_grows_only_if_nothing_can_tell() {
    let cases = [
        ("call *%rdi", true),
        ("lea 8(%rsp), %rsi; call *%rdi", true),
        (
            "push %rsi; .cfi_def_cfa_offset 56; push %rsi; .cfi_def_cfa_offset 64; call *%rdi; add $16, %rsp; .cfi_def_cfa_offset 48",
            true,
        ),
        // The return address has its copy, but a change of that would be lost.
        ("mov 40(%rsp), %rsi; call *%rdi", true),
        ("mov %rsi, 40(%rsp); call *%rdi", false),
        // Arguments on the stack, however they are reached.
        ("mov 48(%rsp), %rsi; call *%rdi", false),
        ("lea 48(%rsp), %rsi; call *%rdi", false),
        ("mov %rsp, %rax; test %esi, %esi; jz 0f; mov %rax, %rcx; 0: mov 48(%rcx), %rsi; call *%rdi", false),
        ("mov (%rsp,%rsi,8), %rsi; call *%rdi", false),
        // The unwind table is not told of the push.
        ("push %rsi; push %rsi; call *%rdi; add $16, %rsp", false),
        // If a handler steps over a trap that has no edge, the original goes on.
        ("call *%rdi; test %eax, %eax; jz 0f; ud2; int3; 0:", false),
        ("test %edi, %edi; jz 0f; call f11; 0:", false),
        // Its callee reads its own caller's argument.
        ("call f13", false),
        ("mov 96(%rsp), %rax; call *%rdi", false),
        // It may come to call itself, and its frame is small.
        ("lea f14(%rip), %rsi; call *%rdi", false),
        (
            "sub $16, %rsp; .cfi_def_cfa_offset 64; lea f15(%rip), %rsi; call *%rdi; add $16, %rsp; .cfi_def_cfa_offset 48",
            true,
        ),
    ];
    let Some(executable) = analysed(&with_frames(&cases.map(|(body, _)| body))) else { return };
    for (index, (body, grows)) in cases.into_iter().enumerate() {
        let facts = RoutineFacts::of(routine(&executable, &format!("f{index}")));
        assert_eq!(facts.added_words().is_some(), grows, "{body}");
    }
    let words = RoutineFacts::of(routine(&executable, "f2")).added_words().unwrap().at_calls.clone();
    assert_eq!(words.values().flatten().map(|word| word.offset).collect::<Vec<_>>(), [64]);
}

#[test]
fn a_handler_that_is_named_is_not_confused_with_another_routine() {
    let program = |handler: &str| {
        format!(
            "#include <setjmp.h>\n#include <signal.h>\n#include <unistd.h>\n\
             sigjmp_buf back; void (*volatile hook)(int);\n\
             void leaves(int number) {{ siglongjmp(back, 1); }}\n\
             void ends(int number) {{ _exit(1); }}\n\
             int main(void) {{ hook = leaves; signal(SIGSEGV, {handler}); return sigsetjmp(back, 1); }}"
        )
    };
    for (handler, recovery) in
        [("ends", Recovery::None), ("leaves", Recovery::FromFaults), ("hook", Recovery::FromFaults)]
    {
        let Some(executable) = analysed(&program(handler)) else { return };
        assert_eq!(executable.analysis.recovery, recovery, "{handler}");
    }
}

#[test]
fn a_register_is_reserved_only_on_the_way_of_its_value() {
    const SOURCE: &str = "
        #define APART __attribute__((noipa))
        int sink;
        APART int ignores(int a, int b, int c, int d) { return a; }
        APART int passes(int a) { return ignores(a, 2, 3, 4) + 1; }
        APART int unrelated(int a) { return a * sink; }
        int main(int count) { return passes(count) + unrelated(count); }";
    let Some(executable) = analysed(SOURCE) else { return };
    let ignores = routine(&executable, "ignores");
    let fourth: RegSet = executable.abi().convention.integer_arguments[3].into();
    let block = ignores.graph().block_at(ignores.address()).unwrap();
    let reserved =
        executable.reserve(&[Wish { routine: ignores.id(), block, index: 0, registers: fourth }], &|_| false);
    let mut names: Vec<_> = reserved.keys().filter_map(|&id| executable.routine(id).name()).collect();
    names.sort_unstable();
    assert_eq!(names, ["ignores", "passes"]);
    assert!(reserved.values().all(|&registers| registers == fourth));
}

#[test]
fn a_label_that_no_jump_can_reach_keeps_no_flags_alive_elsewhere() {
    // The label reads the flags, which `calls` leaves as its unknown callee has set them.
    let program = |before_jump: &str| {
        format!(
            "int sink; int pointed_to(int a) {{ return sink += a; }} int (*hook)(int) = pointed_to;\n\
             int main(void) {{ return 0; }}\n\
             asm(\".text; .type calls, @function; calls: .cfi_startproc; push %rbx; .cfi_def_cfa_offset 16; test %esi, %esi;\"\n\
             \"0: jz 1f; call *%rdi; 1: {before_jump}; jmp *%rax; .cfi_endproc; .size calls, . - calls;\"\n\
             \".data; .quad calls, 0b; .text\");"
        )
    };
    for (before_jump, are_live) in [("pop %rbx; .cfi_def_cfa_offset 8", false), ("nop", true)] {
        let Some(executable) = analysed(&program(before_jump)) else { return };
        let after_return = executable.analysis.summaries.after_return(routine(&executable, "pointed_to").id());
        assert_eq!(after_return.overlaps(executable.abi().registers.flags), are_live, "{before_jump}");
    }
}
