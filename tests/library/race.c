// Two threads count, one with far more work for each step. Timed in quanta, they keep the ratio of that work.
#include <pthread.h>
#include <stdio.h>

static volatile long steps, started, finished;

static void *runner(void *unused) {
    for (started = 1; !finished;) steps++;
    return unused;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, 0, runner, 0);
    while (!started) {}
    long before = steps;
    for (volatile int round = 0; round < 200; round++) __asm__ volatile(".rept 500; nop; .endr");
    long during = steps - before;
    finished = 1;
    pthread_join(thread, 0);
    printf("%ld\n", during);
}
