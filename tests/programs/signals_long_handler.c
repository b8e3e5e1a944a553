// counts: vary
// expect: handler=100 chore=30000
// flavors: pie stripped
// Each run of a handler fills a small trace buffer, while the probe that it interrupted has yet to write its word.
#include <signal.h>
#include <stdio.h>
#include <sys/time.h>
static volatile int handled;
static volatile unsigned noise;
__attribute__((noipa)) void chore(unsigned n) { if (n & 1) noise += 3; noise++; }
__attribute__((noipa)) void handler(int sig) {
    for (int i = 0; i < 300; i++) chore(i);
    handled++;
}
int main(void) {
    signal(SIGALRM, handler);
    for (int round = 0; round < 100; round++) {
        setitimer(ITIMER_REAL, &(struct itimerval){{0, 0}, {0, 50}}, 0);
        while (handled == round) if (noise & 1) noise += 7; else noise++;
    }
    printf("%d\n", handled);
}
