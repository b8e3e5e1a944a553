// Runs `work` beside a thread from `clone`, whose thread pointer the argument picks. Each goes on until both have begun.
#define _GNU_SOURCE
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#define IS(name) (strcmp(argv[1], name) == 0)
#define CALLS 2000000

static volatile int sink, is_running = 1, has_begun[2];

__attribute__((noipa)) void work(void) { sink++; }

__attribute__((noipa)) int toil(void *index) {
    has_begun[(long)index] = 1;
    while (!has_begun[!index]) {}
    for (int i = 0; i < CALLS; i++) work();
    return 0;
}

int main(int argc, char **argv) {
    int flags = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_CHILD_CLEARTID;
    if (IS("null") || IS("unmapped")) flags |= CLONE_SETTLS;
    if (IS("process")) flags = CLONE_VM | SIGCHLD;
    void *pointer = IS("unmapped") ? (void *)0x5000 : 0;
    if (clone(toil, (char *)malloc(1 << 16) + (1 << 16), flags, (void *)1, 0, pointer, &is_running) < 0) abort();
    toil(0);
    if (IS("process")) wait(0);
    else while (is_running) sched_yield();
    printf("done");
}
