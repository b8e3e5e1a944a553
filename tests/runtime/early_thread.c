// A library, with -DLIBRARY, whose initialiser starts a thread that runs the program's code before its entry point does.
// That thread goes on until the program has called `work` too, and the program prints how often they did in all.
#include <pthread.h>
#include <stdio.h>

void work(void);
long finish(void);

#ifdef LIBRARY
static pthread_t thread;
static volatile long calls;
static volatile int has_to_stop;

static void *toil(void *unused) {
    while (!has_to_stop) work(), calls++;
    return 0;
}

__attribute__((constructor)) static void early(void) {
    pthread_create(&thread, 0, toil, 0);
    while (calls == 0) {}
}

long finish(void) {
    has_to_stop = 1;
    pthread_join(thread, 0);
    return calls;
}
#else
static volatile int sink;

__attribute__((noipa)) void work(void) { sink++; }

int main(void) {
    for (int i = 0; i < 3000000; i++) work();
    printf("%ld", 3000000 + finish());
}
#endif
