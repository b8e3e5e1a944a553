// arch: aarch64
// Numbers that lead into the code by chance are no reason to leave it alone.
#include <signal.h>
#include <stdio.h>
#include <unistd.h>
#include "assembly.h"
long adds_constant(long *), reuses_register(long);
__attribute__((used)) static char zeros[4096 + 8];
asm(".text\n"
    // Read as distances from themselves, the lanes lead to a load and to what follows it, as a table of fix-ups would.
    FN(adds_constant) "adrp x1, 2f\n ldr q0, [x1, :lo12:2f]\n 1: ldr x0, [x0]\n cmeq v0.4s, v0.4s, v0.4s\n"
    "fmov w1, s0\n add x0, x0, x1\n ret\n" END(adds_constant)
    RODATA(".p2align 4\n 2: .rept 4\n .word 1b - 2b\n .endr")
    // In the order of addresses, x20 still seems to hold a page of code at the second block.
    FN(reuses_register) "str x20, [sp, #-16]!\n b 3f\n"
    "1: adrp x20, 4f\n mov x0, #7\n b 4f\n"
    "2: add x1, x20, :lo12:4f\n ldrb w0, [x1]\n b 4f\n"
    "3: adrp x20, zeros\n add x20, x20, :lo12:zeros\n cbz x0, 1b\n b 2b\n"
    "4: ldr x20, [sp], #16\n ret\n" END(reuses_register));
static void on_fault(int number) { _exit(number); }
int main(void) {
    struct sigaction action = {.sa_handler = on_fault};
    sigaction(SIGSEGV, &action, 0);
    for (long i = 0; i < 3; i++) printf("%ld %ld\n", adds_constant(&i), reuses_register(i));
}
