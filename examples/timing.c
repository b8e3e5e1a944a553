// The hooks of timing.rs: each thread's clock, a toy model of memory, and the barrier between quanta.
// It is for programs that do not fork while they have threads, and whose signal handlers are not timed.

#ifdef __aarch64__
// Otherwise atomic operations would be calls into libgcc.
#pragma GCC target "no-outline-atomics"
#endif

enum { MOST_THREADS = 64, PAGE = 4096 };

// The tool adds these, and reads them after the run.
extern unsigned long long clocks[MOST_THREADS], quanta[1];
void eelrs_yield(void);

static struct thread {
    unsigned long key, page, used, outermost;
    int takes_part;
} threads[MOST_THREADS];

static unsigned long quantum, page_latency;
// The barrier: how many threads take part, how many of them are waiting, and how often it has opened.
static int lock, members, waiting, openings;

void configure(unsigned long cycles, unsigned long latency) {
    quantum = cycles ? cycles : 1;
    page_latency = latency;
}

// Runs while all threads stand still. A simulator would deliver messages here.
static void end_of_quantum(void) {
    quanta[0]++;
}

static void change_barrier(int joining, int arriving) {
    while (__atomic_exchange_n(&lock, 1, __ATOMIC_ACQUIRE)) eelrs_yield();
    int before = openings;
    members += joining;
    waiting += arriving;
    if (waiting > 0 && waiting == members) {
        end_of_quantum();
        waiting = 0;
        __atomic_store_n(&openings, before + 1, __ATOMIC_RELEASE);
    }
    __atomic_store_n(&lock, 0, __ATOMIC_RELEASE);
    while (arriving && __atomic_load_n(&openings, __ATOMIC_ACQUIRE) == before) eelrs_yield();
}

// Too many threads stop the program, rather than give wrong times.
static struct thread *find(unsigned long pointer) {
    for (struct thread *thread = threads; thread < threads + MOST_THREADS; thread++) {
        unsigned long key = __atomic_load_n(&thread->key, __ATOMIC_RELAXED);
        if (!key && __atomic_compare_exchange_n(&thread->key, &key, pointer + 1, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
            return thread;
        if (key == pointer + 1) return thread;
    }
    __builtin_trap();
}

void advance(unsigned long pointer, unsigned long cycles) {
    struct thread *thread = find(pointer);
    if (!thread->takes_part) change_barrier(thread->takes_part = 1, 0);
    clocks[thread - threads] += cycles;
    for (thread->used += cycles; quantum && thread->used >= quantum; thread->used -= quantum) change_barrier(0, 1);
}

void memory(unsigned long pointer, unsigned long address) {
    struct thread *thread = find(pointer);
    if (thread->page != address / PAGE && page_latency) advance(pointer, page_latency);
    thread->page = address / PAGE;
}

void step_out(unsigned long pointer) {
    struct thread *thread = find(pointer);
    if (thread->takes_part) change_barrier(-1, thread->takes_part = 0);
}

void enter(unsigned long pointer, unsigned long routine) {
    struct thread *thread = find(pointer);
    if (!thread->outermost) thread->outermost = routine;
}

// A thread whose outermost routine returns is about to end.
void leave(unsigned long pointer, unsigned long routine) {
    struct thread *thread = find(pointer);
    if (thread->outermost && thread->outermost != routine) return;
    thread->outermost = 0;
    step_out(pointer);
}
