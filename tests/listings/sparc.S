#include "common.h"

#ifdef __arch64__
#define WORD 8
#define POINTER .xword
#define LOAD ldx
#define SYSTEM_CALL 0x6d
#else
#define WORD 4
#define POINTER .word
#define LOAD ld
#define SYSTEM_CALL 0x10
#endif

/* It is skipped. The test varies its name, to grow the program map. */
ROUTINE(SPARE)
    retl
     nop
END(SPARE)

/* A path number that outlasts a direct and an indirect call, a landing pad, and a tail call. */
ROUTINE(calls)
    HANDLER(calls, .Ltry, .Ltried, .Lpad)
    save %sp, -192, %sp
    .cfi_window_save
    .cfi_register %o7, %i7
    .cfi_def_cfa_register %fp
    btst 1, %i0
    be .Ltry
     mov %i0, %o0
    add %o0, 2, %o0
.Ltry:
    call diamonds
     nop
.Ltried:
    call %i1
     nop
    call diamonds
     restore %o0, 0, %o0
.Lpad:
    unimp
END(calls)

.macro branches count
    addcc %o0, %o0, %o1
    .rept \count
    bpos 1f
     addcc %o1, %o1, %o1
    inc %o0
1:
    .endr
    retl
     nop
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
    retl
     nop
END(__gxx_personality_v0)

/* The rest has absolute addresses. */
#ifndef LIBRARY

/* A loop around a jump table, which an annulling branch closes. The condition codes are live in part of it. */
ROUTINE(loop)
    mov 0, %o1
1:  cmp %o0, 2
    bgu 4f
     sll %o0, WORD / 4 + 1, %g1
    set cases, %o2
    LOAD [%o2 + %g1], %g1
    jmp %g1
     cmp %o0, 0
2:  add %o1, 5, %o1
3:  add %o1, 7, %o1
4:  bne,a 1b
     sub %o0, 1, %o0
    retl
     mov %o1, %o0
END(loop)
.section .rodata
TABLE(cases, POINTER 2b, 3b, 4b)

/* Two computed gotos. */
ROUTINE(gotos)
    set thread, %o1
    LOAD [%o1], %g1
    jmp %g1
     nop
1:  LOAD [%o1 + WORD], %g1
    jmp %g1
     add %o1, WORD, %o1
2:  retl
     nop
END(gotos)
.data
TABLE(thread, POINTER 1b, 1b, 2b)

/* The start of the runtime, and a flush before the exit. */
ROUTINE(_start)
    .cfi_undefined %o7
    call loop
     mov 3, %o0
    set gotos, %o1
    call calls
     nop
    and %o0, 0xff, %o0
    mov 188, %g1 /* exit_group */
    ta SYSTEM_CALL
    unimp
END(_start)

#endif
