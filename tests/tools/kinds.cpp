// Functions on which a breakpoint could miss, or stop twice.
#include <cstdarg>

volatile int sink;

// Its prologue has a branch.
__attribute__((noinline)) void say(int count, ...) {
    va_list rest;
    va_start(rest, count);
    while (count--) sink = va_arg(rest, double);
    va_end(rest);
}

// Called through a table, and so by way of its guard.
struct Square {
    virtual int area(int side);
};
int Square::area(int side) { return side * side; }
Square square, *volatile shape = &square;

namespace shapes {
// Inlined after a branch, where blocks have versions.
__attribute__((always_inline)) inline void halved(int value) { sink = value / 2; }
}

int main(int count, char **) {
    for (int i = 0; i < 6 * count; i++) {
        if (i & 1) sink = 7;
        shapes::halved(i);
    }
    say(0);
    say(2, 1.0, 2.0);
    return shape->area(0);
}
