/* argv[1] threads run the same small routines at once, which is where shared counters would hurt most. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

__attribute__((noipa)) static unsigned steps(unsigned long n) {
    unsigned count = 0;
    for (; n > 1; count++) {
        if (n % 16 == 0) n /= 16;
        else if (n % 2 == 0) n /= 2;
        else n = 3 * n + 1;
    }
    return count;
}

static void *work(void *total) {
    unsigned long sum = 0;
    for (unsigned long n = 1; n < 1000000; n++) sum += steps(n);
    *(unsigned long *)total = sum;
    return NULL;
}

int main(int argc, char **argv) {
    enum { MOST = 64 };
    int count = argc > 1 ? atoi(argv[1]) : 1;
    pthread_t threads[MOST];
    unsigned long totals[MOST];
    if (count < 1 || count > MOST) return 2;
    for (int i = 0; i < count; i++) pthread_create(&threads[i], NULL, work, &totals[i]);
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
    printf("%lu\n", totals[0]);
}
