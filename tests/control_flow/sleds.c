// A tracer turns the nops that the compiler has listed in SECTION into calls. With PATCHES at 0 it has none.
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#define PASTE(a, b) a##b
#define BOUND(which, section) PASTE(which, section)
#define UNTRACED __attribute__((noipa, no_instrument_function, patchable_function_entry(0)))
int hits;
asm(".text\n.type hook,@function\nhook: incl hits(%rip); ret\n.size hook,.-hook");
__attribute__((noipa)) int traced(int n) { return n * 3; }
UNTRACED int main(void) {
#if PATCHES
    extern char *BOUND(__start_, SECTION)[], *BOUND(__stop_, SECTION)[], hook[];
    for (char **entry = BOUND(__start_, SECTION); entry < BOUND(__stop_, SECTION); entry++) {
        char *at = *entry + BEFORE_ENTRY;
        int distance = hook - (at + 5);
        mprotect((void *)((long)at & -4096L), (long)at % 4096 + 5, PROT_READ | PROT_WRITE | PROT_EXEC);
        *at = 0xe8, memcpy(at + 1, &distance, 4);
    }
#endif
    int sum = traced(1) + traced(2);
    printf("%d %d\n", sum, hits);
}
