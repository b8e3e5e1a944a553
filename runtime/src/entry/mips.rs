//! The ways in on MIPS, under o32 and n64.

use core::arch::global_asm;

use crate::services;

/// The mnemonic that works on a whole word.
#[cfg(target_pointer_width = "32")]
macro_rules! by_width {
    ($o32:literal, $n64:literal) => {
        $o32
    };
}
#[cfg(target_pointer_width = "64")]
macro_rules! by_width {
    ($o32:literal, $n64:literal) => {
        $n64
    };
}

// A probe puts two arguments at the top of the stack and calls one of these symbols. The result replaces the first
// argument, and every register but `$ra` is kept; the runtime itself uses no floating-point registers.
//
// The frame has a word for each general register by its number, then `hi` and `lo`, above the 16 bytes that an o32
// callee may use. The global offset table is among the zeros, and the first call fills it from its template.
global_asm!(
    ".set push",
    ".set noreorder",
    ".set noat",
    concat!(".macro load operands:vararg\n", by_width!("lw", "ld"), " \\operands\n.endm"),
    concat!(".macro store operands:vararg\n", by_width!("sw", "sd"), " \\operands\n.endm"),
    concat!(".macro sum operands:vararg\n", by_width!("addu", "daddu"), " \\operands\n.endm"),
    concat!(".macro step operands:vararg\n", by_width!("addiu", "daddiu"), " \\operands\n.endm"),
    // Fills the table if need be, and puts the address of the service in `$t9`. Changes `$2`, `$12-15`, `$24` and `$ra`.
    ".macro prepare service",
    "bal 2f",
    "nop",
    ".word \\service - .",
    ".word got_start - . + 4",
    ".word got_end - . + 8",
    ".word got_template - . + 12",
    ".word image_start - . + 16",
    "2:",
    "lw $25, 0($ra)",
    "lw $13, 4($ra)",
    "sum $25, $25, $ra",
    "sum $13, $13, $ra",
    // The table's first word is the loader's, and here says that the rest is filled in. Threads that race to fill
    // it all write the same.
    "load $2, 0($13)",
    "bnez $2, 4f",
    "lw $14, 8($ra)",
    "lw $15, 12($ra)",
    "lw $24, 16($ra)",
    "sum $14, $14, $ra",
    "sum $15, $15, $ra",
    "sum $24, $24, $ra",
    "step $12, $13, {word}",
    "3:",
    "load $2, {word}($15)",
    "step $12, $12, {word}",
    "sum $2, $2, $24",
    "store $2, -{word}($12)",
    "bne $12, $14, 3b",
    "step $15, $15, {word}",
    "sync",
    "store $13, 0($13)",
    "4:",
    "sync",
    ".endm",
    ".macro hook name, function",
    ".pushsection .text.\\name, \"ax\", @progbits",
    ".globl \\name",
    ".type \\name, @function",
    ".p2align 2",
    "\\name:",
    ".cfi_startproc",
    "move $3, $ra",
    ".cfi_register 31, 3",
    "prepare \\function",
    "jr $25",
    "move $ra, $3",
    ".cfi_endproc",
    ".size \\name, . - \\name",
    ".popsection",
    ".endm",
    ".macro trampoline name, service",
    ".pushsection .text.\\name, \"ax\", @progbits",
    ".globl \\name",
    ".type \\name, @function",
    ".p2align 2",
    "\\name:",
    ".cfi_startproc",
    "step $sp, $sp, -{frame}",
    ".cfi_adjust_cfa_offset {frame}",
    // The interrupted routine's own unwind rules may name any register.
    ".irp number, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 24, 25, 28, 31",
    "store $\\number, 16 + \\number * {word}($sp)",
    ".cfi_rel_offset \\number, 16 + \\number * {word}",
    ".endr",
    "mfhi $2",
    "mflo $3",
    "store $2, 16 + 32 * {word}($sp)",
    "store $3, 16 + 33 * {word}($sp)",
    "prepare \\service",
    "load $4, {frame}($sp)",
    "jalr $25",
    "load $5, {frame} + {word}($sp)",
    "store $2, {frame}($sp)",
    "load $2, 16 + 32 * {word}($sp)",
    "load $3, 16 + 33 * {word}($sp)",
    "mthi $2",
    "mtlo $3",
    ".irp number, 31, 28, 25, 24, 15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1",
    "load $\\number, 16 + \\number * {word}($sp)",
    ".endr",
    "jr $ra",
    "step $sp, $sp, {frame}",
    ".cfi_endproc",
    ".size \\name, . - \\name",
    ".popsection",
    ".endm",
    ".set pop",
    word = const size_of::<usize>(),
    frame = const 16 + 36 * size_of::<usize>(),
);

/// Uses one of the assembler's macros above, which last to the end of the module.
macro_rules! way_in {
    ($kind:literal, $symbol:literal, $function:path) => {
        global_asm!(
            ".set push",
            ".set noreorder",
            ".set noat",
            concat!($kind, " ", $symbol, ", {function}"),
            ".set pop",
            function = sym $function,
        );
    };
}

macro_rules! trampoline {
    ($symbol:literal, $service:path) => {
        way_in!("trampoline", $symbol, $service);
    };
}

macro_rules! hook {
    ($symbol:literal, $function:path) => {
        way_in!("hook", $symbol, $function);
    };
}

ways_in!(services::start);
