// arch: x86_64
// Assembly without sizes or unwind entries, which jumps and calls cut into pieces.
#include <stdio.h>
#include "assembly.h"
long stores(long), shares_tail(long), by_width(long);
asm(".text\n.p2align 4\n"
    // The piece in the middle does not touch the red zone, and has no free register.
    ".globl stores\nstores: mov %rdi,-24(%rsp); mov %rdi,-16(%rsp); mov %rdi,-8(%rsp); test $1,%dil; jz .Lmiddle; add $1000,%rdi\n"
    ".Lmiddle: add $2000,%rdi; test $2,%dil; jz .Lloads; add $3000,%rdi\n"
    ".Lloads: mov -24(%rsp),%rax; add -16(%rsp),%rax; add -8(%rsp),%rax; add %rdi,%rax; ret\n.p2align 4\n"
    ".globl shares_tail\nshares_tail: movq $5,-24(%rsp); movq $6,-16(%rsp); movq $7,-8(%rsp); cmp $3,%rdi; jb .Lmiddle; jmp .Lloads\n"
    // A helper lies between the cases.
    ".p2align 4\n.globl by_width\nby_width: lea 9f(%rip),%rdx; movslq (%rdx,%rdi,4),%rax; add %rdx,%rax; jmp *%rax\n"
    "1: mov $10,%r11d; call .Lhelper; add %r11,%rax; ret\n"
    ".p2align 4\n.Lhelper: lea 1000(%rdi),%rax; ret\n"
    ".p2align 4\n2: mov $20,%r11d; call .Lhelper; add %r11,%rax; ret\n.p2align 4\n" RODATA("9: .long 1b-9b, 2b-9b, 0"));
int main(void) {
    long sum = 0;
    for (long i = 0; i < 7; i++) sum = sum * 3 + stores(i) + shares_tail(i) + by_width(i & 1);
    printf("%ld\n", sum);
}
