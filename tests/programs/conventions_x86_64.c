// Assembly with conventions of its own, within one file.
// arch: x86_64
// flags: -Wl,-z,now
// paths: crowded=1,1,1,1,2,2
#include <stdio.h>
#define ROUTINE(name, code) long name(long, ...); __asm__(".text\n.p2align 4\n.globl " #name "\n.type " #name ",@function\n" \
    #name ": .cfi_startproc\n" code "\n.cfi_endproc\n.size " #name ",.-" #name "\n.p2align 4");
#define DOWN(n) "sub $" #n ",%rsp; .cfi_adjust_cfa_offset " #n "\n"
#define UP(n) "add $" #n ",%rsp; .cfi_adjust_cfa_offset -" #n "\n"
#define BRANCHES "test $1,%dil; jz 1f; inc %rdi\n1: test $2,%dil; jz 2f; inc %rdi\n2:\n"

// GNAT loads the static chain on only one of the two ways to a call through a pointer.
ROUTINE(by_descriptor, DOWN(8) "test $1,%dil; je 1f; mov -1(%rdi),%r10; mov 7(%rdi),%rdi\n1: call *%rdi\n" UP(8) "ret")
ROUTINE(chain, "mov %r10,%rax; ret")

// Values stay in scratch registers across a routine of the C library that happens to leave them alone.
ROUTINE(across_library, DOWN(8) "lea 1(%rdi),%r8; lea 2(%rdi),%r9; lea 3(%rdi),%r10; test $1,%dil; jz 1f; add $100,%r9\n"
        "1: call getppid@PLT; lea (%r8,%r9,2),%rax; lea (%rax,%r10,4),%rax\n" UP(8) "ret")

// Results come in r11, xmm9 and the carry flag, by way of a routine that only passes them on.
ROUTINE(odd_results, BRANCHES "lea 7(%rdi),%r11; movq %r11,%xmm9; movq %xmm9,%rax; sub $3,%rdi; ret")
ROUTINE(passes_on, DOWN(8) "call odd_results; lea 8(%rsp),%rsp; .cfi_adjust_cfa_offset -8; ret")
ROUTINE(takes_results, DOWN(8) "call *%rsi; movq %xmm9,%rax; adc %r11,%rax\n" UP(8) "ret")

// A value stays in the red zone across a routine that needs no stack.
ROUTINE(stackless, "mov %rdi,%rax; ret")
ROUTINE(across_call, "mov %rdi,-16(%rsp); mov %rdi,-128(%rsp); call stackless; add -16(%rsp),%rax; add -128(%rsp),%rax; ret")

// Routines that call reach their red zone only through a pointer: a plain one, its copy, and one that is left behind.
#define KEEPS(at) "mov %rdi," at "\n" BRANCHES "add " at ",%rdi; call stackless\n"
ROUTINE(by_pointer, DOWN(8) "lea 8(%rsp),%rsi\n" KEEPS("-16(%rsi)") UP(8) "ret")
ROUTINE(by_copy, DOWN(8) "mov %rsp,%rdx; lea 16(%rdx),%rsi\n" KEEPS("-24(%rsi)") UP(8) "ret")
ROUTINE(by_old_top, DOWN(24) "mov %rsp,%rsi\n" UP(16) KEEPS("8(%rsi)") UP(8) "ret")

// An argument lies below the return address.
ROUTINE(reads_below, "mov -8(%rsp),%rax; ret")
ROUTINE(passes_below, "mov %rdi,-16(%rsp); call reads_below; ret")

// A callee leaves a result in a word of its caller's frame, which this caller ignores.
ROUTINE(leaves_result, "movq $0x7654321,8(%rsp); mov %rdi,%rax; ret")
ROUTINE(ignores_result, DOWN(8) BRANCHES "call leaves_result; test $4,%al; jz 3f; inc %rax\n3:" UP(8) "ret")

// No register is free, and the stack pointer moves while the path is being numbered.
ROUTINE(crowded, "push %rbp; .cfi_adjust_cfa_offset 8; mov %rsp,%rbp; .cfi_def_cfa_register rbp; mov %rdi,-8(%rbp)\n"
        "cmp $2,%rdi; jb 1f; incq -8(%rbp); cmp $4,%rdi; jb 1f; incq -8(%rbp)\n"
        "1: sub $120,%rsp; push %rdi; testb $1,(%rsp); jz 2f; incq -8(%rbp)\n"
        "2: pop %rdi; mov -8(%rbp),%rdi; leave; .cfi_def_cfa rsp,8; mov %rdi,%rax; ret")
long (*volatile to_crowded)(long, ...) = crowded;

int main(void) {
    struct { long link; void *code; } descriptor = {55, chain};
    printf("%ld\n", by_descriptor((long)&descriptor + 1));
    for (int i = 0; i < 8; i++) printf("%ld %ld %ld\n", by_pointer(i), by_copy(i), by_old_top(i));
    for (int i = 0; i < 8; i++)
        printf("%ld %ld %ld %ld %ld %ld\n", across_library(i), takes_results(i, passes_on), across_call(i), passes_below(i),
               ignores_result(i), to_crowded(i));
}
