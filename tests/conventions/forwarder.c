// Passes an argument in xmm9 to a library, through a routine that also uses that register for itself.
#include <stdio.h>
long takes_vector(void), sets_vector(long argument, long (*routine)(void));
__asm__(".text\n.type forwards,@function\nforwards: test %rdi,%rdi; jnz 1f; pxor %xmm9,%xmm9; movq %xmm9,%rax; ret\n"
        "1: jmp *%rsi\n.size forwards,.-forwards\n"
        ".globl sets_vector\n.type sets_vector,@function\n"
        "sets_vector: push %rax; movq %rdi,%xmm9; call forwards; pop %rcx; ret\n.size sets_vector,.-sets_vector");

int main(void) {
    for (long argument = 0; argument < 4; argument++) printf("%ld\n", sets_vector(argument, takes_vector));
}
