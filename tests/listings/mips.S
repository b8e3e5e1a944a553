#include "common.h"

#if _MIPS_SIM == _ABIO32
#define WORD 4
#define POINTER .word
#define LOAD lw
#define STORE sw
#define ADD addu
#define STEP addiu
#define ADDRESS(r, symbol) lui r, %hi(symbol); addiu r, r, %lo(symbol)
#define EXIT_GROUP 4246
#else
#define WORD 8
#define POINTER .dword
#define LOAD ld
#define STORE sd
#define ADD daddu
#define STEP daddiu
#define ADDRESS(r, symbol) lui r, %higher(symbol); daddiu r, r, %hi(symbol); dsll r, r, 16; daddiu r, r, %lo(symbol)
#define EXIT_GROUP 5205
#endif

.set noreorder

/* It is skipped. The test varies its name, to grow the program map. */
ROUTINE(SPARE)
    jr $31
     nop
END(SPARE)

/* A path number that outlasts a direct and an indirect call, a landing pad, and a tail call. */
ROUTINE(calls)
    HANDLER(calls, .Ltry, .Ltried, .Lpad)
    STEP $sp, $sp, -32
    .cfi_def_cfa_offset 32
    STORE $31, 24($sp)
    STORE $16, 16($sp)
    .cfi_offset $31, -8
    .cfi_offset $16, -16
    andi $2, $4, 1
    beqz $2, .Ltry
     move $16, $5
    addiu $4, $4, 2
.Ltry:
    bal diamonds
     nop
.Ltried:
    move $25, $16
    jalr $25
     move $4, $2
    LOAD $31, 24($sp)
    LOAD $16, 16($sp)
    move $4, $2
    .cfi_remember_state
    b diamonds
     STEP $sp, $sp, 32
.Lpad:
    .cfi_restore_state
    break
END(calls)

.macro branches count
    move $2, $4
    .rept \count
    bgez $4, 1f
     sll $4, $4, 5
    addiu $2, $2, 1
1:
    .endr
    jr $31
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
    jr $31
     nop
END(__gxx_personality_v0)

/* The rest has absolute addresses. */
#ifndef LIBRARY

/* A loop around a jump table, which a likely branch closes. */
ROUTINE(loop)
    move $2, $0
1:  sltiu $3, $4, 3
    beqz $3, 4f
     sll $3, $4, WORD / 4 + 1
    ADDRESS($5, cases)
    ADD $3, $3, $5
    LOAD $3, 0($3)
    jr $3
     nop
2:  addiu $2, $2, 5
3:  addiu $2, $2, 7
4:  bgtzl $4, 1b
     addiu $4, $4, -1
    jr $31
     nop
END(loop)
.section .rodata
TABLE(cases, POINTER 2b, 3b, 4b)

/* Two computed gotos. */
ROUTINE(gotos)
    ADDRESS($5, thread)
    LOAD $3, 0($5)
    jr $3
     move $2, $4
1:  LOAD $3, WORD($5)
    jr $3
     STEP $5, $5, WORD
2:  jr $31
     nop
END(gotos)
.data
TABLE(thread, POINTER 1b, 1b, 2b)

/* The start of the runtime, and a flush before the exit. */
ROUTINE(_start)
    .cfi_undefined $31
    jal loop
     li $4, 3
    ADDRESS($5, gotos)
    jal calls
     move $4, $2
    andi $4, $2, 0xff
    li $2, EXIT_GROUP
    syscall
    break
END(_start)

#endif
