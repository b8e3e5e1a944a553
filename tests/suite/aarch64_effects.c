// Runs single instructions of AArch64. Each `struct trial` of the input is answered by a `struct outcome`.
//
// A signal handler sets all registers, and returns to the instruction. A `brk` after that leads back to the handler.
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

enum { WINDOW = 0x20000000, PAGE = 4096, CODE = 0x40000000, BATCH = 1 << 14, BRK = 0xd4200000 };
// x0 to x30, sp and nzcv.
enum { REGISTERS = 33 };

struct trial { uint64_t word, registers[REGISTERS]; };
struct outcome { uint64_t signal, vectors, memory, changed[2], registers[REGISTERS]; };

static struct trial trials[BATCH];
static struct outcome outcomes[BATCH];
static size_t count, started;
static mcontext_t waiting;
static uint64_t pattern[PAGE / 8];

static uint64_t hash(const uint64_t *words) {
    uint64_t sum = 0;
    for (int i = 0; i < PAGE / 8; i++) sum = (sum + words[i]) * 0x9e3779b97f4a7c15 + (sum >> 29);
    return sum;
}

static void record(struct outcome *outcome, int signal, const mcontext_t *context) {
    *outcome = (struct outcome){signal == SIGTRAP ? 0 : signal};
    if (signal != SIGTRAP) return;
    memcpy(outcome->registers, context->regs, sizeof context->regs);
    outcome->registers[31] = context->sp;
    outcome->registers[32] = context->pstate >> 28 & 15;
    outcome->vectors = hash((const uint64_t *)context->__reserved);
    const unsigned char *now = (void *)WINDOW, *before = (void *)pattern;
    if (memcmp(now, before, PAGE) == 0) return;
    size_t first = 0, end = PAGE;
    while (now[first] == before[first]) first++;
    while (now[end - 1] == before[end - 1]) end--;
    outcome->changed[0] = WINDOW + first, outcome->changed[1] = WINDOW + end;
    outcome->memory = hash((void *)WINDOW);
}

static void step(int signal, siginfo_t *info, void *argument) {
    mcontext_t *context = &((ucontext_t *)argument)->uc_mcontext;
    if (started == 0) waiting = *context;
    else record(&outcomes[started - 1], signal, context);
    if (started == 0 || outcomes[started - 1].memory || outcomes[started - 1].signal > SIGILL)
        memcpy((void *)WINDOW, pattern, PAGE);
    *context = waiting;
    if (started == count) {
        context->pc += 4;
        return;
    }
    const struct trial *trial = &trials[started];
    memcpy(context->regs, trial->registers, sizeof context->regs);
    context->sp = trial->registers[31];
    context->pstate = trial->registers[32] << 28;
    // The two trials of an instruction run at one address.
    context->pc = CODE + 8 * (started++ / 2);
}

int main(void) {
    int how = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    uint32_t *code = mmap((void *)CODE, 4 * BATCH, PROT_READ | PROT_WRITE | PROT_EXEC, how, -1, 0);
    mmap((void *)WINDOW, PAGE, PROT_READ | PROT_WRITE, how, -1, 0);
    for (int i = 0; i < PAGE / 8; i++) pattern[i] = 0x9e3779b97f4a7c15 * (i + 1) ^ 0x5555aaaa3333cccc;
    sigaltstack(&(stack_t){.ss_sp = malloc(1 << 20), .ss_size = 1 << 20}, 0);
    int signals[] = {SIGTRAP, SIGILL, SIGSEGV, SIGBUS, SIGFPE};
    for (int i = 0; i < 5; i++) sigaction(signals[i], &(struct sigaction){.sa_sigaction = step, .sa_flags = SA_SIGINFO | SA_ONSTACK}, 0);

    while ((count = fread(trials, sizeof *trials, BATCH, stdin))) {
        for (size_t i = 0; i < count; i += 2) code[i] = trials[i].word, code[i + 1] = BRK;
        __builtin___clear_cache((char *)code, (char *)(code + count));
        started = 0;
        __asm__ volatile(
            ".arch_extension sve\n"
            ".irp n, 0,1,2,3,4,5,6,7,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n ldr z\\n, [%0, #\\n, mul vl]\n .endr\n"
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n ldr p\\n, [%0, #\\n, mul vl]\n .endr\n"
            "brk #0" : : "r"(pattern) : "memory");
        fwrite(outcomes, sizeof *outcomes, count, stdout);
    }
}
