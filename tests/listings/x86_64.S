#include "common.h"

/* It is skipped. The test varies its name, to grow the program map. */
ROUTINE(SPARE)
    ret
END(SPARE)

/* A path number that outlasts a direct and an indirect call, a landing pad, and a tail call. */
ROUTINE(calls)
    HANDLER(calls, .Ltry, .Ltried, .Lpad)
    push %rbx
    .cfi_def_cfa_offset 16
    .cfi_offset %rbx, -16
    mov %rsi, %rbx
    test $1, %dil
    jz .Ltry
    add $2, %edi
.Ltry:
    call diamonds
.Ltried:
    call *%rbx
    mov %eax, %edi
    .cfi_remember_state
    pop %rbx
    .cfi_def_cfa_offset 8
    jmp diamonds
.Lpad:
    .cfi_restore_state
    ud2
END(calls)

.macro branches count
    mov %edi, %eax
    .rept \count
    shr %edi
    jnc 1f
    inc %eax
1:
    .endr
    ret
.endm

/* Too many paths for static counters. */
ROUTINE(diamonds)
    branches 7
END(diamonds)

/* Too many for an array. */
ROUTINE(maze)
    branches 13
END(maze)

ROUTINE(__gxx_personality_v0)
    ret
END(__gxx_personality_v0)

/* A loop around a jump table. */
ROUTINE(loop)
    xor %eax, %eax
    lea cases(%rip), %rsi
1:  cmp $2, %edi
    ja 4f
    mov %edi, %ecx
    movslq (%rsi,%rcx,4), %rcx
    add %rsi, %rcx
    jmp *%rcx
2:  add $5, %eax
3:  add $7, %eax
4:  sub $1, %edi
    jns 1b
    ret
END(loop)
.section .rodata
TABLE(cases, .long 2b - cases, 3b - cases, 4b - cases)

/* Two computed gotos. */
ROUTINE(gotos)
    lea thread(%rip), %rcx
    jmp *(%rcx)
1:  add $8, %rcx
    jmp *(%rcx)
2:  ret
END(gotos)
.data
TABLE(thread, .quad 1b, 1b, 2b)

#ifndef LIBRARY
/* The start of the runtime, and a flush before the exit. */
ROUTINE(_start)
    .cfi_undefined %rip
    mov $3, %edi
    call loop
    mov %eax, %edi
    lea gotos(%rip), %rsi
    call calls
    movzbl %al, %edi
    mov $231, %eax /* exit_group */
    syscall
    hlt
END(_start)
#endif
