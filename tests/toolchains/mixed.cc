// A little of everything that compilers and linkers treat in ways of their own.
#include <cstdio>
#include <stdexcept>
#define APART extern "C" __attribute__((noinline, used))
static volatile int seed = 3;
thread_local int per_thread = 5;
static int destroyed;
struct Guard { ~Guard() { destroyed++; } };
struct Shape { virtual int sides() const = 0; };
struct Square : Shape { int sides() const override { return 4; } };
struct Triangle : Shape { int sides() const override { return 3; } };

APART int thrower(int x) { Guard guard; if (x % 3 == 0) throw std::out_of_range("thrice"); return x + per_thread++; }
APART int catcher(int x) {
    try { Guard guard; return thrower(x); } catch (const std::logic_error &error) { return error.what()[0]; }
}
APART int cases(int x) {
    switch (x % 7) {
    case 0: return seed * 3;
    case 1: seed = seed + 1; return 9;
    case 2: return x << seed % 4;
    case 3: return destroyed ^ seed;
    case 4: per_thread += seed; return 1;
    case 5: return x / seed;
    }
    return 0;
}
static int fast() { return 42; }
extern "C" __attribute__((used)) int (*resolve())() { return fast; }
int chosen() __attribute__((ifunc("resolve")));

int main() {
    static const Square square;
    static const Triangle triangle;
    const Shape *volatile shapes[] = {&square, &triangle};
    long sum = 0;
    for (volatile int i = 0; i < 30; i = i + 1) sum = sum * 3 % 1000003 + catcher(i) + cases(i) + shapes[i & 1]->sides() + chosen();
    std::printf("%ld %d\n", sum, destroyed);
}
