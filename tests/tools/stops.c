// For debuggers. Each line that ends in `stop` gets a breakpoint, and all variables have their values there.
#include <stdio.h>
#include <stdlib.h>

#define KEPT __attribute__((noinline))

struct pair { int low, high; };
static int total = 1000;
volatile int sink;

static inline int scaled(int value, int factor) {
    int product = value * factor;
    sink = product; // stop
    return product + 1;
}

KEPT int sum(const int *values, int count) {
    static int calls;
    int total = 0;
    calls++;
    for (int index = 0; index < count; index++) {
        if (values[index] & 1) {
            total += scaled(values[index], count);
        } else {
            sink = total; // stop
            total -= index;
        }
    }
    return total;
}

KEPT int choose(int kind, int seed) {
    switch (kind) {
    case 0: sink = seed; break;
    case 1: sink = seed * 3; // stop
    case 2: sink += 2; break;
    case 3: return seed / 2;
    case 4: sink = kind; // stop
    }
    return sink;
}

// At -O0 its first statement is only a jump.
KEPT void drain(int left) {
    while (left > 0) sink = left--;
}

void other_name(int left) __attribute__((alias("drain")));

KEPT int walk(int depth, struct pair bounds) {
    int values[4] = {depth, bounds.low, bounds.high, depth + 3};
    int below = 0;
    if (depth > 0) below = walk(depth - 1, (struct pair){bounds.high, bounds.low + depth});
    below += choose(depth, below);
    return below + sum(values, 4);
}

int main(int argc, char **argv) {
    total += walk(argc + 3, (struct pair){2, 5});
    drain(argc - 1);
    drain(argc + 2);
    printf("%d\n", total); // stop
    if (getenv("CRASH")) sum(NULL, total);
    return 0;
}
