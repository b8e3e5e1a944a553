// expect: add=120 flip=80 again=40 stop=1
// An interpreter whose handlers jump to each other.
#include <stdio.h>
#define HANDLER(name) __attribute__((noipa)) unsigned name(const unsigned char *pc, unsigned a, int n)
typedef unsigned handler(const unsigned char *, unsigned, int);
extern handler *handlers[];
static const unsigned char program[] = {0, 1, 0, 0, 1, 2, 3};
#define NEXT return handlers[*pc](pc + 1, a, n)
__attribute__((noipa)) unsigned mix(unsigned a) { return a * 31 + 7; }
HANDLER(add) { a += 5; NEXT; }
HANDLER(flip) { a = mix(a); NEXT; }
HANDLER(again) { if (--n) pc = program; NEXT; }
HANDLER(stop) { return a; }
handler *handlers[] = {add, flip, again, stop};
HANDLER(run) { NEXT; }
int main(void) { printf("%u\n", run(program, 1, 40)); }
