// expect: leaf=84 target=60 forward=30 other=20 compare_through=4
// Tail calls: direct, conditional, through pointers, from callbacks, and to the C library.
#include <stdio.h>
#include <stdlib.h>
#define APART __attribute__((noipa))
static volatile int sink;
APART int leaf(int n) { return n + 1; }
APART int target(int n) { sink += leaf(n); return sink; }
APART int two_sites(int n) { if (n & 1) return leaf(n); sink++; return leaf(2 * n); }
int (*volatile pointer)(int) = target;
APART int forward(int n) { return pointer(n); }
APART int other(int n) { return target(n + 1); }
APART int chain(int n) { return forward(n + 2); }
// One call reaches `target` by itself, and by way of two jumpers.
int (*volatile table[])(int) = {target, forward, other, forward, other};
APART int compare(const void *a, const void *b) { return leaf(*(const int *)a) - 1 - *(const int *)b; }
APART int compare_through(const void *a, const void *b) { return compare(a, b); }
APART void release(void *block) { sink++; free(block); }
void (*volatile dispose)(void *) = free;
APART void release_through(void *block) { dispose(block); }
int main(void) {
    int sum = 0;
    for (int n = 0; n < 20; n++) sum += two_sites(n);
    for (int n = 0; n < 10; n++) sum += chain(n);
    for (int n = 0; n < 50; n++) sum += table[n % 5](n);
    for (int n = 0; n < 4; n++) {
        int pair[] = {n, 2};
        qsort(pair, 2, sizeof *pair, compare_through);
        release(malloc(8));
        release_through(malloc(8));
        sum += pair[0];
    }
    printf("%d\n", sum);
}
