// Calls through pointers under Clang's other conventions, and stack arguments that the caller never writes.
// arch: x86_64
// flavors: clang
#include <stdio.h>
#include <stdlib.h>
#define APART __attribute__((noinline))
volatile long v, w = 0x12345678;

// The caller keeps values in rdi, rsi, rdx, rcx and r8-r10.
__attribute__((preserve_most)) APART void slow_path(void) { v++; }
__attribute__((preserve_most)) void (*volatile hook)(void) = slow_path;
APART long sum(long a, long b, long c, long d, long e, long f) {
    if (a & 1) hook();
    return a + 2 * b + 3 * c + 5 * d + 7 * e + 11 * f;
}

// The eleventh argument is in r11.
typedef __attribute__((preserve_none)) long wide(long, long, long, long, long, long, long, long, long, long, long, long);
__attribute__((preserve_none)) APART static long twelve(long a, long b, long c, long d, long e, long f, long g, long h,
                                                        long i, long j, long k, long l) {
    return a + b + c + d + e + f + g + h + i + j + k + l;
}
wide *volatile pointer = twelve;

// The results are in rax, rdx, rcx and r8.
struct four { long a, b, c, d; };
__attribute__((swiftcall)) APART struct four make(long x) {
    for (int i = 0; i < x; i++) if (i & 1) v++;
    return (struct four){x, x + 1, x * 3, x * 5};
}
__attribute__((swiftcall)) struct four (*volatile maker)(long) = make;

// The slots of the ignored arguments look like padding in `caller`, but `relay` puts those of its tail call there.
APART long sink(long a, long b, long c, long d, long e, long f, long g, long h) { return rand() % 9 + a + b + c + d + e + f + g + h; }
APART long relay(long a, long b, long c, long d, long e, long f, long ignored, long also_ignored) {
    __attribute__((musttail)) return sink(a, b, c, d, e, f, v, w);
}
APART long caller(long x) {
    if (x & 1) v++;
    if (x & 2) v += 3;
    if (x & 4) v += 5;
    long r = relay(x, 1, 2, 3, 4, 5, 6, 7);
    if (r & 1) v++;
    if (r & 2) v += 2;
    return r + x;
}

int main(void) {
    printf("%ld\n", pointer(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12));
    for (int i = 0; i < 16; i++) {
        struct four f = maker(i);
        printf("%ld %ld %ld %ld %ld %ld\n", sum(i, 2, 3, 4, 5, 6), f.a, f.b, f.c, f.d, caller(i));
    }
}
