// arch: aarch64
// flavors: pie debug stripped small static outlined
// optional: atomic_max
// Literals of each kind, `adr`, a `tbz` that new code takes out of reach, flags and x16 live across blocks, a table of
// bytes with an entry below its label, and an exclusive loop, which a probe's store can starve.
#include <stdio.h>
long literals(long), far_bit(long), keeps_state(long, long), backwards(unsigned), atomic_max(long *, long);
#define FN(name) ".p2align 3\n.globl " #name "\n.type " #name ",%function\n" #name ":\n"
#define END(name) ".size " #name ",.-" #name "\n"
asm(".text\n"
    FN(literals) "mov x16, x0\n ldr x1, 2f\n ldr w2, 3f\n ldrsw x3, 3f\n prfm pldl1keep, 2f\n cbz x0, 1f\n"
    "ldr s0, 3f\n ldr d1, 2f\n ldr q2, 2f\n ldr xzr, 2f\n add v0.2d, v0.2d, v1.2d\n add v0.2d, v0.2d, v2.2d\n"
    "addp d0, v0.2d\n fmov x0, d0\n 1: adr x4, 3f\n ldrb w4, [x4]\n"
    ".irp n, 1, 2, 3, 4, 16\n add x0, x0, x\\n\n .endr\n ret\n"
    ".p2align 3\n 2: .xword 0x123456789\n 3: .word -77, 5\n" END(literals)
    FN(far_bit) "tbz x0, #1, 2f\n .rept 2700\n tbz x0, #0, 1f\n add x0, x0, #2\n 1:\n .endr\n 2: ret\n" END(far_bit)
    FN(keeps_state) "add x16, x0, #3\n add x17, x1, #5\n cmp x0, x1\n tbz x0, #0, 1f\n add x16, x16, x17\n"
    "1: tbz x0, #1, 2f\n add x17, x17, x16\n 2: csel x0, x16, x17, lo\n ret\n" END(keeps_state)
    FN(backwards) "b 2f\n 1: mov x0, #11\n ret\n 2: cmp w0, #2\n b.hi 4f\n adrp x1, 5f\n add x1, x1, :lo12:5f\n"
    "ldrb w1, [x1, w0, uxtw]\n adr x2, 3f\n add x1, x2, w1, sxtb #2\n br x1\n 3: mov x0, #22\n 4: add x0, x0, #1\n ret\n"
    ".pushsection .rodata\n 5: .byte (1b - 3b) / 4, 0, (4b - 3b) / 4\n .popsection\n" END(backwards)
    FN(atomic_max) "1: ldxr x2, [x0]\n cmp x2, x1\n b.ge 2f\n stxr w3, x1, [x0]\n cbnz w3, 1b\n 2: mov x0, x2\n ret\n"
    END(atomic_max));
int main(void) {
    long sum = 0, top = 0;
    for (int i = 0; i < 8; i++) {
        sum = sum * 3 + literals(i) + far_bit(i) + keeps_state(i, 4) + atomic_max(&top, i * 5 % 7);
        printf("%ld %ld %ld\n", sum, top, backwards(i));
    }
}
