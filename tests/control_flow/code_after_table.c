// arch: x86_64
// Without symbols, only pointers tell of these routines. Before each are bytes that decode as the start of an instruction.
#include "assembly.h"
asm(".text\n.p2align 4\n"
    FN(pick) "and $1,%edi; lea 9f(%rip),%rdx; movslq (%rdx,%rdi,4),%rax; add %rdx,%rax; jmp *%rax\n"
    "1: mov $10,%eax; ret\n2: mov $20,%eax; ret\n" END(pick) "9: .long 1b-9b, 2b-9b\n"
    FN(main) "lea after_text(%rip),%rax; push %rbx; call *%rax; xor %eax,%eax; pop %rbx; ret\n" END(main)
    ".byte 0x48, 0xb8\n"
    FN(after_text) "push %rbx; call pick; pop %rbx; ret\n" END(after_text));
