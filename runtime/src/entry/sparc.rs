//! The ways in on SPARC.

use core::arch::global_asm;

use crate::services;

const WORD: usize = size_of::<usize>();
const IS_WIDE: bool = WORD == 8;
const IS_V8: bool = !IS_WIDE && !cfg!(eelrs_v8plus);
const STACK_BIAS: usize = if IS_WIDE { 2047 } else { 0 };
/// From the stack pointer to the first slot of a probe's frame, past what the ABI puts at the top of every frame.
const SLOTS: usize = STACK_BIAS + if IS_WIDE { 176 } else { 96 };

/// # Safety
/// `stack` must be the stack pointer with which the program was entered.
unsafe extern "C" fn start(stack: usize, _: usize) -> usize {
    // SAFETY: the argument count follows the room for a register window.
    unsafe { services::start(stack + STACK_BIAS + 16 * WORD, 0) }
}

/// Assembles the lines with `load_word` and `store_word` for a pointer, and with `load` and `store` to move the whole
/// register of some number from and to the stack. Those are raw words, since LLVM has no V8+ at this level.
macro_rules! assembly {
    ($($rest:tt)*) => {
        global_asm!(
            ".ifndef .Lhas_macros",
            ".set .Lhas_macros, 1",
            ".macro by_width, wide, narrow, operands:vararg",
            ".if {is_wide}; \\wide \\operands; .else; \\narrow \\operands; .endif",
            ".endm",
            ".macro load_word, operands:vararg; by_width ldx, ld, \\operands; .endm",
            ".macro store_word, operands:vararg; by_width stx, st, \\operands; .endm",
            ".macro load, offset, register; .word {load} | (\\register << 25) | (\\offset); .endm",
            ".macro store, register, offset; .word {store} | (\\register << 25) | (\\offset); .endm",
            ".endif",
            $($rest)*
            is_wide = const IS_WIDE as u8,
            load = const if IS_V8 { 0xc003_a000_u32 } else { 0xc05b_a000 }, // ld or ldx [%sp], %g0
            store = const if IS_V8 { 0xc023_a000_u32 } else { 0xc073_a000 }, // st or stx %g0, [%sp]
        );
    };
}

// LLVM reaches every static through a table of addresses. That table is among the image's zeros, and this fills it in
// from the relocations, unless it has. Racing threads write the same words. It changes the outs and condition codes.
assembly!(
    ".pushsection .text.eelrs_relocate, \"ax\", @progbits",
    ".p2align 2",
    "eelrs_relocate:",
    ".cfi_startproc",
    "mov %o7, %o5",
    ".cfi_register %o7, %o5",
    "2: call 3f",
    " ld [%o7 + 8], %o0",
    ".word eelrs_relocated - 2b, got_relocations - 2b, got_relocations_end - 2b, image_start - 2b",
    "3: ldub [%o7 + %o0], %o1",
    "cmp %o1, 0",
    "bne 6f",
    " ld [%o7 + 12], %o1",
    "ld [%o7 + 16], %o2",
    "by_width ldsw, ld, [%o7 + 20], %o3",
    "add %o7, %o3, %o3",
    // A relocation is its place, its type and its addend. The linker may leave some of no type.
    "4: add %o7, %o1, %o4",
    "load_word [%o4 + {word}], %g1",
    "cmp %g1, {relative}",
    "bne 5f",
    " load_word [%o4 + 2 * {word}], %g1",
    "load_word [%o4], %o4",
    "add %o3, %g1, %g1",
    "store_word %g1, [%o3 + %o4]",
    "5: add %o1, 3 * {word}, %o1",
    "cmp %o1, %o2",
    "bne 4b",
    " mov 1, %g1",
    "stb %g1, [%o7 + %o0]",
    "6: jmp %o5 + 8",
    " nop",
    ".cfi_endproc",
    ".popsection",
    ".lcomm eelrs_relocated, 1",
    word = const WORD,
    relative = const 22, // R_SPARC_RELATIVE
);

/// Defines the symbol that a probe calls with a frame of 18 slots of 8 bytes, which start with `a`, `b` and the
/// program's `%o7`. The result replaces `a`. Every register is kept, and except on V8 the condition codes; the runtime
/// itself uses no floating-point registers. Saving to memory keeps the 64 bits that a window would lose on V8+.
macro_rules! trampoline {
    ($symbol:literal, $service:path) => {
        assembly!(
            concat!(".pushsection .text.", $symbol, ", \"ax\", @progbits"),
            concat!(".globl ", $symbol),
            concat!(".type ", $symbol, ", @function"),
            ".p2align 2",
            concat!($symbol, ":"),
            ".cfi_startproc",
            // The caller may have its own return address in `%o7`, so the column of `%g0` has this one.
            ".cfi_return_column 0",
            ".cfi_register 0, %o7",
            ".cfi_offset %o7, {slots} - {bias} + 16 + {low_half}",
            "store 15, {slots} + 24",
            ".cfi_offset 0, {slots} - {bias} + 24 + {low_half}",
            // `%g1-5` and `%o0-5`
            ".set .Lslot, {slots} + 32",
            ".irp register, 1, 2, 3, 4, 5, 8, 9, 10, 11, 12, 13",
            "store \\register, .Lslot",
            ".set .Lslot, .Lslot + 8",
            ".endr",
            "rd %y, %g1",
            "st %g1, [%sp + .Lslot]",
            // `%asr2` is `%ccr`.
            ".if {has_codes}; rd %asr2, %g1; st %g1, [%sp + .Lslot + 4]; .endif",
            "call eelrs_relocate",
            " nop",
            "load_word [%sp + {slots}], %o0",
            "call {service}",
            " load_word [%sp + {slots} + 8], %o1",
            "store_word %o0, [%sp + {slots}]",
            ".if {has_codes}; ld [%sp + .Lslot + 4], %g1; wr %g1, 0, %asr2; .endif",
            "ld [%sp + .Lslot], %g1",
            "wr %g1, 0, %y",
            ".set .Lslot, {slots} + 32",
            ".irp register, 1, 2, 3, 4, 5, 8, 9, 10, 11, 12, 13",
            "load .Lslot, \\register",
            ".set .Lslot, .Lslot + 8",
            ".endr",
            "load {slots} + 24, 15",
            "retl",
            " load {slots} + 16, 15",
            ".cfi_endproc",
            concat!(".size ", $symbol, ", . - ", $symbol),
            ".popsection",
            service = sym $service,
            has_codes = const !IS_V8 as u8,
            slots = const SLOTS,
            bias = const STACK_BIAS,
            low_half = const if IS_WIDE || IS_V8 { 0 } else { 4 },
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
            "save %sp, -192, %sp",
            ".cfi_window_save",
            ".cfi_register %o7, %i7",
            ".cfi_def_cfa_register %fp",
            "call eelrs_relocate",
            " nop",
            "call {function}",
            " restore",
            ".cfi_endproc",
            concat!(".size ", $symbol, ", . - ", $symbol),
            ".popsection",
            function = sym $function,
        );
    };
}

ways_in!(start);
