// Time that is not in proportion to instructions: rare paths that sleep, and a loop of page faults.
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGES = 8000, PAGE = 8192 };
static volatile int sink;

__attribute__((noipa)) void by_call(int round) {
    if (round % 1000 == 0) usleep(20000);
    sink++;
}

__attribute__((noipa)) void by_jump(int round) {
    if (round % 1000 == 0) usleep(20000);
}

__attribute__((noipa)) void phases(volatile char *fresh, int pages) {
    for (int i = 0; i < 2 * pages; i++) sink++;
    for (int i = 0; i < pages; i++) fresh[(long)i * PAGE] = 1;
}

int main(void) {
    for (int round = 0; round < 3000; round++) by_call(round), by_jump(round);
    char *fresh = mmap(0, (long)PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(fresh, (long)PAGES * PAGE, MADV_NOHUGEPAGE);
    phases(fresh, PAGES);
    puts("done");
}
