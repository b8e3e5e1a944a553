//! The ways in on AArch64.

use core::arch::global_asm;

use crate::services;

/// Defines the symbol that a probe calls with two arguments at the top of the stack. The result replaces the first.
/// The flags and every register but `x30` are kept; the runtime itself uses neither `x18` nor vector registers.
macro_rules! trampoline {
    ($symbol:literal, $service:path) => {
        global_asm!(
            concat!(".pushsection .text.", $symbol, ", \"ax\", @progbits"),
            concat!(".globl ", $symbol),
            concat!(".type ", $symbol, ", @function"),
            ".p2align 2",
            concat!($symbol, ":"),
            ".cfi_startproc",
            "sub sp, sp, #176",
            ".cfi_adjust_cfa_offset 176",
            "stp x29, x30, [sp, #160]",
            ".cfi_rel_offset x29, 160",
            ".cfi_rel_offset x30, 168",
            // The interrupted routine's own unwind rules may name any register.
            ".irp number, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17",
            "str x\\number, [sp, #8 * \\number]",
            ".cfi_rel_offset x\\number, 8 * \\number",
            ".endr",
            "add x29, sp, #160",
            "mrs x0, nzcv",
            "str x0, [sp, #144]",
            "ldp x0, x1, [sp, #176]",
            "bl {service}",
            "str x0, [sp, #176]",
            "ldr x0, [sp, #144]",
            "msr nzcv, x0",
            ".irp number, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17",
            "ldr x\\number, [sp, #8 * \\number]",
            ".cfi_restore x\\number",
            ".endr",
            "ldp x29, x30, [sp, #160]",
            ".cfi_restore x29",
            ".cfi_restore x30",
            "add sp, sp, #176",
            ".cfi_adjust_cfa_offset -176",
            "ret",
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
            ".p2align 2",
            concat!($symbol, ":"),
            ".cfi_startproc",
            "bti c",
            "b {function}",
            ".cfi_endproc",
            concat!(".size ", $symbol, ", . - ", $symbol),
            ".popsection",
            function = sym $function,
        );
    };
}

ways_in!(services::start);
