// Has MEBIBYTES of zeros, and all that depends on where code is: tables, labels, exceptions, callbacks and threads.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

char zeros[(unsigned long)MEBIBYTES << 20];
static __thread int calls;
static int started;

extern "C" __attribute__((noipa)) int touch(long step) {
    char *place = &zeros[(sizeof zeros - 1) / 11 * step];
    calls++;
    switch (step % 7) {
    case 0: return *place += 3;
    case 1: return *place ^= step;
    case 2: return *place -= calls;
    case 3: throw int(++*place);
    case 4: return *place |= 12;
    case 5: return printf("five ");
    default: return *place = 7;
    }
}

__attribute__((noipa)) static int interpret(const char *code) {
    static void *const labels[] = {&&end, &&add, &&twice};
    int value = 1;
    goto *labels[*code++];
add:
    value += 5;
    goto *labels[*code++];
twice:
    value *= 2;
    goto *labels[*code++];
end:
    return value;
}

static void *work(void *sum) {
    for (long step = 0; step < 12; step++) {
        try {
            *(int *)sum += touch(step);
        } catch (int thrown) {
            *(int *)sum += 100 * thrown;
        }
    }
    return 0;
}

__attribute__((constructor)) static void start() { started = interpret("\1\2\2\1"); }

extern "C" int run() {
    pthread_t thread;
    pthread_create(&thread, 0, work, &started);
    pthread_join(thread, 0);
    return printf("%d\n", started) < 0;
}

#ifndef LIBRARY
int main() { return run(); }
#endif
