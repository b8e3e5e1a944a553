// arch: x86_64
// left: by_distance=table by_address=table among_constants=table out_of_line=table feature=table
// A handler looks faulting instructions up in tables, and a switch is flipped by turning a nop into a jump.
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>
extern const int __start_distances[], __stop_distances[], __start_keys[], __stop_keys[], constants[2];
extern const long __start_addresses[], __stop_addresses[];
static volatile int v;

static void on_fault(int number, siginfo_t *info, void *context) {
    greg_t *pc = &((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP], fault = *pc;
    for (const int *e = __start_distances; e < __stop_distances; e += 3) if (fault == (greg_t)e + e[0]) *pc = (greg_t)(e + 1) + e[1];
    for (const long *e = __start_addresses; e < __stop_addresses; e += 2) if (fault == e[0]) *pc = e[1];
    const int *volatile e = constants;
    if (fault == (greg_t)e + e[0]) *pc = (greg_t)(e + 1) + e[1];
    if (*pc == fault) _exit(3);
}
#define PEEK(name, rest) __attribute__((noipa)) long name(long *p) { \
    long value = -1; \
    asm volatile("1: mov (%1),%0\n2:\n" rest "\n.popsection" : "+r"(value) : "r"(p)); \
    return value; \
}
PEEK(by_distance, ".pushsection distances,\"a\"\n.long 1b-., 2b-., 7")
PEEK(by_address, ".pushsection addresses,\"aw\"\n.quad 1b, 2b")
PEEK(among_constants, ".pushsection .rodata\n.p2align 2\nconstants: .long 1b-., 2b-.")
PEEK(out_of_line, ".pushsection .fixup,\"ax\"\n3: mov $-2,%0; jmp 2b\n.popsection\n.pushsection distances,\"a\"\n.long 1b-., 3b-., 8")

__attribute__((noipa)) int feature(int x) {
    v += x;
    asm goto("1: .byte 0x0f,0x1f,0x44,0,0\n.pushsection keys,\"a\"\n.long 1b-., %l0-.\n.popsection" :::: on);
    return 0;
on:
    return 1;
}
__attribute__((noipa)) void flip(const int *e) {
    char *at = (char *)e + e[0];
    int distance = (char *)(e + 1) + e[1] - (at + 5);
    mprotect((void *)((long)at & -4096L), (long)at % 4096 + 5, PROT_READ | PROT_WRITE | PROT_EXEC);
    *at = 0xe9, memcpy(at + 1, &distance, 4);
}

// A section of plain pointers to functions is no such table.
__attribute__((noipa)) void registered(void) { v++; }
__attribute__((used, section("registry"))) static void (*entry)(void) = registered;
extern void (*__start_registry[])(void);

int main(void) {
    long seven = 7;
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, 0);
    for (int i = 0; i < 2; i++) {
        long *p = i ? &seven : 0;
        printf("%ld %ld %ld %ld %d\n", by_distance(p), by_address(p), among_constants(p), out_of_line(p), feature(i));
        for (const int *e = __start_keys; e < __stop_keys; e += 2) flip(e);
    }
    __start_registry[0]();
}
