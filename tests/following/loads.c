// Calls `part` 5 times in the library that it is linked with, and then 7 times in each that it is given, from a thread.
// With WAIT it does the latter in a child that stays behind, once that FIFO is written to.
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>
int part(void);
static void *load(void *path) {
    int (*other)(void) = dlsym(dlopen(path, RTLD_NOW), "part"), last;
    for (int i = 0; i < 7; i++) last = other();
    printf("%d\n", last);
    return 0;
}
int main(int count, char **words) {
    for (int i = 0; i < 5; i++) part();
    if (getenv("WAIT")) {
        char byte;
        if (getenv("SECRET")) prctl(PR_SET_DUMPABLE, 0);
        int fifo = open(getenv("WAIT"), O_RDWR);
        if (fork()) return usleep(100000);
        if (read(fifo, &byte, 1) != 1) perror("read");
    }
    for (int i = 1; i < count; i++) {
        pthread_t thread;
        pthread_create(&thread, 0, load, words[i]);
        pthread_join(thread, 0);
    }
}
