// Frames that have no padding, so that they grow for a path's number: exceptions pass through them and land in them,
// unwinders and frame pointers walk them, and they end in every kind of tail call.
// arch: x86_64 aarch64
#include <execinfo.h>
#include <cstdio>
#define APART extern "C" __attribute__((noipa))
typedef long (*Step)(long *);
static volatile long sink;
static void *volatile frame;

APART long step(long *x) { if (*x % 7 == 6) throw *x; return ++*x; }
APART long depth(long *) { void *frames[32]; return backtrace(frames, 32); }
// Its arguments are on the stack of a frame that has grown.
APART long many(long a, long b, long c, long d, long e, long f, long g, long h, long i, long j) {
    return a + b + c + d + e + f + g + h + 3 * i - j;
}
APART long last(long x) { return x * 3; }

APART long passes(Step f, long a, long b, long c) {
    long local = a, sum = a & 1 ? b : sink;
    sum += f(&local) * b;
    if (sum & 2) sum ^= many(a, b, c, 4, 5, 6, 7, 8, sum, local);
    return sum + f(&local) * c + a;
}

// What it keeps in preserved registers has to come back from the frame of `passes`.
APART long catches(Step f, long a, long b, long c) {
    long local = a, sum = 0;
    for (long round = 0; round < 4; round++) {
        try {
            if (round & 1) sum += f(&local);
            sum += passes(f, a + round, b, c) * c;
        } catch (long thrown) {
            sum += thrown * b + c - a;
        }
    }
    return sum;
}

APART long jumps(long (*f)(long), long a, long b) {
    volatile long kept[6] = {a, b, a, b, a, b};
    long sum = a & 1 ? b : sink;
    sum += f(a);
    sum += f(kept[1]) * a;
    if (sum & 1) return last(sum);
    return sum & 2 ? f(sum) : sum;
}

APART long links_back(long *expected) {
    void **caller = *(void ***)__builtin_frame_address(0);
    return (long)caller[1] == *expected;
}

APART long linked(Step f, long a) {
    frame = __builtin_frame_address(0); // This gives it a frame pointer.
    long back = (long)__builtin_return_address(0), sum = a & 1 ? 10 : sink;
    sum += f(&back);
    return sum + f(&back) + a;
}

// A conditional tail call, as Clang makes under `-Os`.
extern "C" long branches(long (*f)(long), long a);
#ifdef __aarch64__
asm(".text; .globl branches; .type branches, %function; branches: .cfi_startproc\n"
    "stp x19, x30, [sp, #-64]!; .cfi_def_cfa_offset 64; .cfi_offset x19, -64; .cfi_offset x30, -56\n"
    "mov x19, x0; str x1, [sp, #16]\n"
    "tbz x1, #0, 0f; add x1, x1, #1; 0: add x0, x1, #1; lsr x0, x0, #1; blr x19\n"
    "ldp x19, x30, [sp], #64; .cfi_def_cfa_offset 0; .cfi_restore x19; .cfi_restore x30; tbnz x0, #0, last; ret\n"
    ".cfi_endproc; .size branches, . - branches");
#else
asm(".text; .globl branches; .type branches, @function; branches: .cfi_startproc\n"
    "push %rbx; .cfi_def_cfa_offset 16; .cfi_offset %rbx, -16; sub $48, %rsp; .cfi_def_cfa_offset 64\n"
    "mov %rdi, %rbx; mov %rsi, (%rsp)\n"
    "test $1, %sil; jz 0f; inc %rsi; 0: lea 1(%rsi), %rdi; shr %rdi; call *%rbx; mov %rax, %rdi\n"
    "add $48, %rsp; .cfi_def_cfa_offset 16; pop %rbx; .cfi_def_cfa_offset 8; test $1, %al; jnz last; ret\n"
    ".cfi_endproc; .size branches, . - branches");
#endif

int main() {
    for (long n = 0; n < 8; n++) {
        std::printf("%ld %ld %ld %ld\n", catches(step, n, 3, 5), jumps(last, n, n / 2), linked(links_back, n), branches(last, n));
    }
    std::printf("%ld\n", catches(depth, 1, 3, 5));
}
