// Calls that are hard to wrap: with arguments on the stack, at the very top of one, by tail calls, and that throw.
#include <pthread.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <cstdio>
#include <initializer_list>

#define KEPT extern "C" __attribute__((noipa))

struct Wide { long parts[9]; };

KEPT long many(long a, long b, long c, long d, long e, long f, long g, long h, long i, Wide wide, double x) {
    return a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f + 7 * g + 8 * h + 9 * i + 10 * wide.parts[8] + (long)x;
}

KEPT long risky(long x) {
    if (x > 2) throw x;
    return x;
}

KEPT long riskier(long x) { return risky(x + 1) + 100; }
KEPT long square(long x) { return x * x; }
KEPT long onward(long x) { return x < 0 ? -1 : square(x + 1); }

static volatile long sink;

KEPT long pick(long kind, long (*other)(long)) {
    switch (kind) {
    case 0: return sink + 3;
    case 1: sink = 4; return 9;
    case 2: sink += 2; return 5;
    case 3: sink *= 7; return 2;
    case 4: sink ^= 1; return 6;
    case 5: sink -= 8; return 1;
    }
    return other(kind) + 1;
}

KEPT void topmost() { sink = 77; }
KEPT void visit() { sink++; }

static void *visit_often(void *times) {
    for (long left = (long)times; left > 0; left--) visit();
    return nullptr;
}

int main() {
    long caught = 0, kept = sink + 5;
    for (long x = 1; x < 5; x++) {
        try {
            kept += risky(x);
        } catch (long thrown) {
            caught += thrown * kept;
        }
    }
    for (long times : {3, 5}) {
        pthread_t thread;
        pthread_create(&thread, nullptr, visit_often, (void *)times);
        pthread_join(thread, nullptr);
    }
    visit_often((void *)2);
    long picked = pick(1, square) + pick(2, square) + pick(2, square) + pick(9, square);

#ifdef __sparc__ // QEMU does not come back from the other context.
    topmost();
#else
    ucontext_t home, away;
    getcontext(&away);
    char *stack = (char *)mmap(nullptr, 2 << 16, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(stack + (1 << 16), 1 << 16, PROT_NONE);
    away.uc_stack.ss_sp = stack, away.uc_stack.ss_size = 1 << 16, away.uc_link = &home;
    makecontext(&away, topmost, 0);
    swapcontext(&home, &away);
#endif

    long sum = many(1, 1, 1, 1, 1, 1, 1, 1, 1, Wide{{0, 0, 0, 0, 0, 0, 0, 0, 5}}, 2.5);
    std::printf("%ld %ld %ld %ld %ld %ld %d %d %g\n", sum, caught, onward(-3), onward(4), picked, sink, 7, 8, 1.5);
}
