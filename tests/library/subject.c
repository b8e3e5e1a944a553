// What the library's tests edit.
#include <stdio.h>
#include <stdlib.h>

#define KEPT __attribute__((noipa))

static volatile long sink;
long table[4096];

KEPT long twice(long x) { return 2 * x; }
KEPT long thrice(long x) { return 3 * x; }
KEPT long noisy(long x) { return puts("noisy") < 0 ? 0 : x + 100; }
KEPT long six(long a, long b, long c, long d, long e, long f) { return a + 10 * (b + 10 * (c + 10 * (d + 10 * (e + 10 * f)))); }
KEPT double half(double x) { return x / 2; }

// The compiler knows which registers this leaves alone, and keeps values in them.
__attribute__((noinline)) static long next(long x) { return x + 1; }

KEPT long busy(long a, long b, long c, long d) {
    long sum = next(a);
    return sum * b + next(sum) * c + d;
}

KEPT void nested(long rows, long columns) {
    for (long row = 0; row < rows; row++)
        for (long column = 0; column < columns; column++) sink = row;
}

KEPT void fill(long count) {
    for (long index = 0; index < count; index++) ((volatile long *)table)[index] = index;
}

int main(void) {
    long sum = 0;
    for (long x = 1; x <= 5; x++) sum += twice(x);
    nested(3, 7);
    fill(100);
    void *volatile first = malloc(10), *volatile second = malloc(20);
    printf("%ld %ld %g %ld %d%d\n", sum, six(1, 2, 3, 4, 5, 6), half(5), busy(1, 10, 100, 1000), !!first, !!second);
    return 0;
}
