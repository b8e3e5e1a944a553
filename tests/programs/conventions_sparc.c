// Assembly with conventions of its own: values and results in globals, outs and the condition codes around a call
// through a pointer.
// arch: sparc64 sparc32
#include <stdio.h>
#define ROUTINE(name, code) long name(long, ...); __asm__(".text\n.align 4\n.globl " #name "\n.type " #name ",@function\n" \
    #name ":\n" code "\n.size " #name ",.-" #name);

ROUTINE(odd_results, "btst 1,%o0; be 1f; nop; inc %o0\n1: btst 2,%o0; be 2f; nop; inc %o0\n"
        "2: add %o0,7,%o5; add %o5,%o5,%g4; retl; subcc %g4,20,%o0")
ROUTINE(keeps, "save %sp,-192,%sp; add %i0,1,%g1; add %i0,2,%o4; call %i1; mov %i0,%o0\n"
        "addx %g1,%o4,%i0; add %i0,%o5,%i0; ret; restore %i0,%g4,%o0")

int main(void) {
    for (int i = 0; i < 8; i++) printf("%ld\n", keeps(i, odd_results));
}
