// Many threads, processes, contexts and paths. The first argument picks which, and the second says how many.
#define _GNU_SOURCE
#include <eelrs.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define APART __attribute__((noipa))
#define IS(name) (strcmp(argv[1], name) == 0)
#define BIT(i) if (bits >> (i) & 1) sink++;
#define BYTE(i) BIT(i) BIT(i + 1) BIT(i + 2) BIT(i + 3) BIT(i + 4) BIT(i + 5) BIT(i + 6) BIT(i + 7)
#define TWICE(caller, callee) APART void caller(void) { callee(); callee(); sink++; }

static volatile long sink;
static sem_t is_up, may_end;
static pthread_t threads[15000];

APART void work(void) { sink++; }
TWICE(f1, work) TWICE(f2, f1) TWICE(f3, f2) TWICE(f4, f3) TWICE(f5, f4) TWICE(f6, f5) TWICE(f7, f6)
TWICE(f8, f7) TWICE(f9, f8) TWICE(f10, f9) TWICE(f11, f10) TWICE(f12, f11) TWICE(f13, f12)
APART void wide(unsigned bits) { BYTE(0) BYTE(8) BYTE(16) BIT(24) BIT(25) BIT(26) BIT(27) BIT(28) BIT(29) }

APART void *pass(void *unused) { work(); return 0; }
APART void *linger(void *job) { ((void (*)(void))job)(); sem_post(&is_up); sem_wait(&may_end); return 0; }
static pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
APART void *queue(void *unused) { f13(); sem_post(&is_up); pthread_mutex_lock(&gate); work(); pthread_mutex_unlock(&gate); return 0; }

static pthread_t start(void *(*routine)(void *), void *argument, size_t stack) {
    pthread_t thread;
    pthread_attr_t sized;
    pthread_attr_init(&sized);
    pthread_attr_setstacksize(&sized, stack);
    if (pthread_create(&thread, &sized, routine, argument)) abort();
    return thread;
}

static long in_status(const char *field) {
    char line[256];
    long value = 0;
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status))
        if (strncmp(line, field, strlen(field)) == 0) value = atol(line + strlen(field));
    fclose(status);
    return value;
}

// Prints the peak memory and the present address space in KiB, and the number of mappings.
static void print_usage(void) {
    int mappings = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    for (int letter; (letter = getc(maps)) != EOF;) mappings += letter == '\n';
    printf("%ld %ld %d", in_status("VmHWM:"), in_status("VmSize:"), mappings);
}

int main(int argc, char **argv) {
    int number = atoi(argv[2]);
    sem_init(&is_up, 0, 0);
    sem_init(&may_end, 0, 0);
    if (IS("live") || IS("deep") || IS("dumps")) {
        for (int i = 0; i < number; i++) threads[i] = start(linger, IS("deep") ? f13 : work, 64 << 10);
        for (int i = 0; i < number; i++) sem_wait(&is_up);
        void *volatile block = malloc(100 << 20);
        if (!block) abort();
        free(block);
        print_usage();
        for (int i = 0; i < number; i++) sem_post(&may_end);
        for (int i = 0; i < number; i++) pthread_join(threads[i], 0);
        for (int i = 0; IS("dumps") && i < 20; i++) eelrs_dump();
        return 0;
    }
    if (IS("queued")) {
        pthread_mutex_lock(&gate);
        for (int i = 0; i < number; i++) threads[i] = start(queue, 0, 64 << 10), sem_wait(&is_up);
        print_usage();
        pthread_mutex_unlock(&gate);
        for (int i = 0; i < number; i++) pthread_join(threads[i], 0);
        return 0;
    }
    // Stacks of many sizes keep the C library from using one control block again.
    for (int round = 0; IS("churn") && round < number / 8; round++) {
        for (int i = 0; i < 8; i++) threads[i] = start(pass, 0, (size_t)(64 + rand() % 200000) << 10);
        for (int i = 0; i < 8; i++) pthread_join(threads[i], 0);
    }
    for (int i = 0; IS("killed") && i < number; i++) {
        pid_t child = fork();
        while (child == 0) work(), usleep(1000);
        usleep(i % 100 * 2);
        kill(child, SIGKILL);
        wait(0);
    }
    for (unsigned i = 0; IS("paths") && i < number; i++) wide(i * 2654435761u);
    print_usage();
}
