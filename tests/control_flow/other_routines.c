// arch: x86_64
// left: ladder=uncounted
// Computed jumps into the middle of another routine.
#include <stdio.h>
#include "assembly.h"
long climb(long), checked(long), unchecked(long), whole(long);
#define JUMP "mov %rdi,%rsi; lea 9f(%rip),%rdx; movslq (%rdx,%rdi,4),%rax; add %rdx,%rax; jmp *%rax\n"
#define STEP "add $1000,%rsi\n"
asm(".text\n"
    FN(climb) "xor %eax,%eax; lea ladder(%rip),%rdx; lea (%rdx,%rdi,4),%rdx; jmp *%rdx\n" END(climb)
    FN(ladder) ".cfi_startproc; add $1,%rax; add $2,%rax; add $3,%rax; add $4,%rax; ret; .cfi_endproc\n" END(ladder)
    FN(whole) ".cfi_startproc; mov %rdi,%rsi\n" STEP "1:" STEP "2:" STEP "mov %rsi,%rax; ret; .cfi_endproc\n" END(whole)
    FN(checked) "cmp $1,%rdi; ja 3f\n" JUMP "3: mov $7,%eax; ret\n" END(checked) RODATA("9: .long 1b-9b, 2b-9b")
    FN(unchecked) JUMP END(unchecked) RODATA("9: .long 2b-9b, 1b-9b, 0"));
int main(void) {
    long sum = 0;
    for (long i = 0; i < 7; i++) sum = sum * 3 + climb(i & 3) + whole(i) + checked(i % 3) + unchecked(i & 1);
    printf("%ld\n", sum);
}
