// Global register variables in the registers that SPARC reserves for applications, and in callee-saved ones elsewhere.
// arch: x86_64 aarch64 mips mipsel mips64el sparc32
#include <stdio.h>
#if defined __clang__
long acc, step;
#elif defined __sparc__
register long acc __asm__("g2"), step __asm__("g3");
#elif defined __aarch64__
register long acc __asm__("x27"), step __asm__("x28");
#elif defined __mips__
register long acc __asm__("$22"), step __asm__("$23");
#else
register long acc __asm__("r14"), step __asm__("r15");
#endif
static volatile int v;
__attribute__((noipa)) void add(int n) { for (int i = 0; i < n; i++) if (i & 1) acc += i * step; else v++; }
__attribute__((noipa)) void idle(int n) { for (int i = 0; i < n; i++) if (i & 1) v += 2; }
void (*volatile steps[])(int) = {add, idle};
__attribute__((noipa)) void drive(int n) { for (int i = 0; i < n; i++) { if (i & 2) v++; steps[i & 1](i); } }
int main(void) { long a = acc, s = step; acc = 1, step = 3; drive(20); long result = acc; acc = a, step = s; printf("%ld\n", result); }
