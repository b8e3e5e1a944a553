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

trampoline!("eelrs_start", services::start);
trampoline!("eelrs_attach", services::attach);
trampoline!("eelrs_flush", services::flush);
trampoline!("eelrs_record", services::record);
trampoline!("eelrs_array", services::array);
trampoline!("eelrs_path_in_context", services::path_in_context);
trampoline!("eelrs_measure", services::measure);
trampoline!("eelrs_trace", services::trace);
trampoline!("eelrs_add", services::add);
trampoline!("eelrs_add_to_counter", services::add_to_counter);

global_asm!(
    ".macro hook name, function",
    ".pushsection .text.\\name, \"ax\", @progbits",
    ".globl \\name",
    ".type \\name, @function",
    "\\name:",
    ".cfi_startproc",
    "endbr64",
    "jmp \\function",
    ".cfi_endproc",
    ".size \\name, . - \\name",
    ".popsection",
    ".endm",
    "hook eelrs_init, {init}",
    "hook eelrs_fini, {fini}",
    "hook eelrs_control, {control}",
    "hook eelrs_copy, {copy}",
    "hook eelrs_fill, {fill}",
    "hook eelrs_compare, {compare}",
    "hook eelrs_write, {write}",
    "hook eelrs_yield, {yield_processor}",
    init = sym services::init,
    fini = sym services::fini,
    control = sym services::control,
    copy = sym services::tool::copy,
    fill = sym services::tool::fill,
    compare = sym services::tool::compare,
    write = sym services::tool::write,
    yield_processor = sym services::tool::yield_processor,
);
