// A switch that throws from its cases. Only its table leads to the cold ones.
#include <cstdio>
#include <stdexcept>
struct Note { int n; ~Note() { std::printf("~%d ", n); } };
thread_local int t = 3;
extern "C" __attribute__((noinline)) int work(int i) {
    switch (i) { case 1: t++; break; case 2: t *= 3; break; case 3: t -= 9; break; case 4: t ^= 77; break; case 5: std::puts("5"); break; case 7: throw i; }
    return i + t;
}
#ifdef CLEANS_UP
extern "C" __attribute__((noinline)) int cleans_up(int n) { Note note{n}; if (n == 8) throw std::range_error("8"); return work(n); }
#else
#define cleans_up work
#endif
int main() {
    int sum = 0;
    for (int i = 0; i < 10; i++) try { sum += cleans_up(i); } catch (int) { sum += 100; } catch (std::exception &) { sum += work(0); }
    std::printf("%d\n", sum);
}
