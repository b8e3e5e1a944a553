// The ways in which a process lives and ends. The first argument picks one; most call `work` 100 times.
#define _GNU_SOURCE
#include <eelrs.h>
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define APART __attribute__((noipa))
#define IS(name) (strcmp(argv[1], name) == 0)

static volatile int sink;
static pthread_barrier_t barrier;

APART void work(void) { sink++; }
APART void repeat(int times) { while (times--) work(); }
APART void quit(void) { work(); pthread_exit(0); }
APART void *leave_early(void *unused) { quit(); return 0; }
APART void *meet(void *unused) { work(); pthread_barrier_wait(&barrier); return 0; }
APART void *toil(void *unused) { repeat(300000); return 0; }
APART void *work_twice(void *unused) {
    for (int round = 0; round < 2; round++) {
        repeat(1000);
        pthread_barrier_wait(&barrier);
        pthread_barrier_wait(&barrier);
    }
    return 0;
}

static pthread_t start(void *(*routine)(void *)) {
    pthread_t thread;
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 256 << 10);
    if (pthread_create(&thread, &small, routine, 0)) abort();
    return thread;
}

static void print_peak_memory(void) {
    char line[256];
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status))
        if (strncmp(line, "VmHWM:", 6) == 0) printf("%d", atoi(line + 6));
    fclose(status);
}

// Runs before the entry point, and does to the auxiliary vector what a set-user-ID bit does.
static void feign_privilege(int argc, char **argv, char **environment) {
    if (!IS("secure")) return;
    while (*environment++) {}
    for (unsigned long *entry = (unsigned long *)environment; entry[0] != AT_NULL; entry += 2)
        if (entry[0] == AT_SECURE) entry[1] = 1;
}
#ifdef __GLIBC__
__attribute__((section(".preinit_array"), used)) static void *const early = feign_privilege;
#endif

int main(int argc, char **argv) {
    static pthread_t threads[1000];
    int number = argc > 2 ? atoi(argv[2]) : 0, first_descriptor = dup(0);
    close(first_descriptor);
    if (IS("live-threads")) {
        pthread_barrier_init(&barrier, 0, number);
        for (int i = 0; i < number; i++) threads[i] = start(meet);
        for (int i = 0; i < number; i++) pthread_join(threads[i], 0);
        print_peak_memory();
    } else if (IS("brief-threads")) {
        while (number--) pthread_join(start(leave_early), 0);
        print_peak_memory();
    } else if (IS("children")) {
        for (int status; number--; wait(&status))
            if (fork() == 0) work(), _exit(0);
    } else if (IS("phases")) {
        pthread_barrier_init(&barrier, 0, 2);
        pthread_t other = start(work_twice);
        repeat(1);
        pthread_barrier_wait(&barrier);
        errno = 77;
        eelrs_reset();
        pthread_barrier_wait(&barrier);
        repeat(20);
        pthread_barrier_wait(&barrier);
        eelrs_dump();
        printf("%d", errno);
        pthread_barrier_wait(&barrier);
        pthread_join(other, 0);
        repeat(300);
    } else if (IS("busy-dumps")) {
        for (int i = 0; i < 3; i++) threads[i] = start(toil);
        for (int i = 0; i < 20; i++) eelrs_dump();
        for (int i = 0; i < 3; i++) pthread_join(threads[i], 0);
    } else {
        repeat(50);
        if (IS("failed-exec")) execl("/absent", "absent", (char *)0);
        if (IS("threads")) pthread_join(start(leave_early), 0);
        if (IS("pause")) puts("ready"), fflush(stdout), getchar();
        repeat(50);
        if (IS("_exit")) _exit(3);
        if (IS("exec")) execl("/bin/true", "true", (char *)0);
        if (IS("crash")) setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}), *(volatile int *)0 = 0;
        if (IS("kill")) kill(getpid(), SIGKILL);
        printf("done");
    }
    return dup(0) != first_descriptor;
}
