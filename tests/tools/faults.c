// For sanitizers: a leak, or with an argument a use after free in inlined code.
#include <stdlib.h>

static inline __attribute__((always_inline)) int peek(volatile int *cell) { return *cell; }

__attribute__((noinline)) int stale(int seed) {
    int *volatile cell = malloc(sizeof *cell);
    free(cell);
    return peek(cell) + seed;
}

static inline __attribute__((always_inline)) void *known_leak(void) { return malloc(24); }

void *volatile kept;

int main(int argc, char **argv) {
    for (int round = 0; round < 8; round++) kept = known_leak();
    kept = NULL;
    return argc > 1 ? stale(argc) + 1 : 0;
}
