#include "common.h"

#define ADDRESS(register, name) adrp register, name; add register, register, :lo12:name

/* It is skipped. The test varies its name, to grow the program map. */
ROUTINE(SPARE)
    ret
END(SPARE)

/* A path number that outlasts a direct and an indirect call, a landing pad, and a tail call. */
ROUTINE(calls)
    HANDLER(calls, .Ltry, .Ltried, .Lpad)
    stp x29, x30, [sp, -32]!
    .cfi_def_cfa_offset 32
    .cfi_offset x29, -32
    .cfi_offset x30, -24
    mov x29, sp
    str x1, [sp, 24]
    tbz w0, 0, .Ltry
    add w0, w0, 2
.Ltry:
    bl diamonds
.Ltried:
    ldr x1, [sp, 24]
    blr x1
    ldp x29, x30, [sp], 32
    .cfi_remember_state
    .cfi_restore x29
    .cfi_restore x30
    .cfi_def_cfa_offset 0
    b diamonds
.Lpad:
    .cfi_restore_state
    brk 1
END(calls)

.macro branches count
    adds w1, w0, w0
    .rept \count
    b.pl 1f
    add w0, w0, 1
1:  adds w1, w1, w1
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

/* The rest has absolute addresses. */
#ifndef LIBRARY

/* A loop around a jump table of bytes, whose copy needs wider entries. The flags are live in part of it. */
ROUTINE(loop)
    mov w1, 0
1:  cmp w0, 2
    b.hi 4f
    ADDRESS(x2, cases)
    ldrb w2, [x2, w0, uxtw]
    adr x3, 2f
    add x2, x3, w2, sxtb 2
    cmp w0, 0
    br x2
2:  add w1, w1, 5
3:  add w1, w1, 7
4:  sub w0, w0, 1
    b.ne 1b
    mov w0, w1
    ret
END(loop)
.section .rodata
TABLE(cases, .byte 0, (3b - 2b) / 4, (4b - 2b) / 4)

/* Two computed gotos. */
ROUTINE(gotos)
    ADDRESS(x1, thread)
    ldr x2, [x1]
    br x2
1:  ldr x2, [x1, 8]!
    br x2
2:  ret
END(gotos)
.data
TABLE(thread, .xword 1b, 1b, 2b)

/* The start of the runtime, and a flush before the exit. */
ROUTINE(_start)
    .cfi_undefined x30
    mov w0, 3
    bl loop
    ADDRESS(x1, gotos)
    bl calls
    and w0, w0, 0xff
    mov x8, 94 /* exit_group */
    svc 0
    brk 1
END(_start)

#endif
