// A library whose routines have conventions of their own, of which it shows no caller.
#define ROUTINE(name, code) __asm__(".text\n.p2align 4\n.globl " #name "\n.type " #name ",@function\n" \
    #name ": .cfi_startproc\n" code "\n.cfi_endproc\n.size " #name ",.-" #name "\n.p2align 4");
#define BRANCHES "test $1,%dil; jz 1f; inc %rdi\n1: test $2,%dil; jz 2f; inc %rdi\n2:\n"

// It changes only rax and rdi, and the flags.
ROUTINE(keeps_the_rest, BRANCHES "mov %rdi,%rax; ret")
// It does not even change the flags.
ROUTINE(keeps_flags, "lea 1(%rdi),%rax; ret")
// It also reads the results that it returns in rcx, r11 and xmm15.
ROUTINE(odd_results, BRANCHES "lea 1(%rdi),%rcx; lea 2(%rcx),%r11; movq %r11,%xmm15; movq %xmm15,%rax; ret")
ROUTINE(result_in_flags, BRANCHES "cmp $4,%rdi; ret")
// It saves what it uses, on the one way on which it uses anything.
ROUTINE(saves_when_needed, "test $1,%dil; jz 1f; push %r11; .cfi_adjust_cfa_offset 8; lea 3(%rdi),%r11; add %r11,%rdi\n"
        "pop %r11; .cfi_adjust_cfa_offset -8\n1: mov %rdi,%rax; ret")
// It passes every register on to a routine of the program, and every register back.
ROUTINE(passes_all_on, "sub $8,%rsp; .cfi_adjust_cfa_offset 8\n" BRANCHES "call *%rbx; add $8,%rsp; .cfi_adjust_cfa_offset -8; ret")
ROUTINE(takes_vector, "movq %xmm9,%rax; ret")

static volatile int v;
__attribute__((ms_abi)) long microsoft(long unused) {
    for (int i = 0; i < 5; i++) if ((v + i) & 1) v++;
    return v;
}
