// A trap or a fault passes arguments to its handler in registers that no instruction reads again.
// arch: x86_64
// counts: vary
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <ucontext.h>
static volatile int v, length;
static void on_trap(int n, siginfo_t *i, void *p) {
    greg_t *r = ((ucontext_t *)p)->uc_mcontext.gregs;
    r[REG_RAX] = r[REG_R10] + 2 * r[REG_R11] + 3 * r[REG_RCX] + 5 * r[REG_R8] + 7 * r[REG_R9];
    r[REG_RIP] += length;
}
#define SERVICE(name, trap, skipped) __attribute__((noipa)) long name(long x) { \
    length = skipped; \
    register long a __asm__("r10") = x, b __asm__("r11") = x + 1, c __asm__("rcx") = x + 2, d __asm__("r8") = x + 3, e __asm__("r9") = x + 4; long r; \
    __asm__ volatile("" : "+r"(a), "+r"(b), "+r"(c), "+r"(d), "+r"(e)); \
    for (int i = 0; i < x; i++) if (i & 1) v++; \
    __asm__ volatile(trap : "=a"(r) : "r"(a), "r"(b), "r"(c), "r"(d), "r"(e)); \
    return v & 1 ? r : r + 1; }
SERVICE(by_int3, "int3", 0) SERVICE(by_ud2, "ud2", 2) SERVICE(by_in, "in (%%dx), %%eax", 1)

// The arguments are overwritten after the load, so only their being unread shows that they have a use.
long by_load(long);
__asm__(".text\n.globl by_load\n.type by_load,@function\nby_load: .cfi_startproc\n"
        "lea 1(%rdi),%r10; lea 2(%rdi),%r11; lea 3(%rdi),%rcx; lea 4(%rdi),%r8; lea 5(%rdi),%r9; xor %esi,%esi\n"
        "test $1,%dil; jz 1f; inc %edi\n1: test $2,%dil; jz 2f; inc %edi\n"
        "2: mov (%rsi),%rax; xor %r10d,%r10d; xor %r11d,%r11d; xor %ecx,%ecx; xor %r8d,%r8d; xor %r9d,%r9d; ret\n"
        ".cfi_endproc\n.size by_load,.-by_load");

int main(void) {
    struct sigaction s = {.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO};
    sigaction(SIGTRAP, &s, 0), sigaction(SIGILL, &s, 0), sigaction(SIGSEGV, &s, 0);
    printf("%ld", by_int3(5)), printf(" %ld", by_ud2(5)), printf(" %ld", by_in(5));
    length = 3;
    for (int i = 0; i < 4; i++) printf(" %ld", by_load(i));
}
