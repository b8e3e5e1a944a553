// arch: x86_64 aarch64
// A handler of faults leaves by siglongjmp, out of routines that call nothing else.
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
static sigjmp_buf back;
static volatile int v;
static void leave(int number) { siglongjmp(back, 1); }
__attribute__((noipa)) int peek(volatile int *p, int n) { if (n & 1) v += *p; else v -= *p * 3; return v + 1; }
__attribute__((noipa)) int between(volatile int *p, int n) { if (n & 2) v++; v += peek(p, n); return v; }
int main(void) {
    signal(SIGSEGV, leave);
    for (volatile int i = 0; i < 12; i++) if (sigsetjmp(back, 1)) v += 7; else v = between(i % 3 ? &v : 0, i) & 255;
    printf("%d\n", v);
}
