//! Damage that leaves code decodable costs the routine that it is in, and the verifier accepts the rest.

use std::fs;

use crate::support::target::Target;
use crate::support::{Finish, Scratch, report, rewrite};

/// A library with the routines `victim` and `next`, and a line of it that is damaged.
struct Case {
    family: &'static str,
    victim: &'static str,
    line: &'static str,
    damaged: &'static str,
}

impl Case {
    /// The sound library has to be instrumented in full, and the damaged one to have a routine with this `reason`.
    fn check(&self, reason: &str) {
        for target in Target::under_test().into_iter().filter(|target| target.family == self.family) {
            assert!(self.victim.contains(self.line));
            assert_eq!(reasons(target, self.victim), [""; 0], "{}", target.name);
            let reasons = reasons(target, &self.victim.replace(self.line, self.damaged));
            assert!(reasons.iter().any(|given| given.contains(reason)), "{}: {reasons:?}", target.name);
        }
    }
}

/// Rewrites and verifies the library, and returns why routines are left alone.
fn reasons(target: &Target, victim: &str) -> Vec<String> {
    let (start, next) = match target.family.as_str() {
        "mips" => (".set noreorder", "addiu $2, $4, 1; addiu $2, $2, 1; addiu $2, $2, 1; jr $31; nop"),
        "sparc" => ("", "inc %o0; inc %o0; inc %o0; retl; nop"),
        _ => ("", "inc %edi; inc %edi; lea 1(%rdi), %eax; ret"),
    };
    let routine = |name, body| {
        format!(".globl {name}; .type {name}, @function\n{name}:\n.L{name}:\n{body}\n.size {name}, . - {name}\n")
    };
    let scratch = Scratch::new("damage");
    let (source, library) = (scratch.join("source.s"), scratch.join("original"));
    fs::write(&source, format!(".text\n.balign 16\n{start}\n{}{}", routine("victim", victim), routine("next", next)))
        .unwrap();
    let mut compiler = target.compiler(&target.tool("gcc"));
    compiler.arg(&source).args(["-shared", "-nostdlib", "-o"]).arg(&library).succeed();
    rewrite(&library, &scratch.join("rewritten")).arg("--trap-original").succeed();
    let routines = report::inspect(&library);
    assert!(routines.iter().any(|routine| routine.name == "victim"), "{routines:?}");
    routines.into_iter().filter_map(|routine| routine.reason).collect()
}

const X86_64: &str = "test %edi, %edi; jz 1f; add $1, %edi; jmp .Lnext; 1: mov $7, %eax; ret";
const MIPS: &str = ".cfi_startproc; addiu $29, $29, -32; .cfi_def_cfa_offset 32; sw $31, 28($29); .cfi_offset 31, -4
    beqz $4, 1f; move $25, $5; jalr $25; nop; beqz $2, 1f; move $25, $2; jalr $25; nop
    1: lw $31, 28($29); addiu $29, $29, 32; jr $31; nop; .cfi_endproc";
const SPARC: &str =
    "save %sp, -192, %sp; tst %i0; be 1f; nop; inc %i0; ret; restore; 1: mov 7, %i0; jmp %i7+8; restore";

#[test]
fn an_instruction_that_reaches_into_the_next_routine() {
    // The opcode of `mov $imm32, %eax`.
    Case { family: "x86_64", victim: X86_64, line: "ret", damaged: ".byte 0xb8" }.check("no room");
    // A delay slot that is the first instruction of the next.
    Case { family: "sparc", victim: SPARC, line: "jmp %i7+8; restore", damaged: "restore; retl" }.check("no room");
}

#[test]
fn an_entry_within_the_first_instruction_of_another() {
    let victim = "mov $0x90909090, %eax; inc %eax; inc %eax; ret; .globl caller; .type caller, @function
        caller: push %rax; call .Lvictim; pop %rcx; ret; .size caller, . - caller";
    Case { family: "x86_64", victim, line: "call .Lvictim", damaged: "call .Lvictim + 1" }.check("no room");
}

#[test]
fn a_jump_to_where_the_new_code_goes() {
    Case { family: "x86_64", victim: X86_64, line: "jmp .Lnext", damaged: "jmp . + 0x4000" }.check("cannot be moved");
}

#[test]
fn a_jump_through_the_zero_register() {
    Case { family: "mips", victim: MIPS, line: "jr $31", damaged: "jr $0" }.check("cannot be moved");
    Case { family: "sparc", victim: SPARC, line: "inc %i0", damaged: "call %g0; nop" }.check("cannot be moved");
}

#[test]
fn a_call_site_that_ends_within_a_call() {
    let victim = ".cfi_startproc; .cfi_personality 0x9b, .Lpersonality; .cfi_lsda 0x1b, .Ltable
        push %rax; .cfi_def_cfa_offset 16; .Lcall: call .Lnext; .Lreturn: pop %rcx; .cfi_def_cfa_offset 8; ret; .cfi_endproc
        .pushsection .data; .Lpersonality: .quad __gxx_personality_v0; .popsection
        .pushsection .gcc_except_table, \"a\"
        .Ltable: .byte 0xff, 0xff, 1, 4, .Lcall - .Lvictim, .Lreturn - .Lcall, 0, 0; .popsection";
    Case { family: "x86_64", victim, line: ".Lreturn - .Lcall", damaged: "2" }.check("call site");
}

#[test]
fn a_landing_pad_in_a_fragment_with_another_frame() {
    let victim = ".cfi_startproc; .cfi_personality 0x9b, .Lpersonality; .cfi_lsda 0x1b, .Ltable
        push %rax; .cfi_def_cfa_offset 16; .Lcall: call .Lnext; .Lreturn: pop %rcx; .cfi_def_cfa_offset 8; ret; .cfi_endproc
        .subsection 1; .cfi_startproc; .cfi_def_cfa_offset 0x10
        .Lpad: mov %rax, %rdi; call _Unwind_Resume@PLT; .cfi_endproc; .subsection 0
        .pushsection .data; .Lpersonality: .quad __gxx_personality_v0; .popsection
        .pushsection .gcc_except_table, \"a\"
        .Ltable: .byte 0xff, 0xff, 1, 4, .Lcall - .Lvictim, .Lreturn - .Lcall, .Lpad - .Lvictim, 0; .popsection";
    Case { family: "x86_64", victim, line: "offset 0x10", damaged: "offset 0x30" }.check("another frame");
}

#[test]
fn unwind_rules_that_lose_the_return_address_cost_nothing() {
    for target in Target::under_test().into_iter().filter(|target| target.family == "mips") {
        let other_column = (".cfi_startproc", ".cfi_startproc; .cfi_return_column 35");
        for (line, damaged) in [("; .cfi_offset 31, -4", ""), ("sw $31", "sw $8"), other_column] {
            assert_eq!(reasons(target, &MIPS.replace(line, damaged)), [""; 0]);
        }
    }
}

#[test]
fn a_computed_jump_through_the_link_register() {
    for target in Target::under_test().into_iter().filter(|target| target.family == "mips") {
        assert_eq!(reasons(target, &MIPS.replace("1: lw $31, 28($29)", "1: addu $31, $4, $5")), [""; 0]);
    }
}

#[test]
fn a_frame_that_starts_within_an_instruction() {
    let damaged = "1: .byte 0xb8, 7; .cfi_startproc; .byte 0, 0, 0; ret; .cfi_endproc";
    Case { family: "x86_64", victim: X86_64, line: "1: mov $7, %eax; ret", damaged }.check("a frame starts");
}

#[test]
fn a_computed_jump_that_gives_up_the_register_window() {
    let damaged = "add %i1, %i2, %i4; jmp %i4 + 8; restore; inc %i0";
    Case { family: "sparc", victim: SPARC, line: "inc %i0", damaged }.check("cannot be moved");
}
