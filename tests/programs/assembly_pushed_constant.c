// Code that is optimised for size loads a constant by way of the stack, before a prologue that has been moved down. The
// unwind table has no row for that, but it does not touch the return address.
// arch: x86_64
// expect: small=4
#include <stdio.h>

long small(long);
__asm__(".text\n.globl small\n.type small,@function\nsmall: .cfi_startproc\n"
        "xor %eax,%eax; test %rdi,%rdi; jz 1f\n"
        "push $5; pop %rax; cmp $1,%rdi; je 1f\n"
        "push %rbx; .cfi_adjust_cfa_offset 8; mov %rdi,%rbx; add %rbx,%rax; pop %rbx; .cfi_adjust_cfa_offset -8\n"
        "1: ret\n.cfi_endproc\n.size small,.-small");

int main(void) { printf("%ld %ld %ld %ld\n", small(0), small(1), small(2), small(3)); }
