// Costs that are known beforehand. The argument says what to do.
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))

enum { PAGES = 2000, STRIDE = 16384, RARITY = 8 };

static volatile unsigned sink;

KEPT void visit(volatile char *pages, unsigned number) {
    if (number % RARITY == 0)
        pages[number / RARITY * STRIDE] = 1;
    else
        sink++;
}

KEPT void *touch(void *unused) {
    char *pages = mmap(0, PAGES * STRIDE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(pages, PAGES * STRIDE, MADV_NOHUGEPAGE);
    for (unsigned number = 0; number < PAGES * RARITY; number++) visit(pages, number);
    return unused;
}

KEPT void nap(unsigned milliseconds) {
    usleep(1000 * milliseconds);
    sink++;
}

KEPT void naps(void) {
    for (volatile int round = 0; round < 4; round++) {
        nap(10);
        nap(40);
    }
}

KEPT void parity(unsigned number) {
    if (number & 1)
        sink = sink * 3 + 1;
    else
        sink++;
}

KEPT void evens(void) {
    for (unsigned number = 0; number < 600; number += 2) parity(number);
}

KEPT void odds(void) {
    for (unsigned number = 1; number < 400; number += 2) parity(number);
}

KEPT void *both(void *unused) {
    evens();
    odds();
    sink++;
    return unused;
}

KEPT void recurse(int depth) {
    if (depth == 0) return;
    recurse(depth - 1);
    recurse(depth - 1);
    sched_yield();
}

KEPT void spin(void) {
    for (unsigned number = 0; number < 20000; number++)
        __asm__ volatile(".rept 2000; nop; .endr");
}

KEPT void die(int signal) {
    raise(signal);
    sink++;
}

KEPT void in_thread(void *(*work)(void *)) {
    pthread_t thread;
    pthread_create(&thread, 0, work, 0);
    pthread_join(thread, 0);
}

int main(int argc, char **argv) {
    const char *job = argv[argc - 1];
    if (!strcmp(job, "touch")) touch(0);
    if (!strcmp(job, "naps")) naps();
    if (!strcmp(job, "spin")) spin();
    if (!strcmp(job, "callers")) both(0), recurse(3);
    if (!strcmp(job, "threads")) in_thread(both), in_thread(both);
    if (!strcmp(job, "family")) {
        in_thread(touch);
        if (fork() == 0) return touch(0) != 0;
        wait(0);
    }
    if (!strcmp(job, "crash") || !strcmp(job, "kill")) {
        for (int round = 0; round < 20; round++) both(0);
        die(*job == 'k' ? SIGKILL : SIGSEGV);
    }
    puts("done");
}
