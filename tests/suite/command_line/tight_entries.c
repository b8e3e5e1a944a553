// Entries with room for no more than a short jump, in the manner of Free Pascal, which fills gaps with zeros.
#include <stdio.h>

int skips(void), inner(void), brief(int), after_fill(void);
__asm__(
    ".text; .p2align 4; .fill 144, 1, 0\n"
    // The nearest free bytes, where the far jump could go, are where the short jump leads already.
    ".type skips, @function\n"
    "skips: jmp 1f\n"
    "inner: xor %eax, %eax; inc %eax; ret\n"
    "1: mov $2, %eax; ret\n"
    ".size skips, . - skips\n"
    ".p2align 4, 0; .fill 144, 1, 0\n"
    // Only new code calls this, and no bytes nearby are free.
    ".type brief, @function\n"
    "brief: lea 4(%rdi), %eax; ret\n"
    ".size brief, . - brief\n"
    ".p2align 4, 0; .fill 144, 1, 0\n"
    "ret; .p2align 4, 0\n"
    // Once stripped, only a pointer leads here, and an odd number of zeros comes before it.
    "after_fill: push %rbx; mov $3, %ebx; mov %ebx, %eax; pop %rbx; ret\n"
    ".p2align 4, 0");

int (*volatile pointers[])(void) = {skips, inner, after_fill};

int main(void) {
    int sum = brief(0) + inner();
    for (int index = 0; index < 3; index++) sum = sum * 10 + pointers[index]();
    printf("%d\n", sum);
}
