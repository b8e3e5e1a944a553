// Stands in for the start files of AArch64, which have no marks for indirect branches before Debian 13. Without those,
// the linker would not ask for the checks.
    .text
    .globl _start
    .type _start, %function
_start:
    .cfi_startproc
    .cfi_undefined x30
    bti c
    mov x29, #0
    mov x30, #0
    mov x5, x0
    ldr x1, [sp]
    add x2, sp, #8
    mov x6, sp
    adrp x0, :got:main
    ldr x0, [x0, :got_lo12:main]
    mov x3, #0
    mov x4, #0
    bl __libc_start_main
    brk #1000
    .cfi_endproc
    .size _start, . - _start

    .data
    .balign 8
    .globl __dso_handle
    .hidden __dso_handle
__dso_handle:
    .xword __dso_handle

    .section .note.GNU-stack, "", %progbits
