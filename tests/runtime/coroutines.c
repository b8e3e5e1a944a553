// Two coroutines, or one in turns, of which only `red` ever leads to `after_red` and only `blue` to `after_blue`.
// With the argument "copied" they share one stack by copying it, as greenlet does; otherwise they move between threads.
#include <pthread.h>
#include <semaphore.h>
#include <string.h>
#include <ucontext.h>

#define APART __attribute__((noipa))
#define ROUNDS 1000

static volatile long sink;
static char stack[1 << 16], saved[2][sizeof stack];
static ucontext_t coroutines[2], homes[2], *running, *home;
static sem_t turns[2];
static int is_done;

APART void yield(void) { swapcontext(running, home); sink++; }
APART void after_red(void) { sink++; }
APART void after_blue(void) { sink--; }
APART void step(int is_red) {
    if (is_red) sink += 3; else sink *= 5;
    yield();
    if (is_red) after_red(); else after_blue();
    sink++;
}
APART void red(void) { step(1); sink++; }
APART void blue(void) { step(0); sink--; }
APART void all_red(void) { for (;;) red(); }
APART void all_blue(void) { for (;;) blue(); }
APART void in_turns(void) {
    for (int i = 0; i < ROUNDS; i++) red(), blue();
    is_done = 1;
    yield();
}

static void prepare(ucontext_t *coroutine, void (*routine)(void)) {
    getcontext(coroutine);
    coroutine->uc_stack.ss_sp = stack;
    coroutine->uc_stack.ss_size = sizeof stack;
    makecontext(running = coroutine, routine, 0);
}

APART void *schedule(void *index) {
    for (long own = (long)index;;) {
        sem_wait(&turns[own]);
        if (!is_done) swapcontext(home = &homes[own], running);
        int was_done = is_done;
        sem_post(&turns[!own]);
        if (was_done) return 0;
    }
}

int main(int argc, char **argv) {
    if (strcmp(argv[1], "copied") == 0) {
        for (int i = 0; i < 2; i++) prepare(&coroutines[i], i ? all_blue : all_red), memcpy(saved[i], stack, sizeof stack);
        for (int i = 0; i < 2 * ROUNDS + 2; i++) {
            memcpy(stack, saved[i & 1], sizeof stack);
            swapcontext(home = &homes[0], running = &coroutines[i & 1]);
            memcpy(saved[i & 1], stack, sizeof stack);
        }
        return 0;
    }
    pthread_t other;
    prepare(&coroutines[0], in_turns);
    sem_init(&turns[0], 0, 1);
    sem_init(&turns[1], 0, 0);
    pthread_create(&other, 0, schedule, (void *)1);
    schedule(0);
    return pthread_join(other, 0);
}
