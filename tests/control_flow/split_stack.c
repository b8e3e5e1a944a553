// With -fsplit-stack, __morestack calls the rest of a routine on a new stack.
#include <stdio.h>
__attribute__((noipa)) long deep(long n, long a) {
    volatile char pad[900];
    pad[0] = n;
    if (!n) return a;
    long result = deep(n - 1, a + 1);
    return result & 1 ? result + pad[0] : result * 3;
}
int main(void) { printf("%ld\n", deep(20000, 1)); }
