// Assembly as video codecs have it: a table without its first entries, whose last leads beyond a helper.
#include <stdio.h>
#include "assembly.h"
long by_width(long);
asm(".text\n.p2align 4\n.globl by_width\n.type by_width,@function\n"
    "by_width: lea 9f-8(%rip),%rdx; tzcnt %edi,%ecx; movslq (%rdx,%rcx,4),%rax; add %rdx,%rax; jmp *%rax\n"
    "1: mov $10,%r11d; call .Lhelper; add %r11,%rax; ret\n"
    ".p2align 4\n.Lhelper: lea 1000(%rdi),%rax; ret\n"
    ".p2align 4\n2: mov $20,%r11d; call .Lhelper; add %r11,%rax; ret\n"
    RODATA(".long 0x7fffffff, 0x7fffffff\n9: .long 1b-9b+8, 2b-9b+8"));
int main(void) {
    printf("%ld %ld\n", by_width(4), by_width(8));
}
