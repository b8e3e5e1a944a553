// Conventions beside that of C: outlined code that gives its results in any register, the
// address of a large result in x8, a TLS descriptor whose caller keeps x16, and scalable vectors that are live in loops.
// arch: aarch64
// flags: -fPIC -march=armv8.2-a+sve -mtls-dialect=desc
// flavors: pie debug stripped small static guarded
#include <arm_sve.h>
#include <stdio.h>
#define ROUTINE(name, code) long name(long); __asm__(".text\n.p2align 2\n.globl " #name "\n.hidden " #name \
    "\n.type " #name ",%function\n" #name ":\n" code "\n.size " #name ",.-" #name);
#define BRANCHES "tbz x0, #0, 1f; add x0, x0, #3\n1: tbz x0, #1, 2f; add x0, x0, #5\n2:\n"

ROUTINE(outlined, "add w8, w0, #1; add x9, x0, x0; cmp x0, #7; ret")
ROUTINE(uses_outlined, BRANCHES "mov x2, x30; bl outlined; mov x30, x2; cinc x0, x0, lo\n" BRANCHES
        "madd x0, x8, x9, x0; ret")

struct large { long words[5]; };
__attribute__((noipa)) struct large make_large(long n) {
    struct large result = {{0}};
    for (int i = 0; i < 5; i++) if (n >> i & 1) result.words[i] = n + i;
    return result;
}

__thread long per_thread = 3;
__attribute__((noipa)) long with_descriptor(long a, long b, long c) { return (a & 1 ? per_thread++ : b) * b + a * c; }

static volatile int noise;
__attribute__((noipa)) svint64_t scale(svbool_t some, svint64_t numbers, long n) {
    if (n & 1) noise++;
    return svmul_n_s64_m(some, numbers, n | 3);
}
__attribute__((noipa)) long with_vectors(long n) {
    svint64_t numbers = svindex_s64(n, 3);
    for (long i = 0; i < n; i++) {
        svbool_t some = svwhilelt_b64(i, n);
        numbers = i & 2 ? scale(some, numbers, i) : svadd_n_s64_m(some, numbers, i);
    }
    return svaddv_s64(svptrue_b64(), numbers);
}

int main(void) {
    for (long i = 0; i < 9; i++)
        printf("%ld %ld %ld %ld\n", uses_outlined(i), make_large(i).words[2], with_descriptor(i, 5, 7), with_vectors(i));
}
