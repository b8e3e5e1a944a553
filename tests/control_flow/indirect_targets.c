// Places that indirect jumps lead to: the end of a call of setjmp, and the cases of a switch.
#include <setjmp.h>
static jmp_buf back;
static volatile int v;
__attribute__((noipa)) void fail(int n) {
    switch (n) { case 0: v += 3; break; case 1: v ^= 5; break; case 2: v *= 7; break; case 3: v -= 11; break; case 4: v <<= 1; }
    longjmp(back, 1);
}
int main(int argc, char **argv) { if (!setjmp(back)) fail(argc); }
