// arch: x86_64
// unsuited: static
// A signal handler steps over traps, as one for warnings or for missing instructions does.
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <ucontext.h>
#define WARN() asm volatile("ud2")
static volatile int v;
// QEMU starts handlers with the stack out of line.
__attribute__((force_align_arg_pointer))
static void step(int number, siginfo_t *info, void *context) { ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP] += 2; }
__attribute__((noipa)) void always(void) { WARN(); v++; }
__attribute__((noipa)) void sometimes(int n) { if (n & 1) WARN(); v += n; }
__attribute__((noipa)) void seldom(int n) { if (__builtin_expect(n == 3, 0)) { WARN(); v--; } v ^= n; }
__attribute__((noipa)) void either(int n) { if (n & 2) v += 5; else WARN(); v *= 3; }
int main(void) {
    sigaction(SIGILL, &(struct sigaction){.sa_sigaction = step, .sa_flags = SA_SIGINFO}, 0);
    for (int i = 0; i < 6; i++) always(), sometimes(i), seldom(i), either(i);
    printf("%d\n", v);
}
