//! The ways in on x86-64.

use core::arch::global_asm;

use crate::services;

/// Defines the symbol that a probe calls with `push a; push b; call symbol; pop result`, from below the red zone.
/// Every register and flag is kept; the runtime itself uses no vector registers.
macro_rules! trampoline {
    ($symbol:literal, $service:path) => {
        global_asm!(
            concat!(".pushsection .text.", $symbol, ", \"ax\", @progbits"),
            concat!(".globl ", $symbol),
            concat!(".type ", $symbol, ", @function"),
            ".p2align 4",
            concat!($symbol, ":"),
            ".cfi_startproc",
            "pushfq",
            ".cfi_adjust_cfa_offset 8",
            // The interrupted routine's own unwind rules may name any register.
            ".irp register, rbp, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11",
            "push \\register",
            ".cfi_adjust_cfa_offset 8",
            ".cfi_rel_offset \\register, 0",
            ".endr",
            "mov rbp, rsp",
            ".cfi_def_cfa_register rbp",
            "and rsp, -16",
            "cld",
            "mov rdi, [rbp + 104]",
            "mov rsi, [rbp + 96]",
            "call {service}",
            "mov [rbp + 104], rax",
            "mov rsp, rbp",
            ".cfi_def_cfa_register rsp",
            // `popfq` costs more than a lookup, so restore the flags by parts: direction, overflow, the rest.
            "movzx eax, word ptr [rsp + 80]",
            "test ah, 4",
            "jz 2f",
            "std",
            "2:",
            "rol ax, 8",
            "and al, 8",
            "add al, 0x78",
            "sahf",
            ".irp register, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax, rbp",
            "pop \\register",
            ".cfi_adjust_cfa_offset -8",
            ".cfi_restore \\register",
            ".endr",
            "lea rsp, [rsp + 8]",
            ".cfi_adjust_cfa_offset -8",
            "ret 8",
            ".cfi_endproc",
            concat!(".size ", $symbol, ", . - ", $symbol),
            ".popsection",
            service = sym $service,
        );
    };
}

/// Defines a symbol that is called like a function of C.
macro_rules! hook {
    ($symbol:literal, $function:path) => {
        global_asm!(
            concat!(".pushsection .text.", $symbol, ", \"ax\", @progbits"),
            concat!(".globl ", $symbol),
            concat!(".type ", $symbol, ", @function"),
            concat!($symbol, ":"),
            ".cfi_startproc",
            "endbr64",
            "jmp {function}",
            ".cfi_endproc",
            concat!(".size ", $symbol, ", . - ", $symbol),
            ".popsection",
            function = sym $function,
        );
    };
}

ways_in!(services::start);
