// arch: x86_64
// Jumps whose targets no check in the program proves, and tables that no compiler writes.
#include <stdio.h>
#include "assembly.h"
long subtracted(long), negated(long), spilled(long), strided(long), below_start(long), with_hole(long), named_inside(long),
    halves(long), cases_after_table(long), to_known_blocks(long), masked(long), masked_less(long);
#define CASES "1: mov $10,%eax; ret\n2: mov $20,%eax; ret\n"
#define JUMP "lea 9f(%rip),%rdx; movslq (%rdx,%rdi,4),%rax; add %rdx,%rax; jmp *%rax\n"
// Both cases have another way in, so that no code is left over to tell of them.
#define BRANCHES "cmp $100,%rdi; je 1f; jg 2f\n"
asm(".text\n"
    FN(subtracted) "lea 9f(%rip),%rdx; sub (%rdx,%rdi,8),%rdx; jmp *%rdx\n" CASES ".p2align 3\n9: .quad 9b-1b, 9b-2b\n" END(subtracted)
    FN(to_known_blocks) BRANCHES "lea 9f(%rip),%rdx; sub (%rdx,%rdi,8),%rdx; jmp *%rdx\n" CASES
    END(to_known_blocks) ".p2align 3\n9: .quad 9b-1b, 9b-2b\n"
    FN(negated) "lea 9f(%rip),%rdx; movzbl (%rdx,%rdi),%eax; neg %rax; add %rdx,%rax; jmp *%rax\n" CASES
    "9: .byte 9b-1b, 9b-2b\n" END(negated)
    FN(spilled) "lea 9f(%rip),%rdx; movslq (%rdx,%rdi,4),%rax; add %rdx,%rax; mov %rax,-8(%rsp); jmp *-8(%rsp)\n" CASES
    END(spilled) RODATA("9: .long 1b-9b, 2b-9b")
    FN(strided) "lea 1f(%rip),%rdx; imul $6,%rdi,%rax; add %rdx,%rax; jmp *%rax\n" CASES END(strided)
    FN(below_start) BRANCHES JUMP CASES END(below_start) RODATA(".long 1b-9f\n9: .long 2b-9b, 0")
    FN(with_hole) BRANCHES JUMP CASES END(with_hole) RODATA("9: .long 1b-9b, 0, 2b-9b, 0")
    FN(named_inside) JUMP CASES END(named_inside) RODATA("9: .long 1b-9b\nsecond_entry: .long 2b-9b")
    FN(halves) "lea 9f(%rip),%rdx; movzwl (%rdx,%rdi,2),%eax; lea 1f(%rip),%rdx; add %rdx,%rax; jmp *%rax\n" CASES
    END(halves) RODATA("9: .short 0, 2b-1b")
    // Zig checks an index and then masks it. What follows such a table is none of its entries.
    FN(masked) "cmp $1,%dil; ja 1f; and $7,%edi\n" JUMP CASES "3: mov $30,%eax; ret\n" END(masked) RODATA("9: .long 1b-9b, 2b-9b, 3b-9b")
    FN(masked_less) "cmp $100,%edi; ja 1f; and $1,%edi\n" JUMP CASES "3: mov $30,%eax; ret\n" END(masked_less)
    RODATA("9: .long 1b-9b, 2b-9b, 3b-9b")
    FN(cases_after_table) JUMP "9: .long 1f-9b, 2f-9b\n" CASES END(cases_after_table));
extern const int second_entry;
int main(void) {
    long sum = second_entry != 0;
    for (long i = 0; i < 7; i++) {
        long odd = i & 1;
        sum = sum * 3 + subtracted(odd) + to_known_blocks(odd) + negated(odd) + spilled(odd) + strided(odd);
        sum += below_start(-odd) + with_hole(2 * odd) + named_inside(odd) + halves(odd) + cases_after_table(odd);
        sum += masked(i) + masked_less(i);
    }
    printf("%ld\n", sum);
}
