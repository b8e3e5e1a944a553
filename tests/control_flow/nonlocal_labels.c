// unsuited: outlined clang
// Labels that deeper frames jump to: those of __builtin_setjmp, and of a goto out of a nested function.
#include <stdio.h>
static void *buffer[5];
static volatile int v;
__attribute__((noipa)) void leave(void) { __builtin_longjmp(buffer, 1); }
__attribute__((noipa)) void maybe(int n) { if (n & 1) leave(); v++; }
// No way leads from the landing back to the rest.
__attribute__((noipa)) int returns(int n) { if (__builtin_setjmp(buffer)) return 7; maybe(n); return v; }
__attribute__((noipa)) int goes_on(int n) {
    for (volatile int i = 0; i < n; i++) if (__builtin_setjmp(buffer)) v += 3; else maybe(i);
    return v;
}
__attribute__((noipa)) int outer(int n) {
    __label__ out;
    __attribute__((noipa)) void inner(int k) { if (k & 1) goto out; v++; }
    inner(n);
    return 1;
out:
    return 2;
}
int main(void) {
    int sum = 0;
    for (int i = 0; i < 6; i++) sum = sum * 3 + returns(i) + goes_on(i) + outer(i);
    printf("%d\n", sum);
}
