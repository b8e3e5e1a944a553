// One label lies within the first instruction of another, as a number in the data may make it seem.
// arch: x86_64
// gotos: pick
#include <stdio.h>
long pick(void **), first = 1, second = 2;
extern void *labels[];
__asm__(".text; .p2align 4; .globl pick; .type pick,@function; pick: .cfi_startproc\n"
        "mov (%rdi),%rax; lea first(%rip),%r8; lea second(%rip),%rdx; mov %rdx,%r10; mov %r8,%rdx; jmp *%rax\n"
        "0: .byte 0x41\n" // With this prefix, the load is from %r10.
        "1: mov (%rdx),%eax; imul $1000,%eax,%eax; add $7,%eax; ret\n"
        ".cfi_endproc; .size pick,.-pick; .data; .p2align 3; .globl labels; labels: .quad 0b, 1b; .text");

int main(void) {
    for (int i = 0; i < 4; i++) printf("%ld\n", pick(&labels[i & 1]));
}
