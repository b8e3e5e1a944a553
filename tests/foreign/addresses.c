// Code that knows where it is, beside code that only looks as if it did.
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <ucontext.h>
#define FN(name) ".globl " #name "\n.type " #name ",@function\n" #name ":\n"
#define END(name) ".size " #name ",.-" #name "\n"
long loads_by_thunk(void), safe_load(long *), restartable(long *);
const char *points_by_thunk(void);
extern const char faulting_load[], after_fault[];
asm(".text\n"
    FN(thunk) "mov (%rsp),%rax; ret; .p2align 4\n" END(thunk)
    FN(loads_by_thunk) "call thunk\n1: mov 2f-1b(%rax),%eax; ret\n2: .long 777\n" END(loads_by_thunk)
    FN(points_by_thunk) "call thunk\n1: add $2f-1b,%rax; ret\n2: .asciz \"text\"\n" END(points_by_thunk)
    FN(safe_load) "xor %eax,%eax\n.globl faulting_load, after_fault\n"
    "faulting_load: mov 0(%rdi,%rax),%rax; add $1000,%rax\nafter_fault: add $1000,%rax; ret\n" END(safe_load)
    FN(restartable) "lea 3f(%rip),%rax; mov %rax,(%rdi)\n1: mov 8(%rdi),%rax; add $1000,%rax; mov %rax,8(%rdi)\n2: ret\n"
    ".long 0x53053053\n4: mov $-1,%rax; ret\n" END(restartable)
    ".pushsection __rseq_cs,\"aw\"; .balign 32\n3: .long 0, 0; .quad 1b, 2b-1b, 4b; .popsection");

static void on_fault(int number, siginfo_t *info, void *context) {
    greg_t *pc = &((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
    if (*pc == (greg_t)faulting_load) *pc = (greg_t)after_fault; else signal(number, SIG_DFL);
}
__attribute__((noipa)) void *caller(void) { return __builtin_return_address(0); }
__attribute__((noipa)) int asks_for_caller(void) { return (char *)caller() - 1 != (char *)caller(); }
int main(void) {
    long area[2] = {0, 5};
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, 0);
    printf("%ld %s %ld %ld %d\n", loads_by_thunk(), points_by_thunk(), safe_load(0), restartable(area), asks_for_caller());
}
