// Blocks in which neither a register nor the red zone can hold the number of a path, and that several paths reach.
// arch: x86_64
// expect: after_call=16 jumps_anywhere=16
// gotos: jumps_anywhere
#include <stdio.h>
#define ROUTINE(name, code) void name(long); __asm__(".text\n.p2align 4\n.globl " #name "\n.type " #name ",@function\n" \
    #name ": .cfi_startproc\n" code "\n.cfi_endproc\n.size " #name ",.-" #name "\n.p2align 4");
// The oracle accepts cuts only in routines with many decisions.
#define DECISIONS ".rept 13\ntest $1,%dil; jz 1f; incq total(%rip)\n1: test $2,%dil; jz 2f; addq $3,total(%rip)\n2:\n.endr\n"

long total, rounds, mask;

ROUTINE(idle, "ret")

// There is room up to the call, in r11, and none in the block after it. The red zone is in use throughout.
ROUTINE(after_call, "mov %rdi,-128(%rsp); test $4,%dil; jz 3f; incq total(%rip)\n"
        "3: call idle; mov -128(%rsp),%r11; add %r11,total(%rip)\n" DECISIONS "ret")

// A jump may lead anywhere, so each block is an entrance as well.
ROUTINE(jumps_anywhere, "mov %rdi,-128(%rsp)\n" DECISIONS
        "lea 6f(%rip),%r11; xor mask(%rip),%r11; jmp *%r11\n6: incq total(%rip); mov %rdi,%r11; ret")

// The entry heads a loop, and no register is ever written.
ROUTINE(heads_loop, "4: mov %rdi,-128(%rsp); call idle; cmp -128(%rsp),%rdi; jne 5f\n"
        DECISIONS "decq rounds(%rip); jnz 4b\n5: ret")

// Unknown callers may keep values in any register that these leave alone.
void (*volatile routines[])(long) = {after_call, jumps_anywhere, heads_loop};

int main(void) {
    for (long bits = 0; bits < 16; bits++) {
        rounds = 1 + bits % 3;
        for (int index = 0; index < 3; index++) routines[index](bits);
    }
    printf("%ld\n", total);
}
