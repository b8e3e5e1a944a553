// Causes events that happen in the kernel: migrations, of which it prints the number, and 300 faults in `read`.
#define _GNU_SOURCE
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

__attribute__((noipa)) void move_to(int processor) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(processor, &one);
    sched_setaffinity(0, sizeof one, &one);
}

__attribute__((noipa)) int fill(void) {
    char *fresh = mmap(0, 300 * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return read(open("/dev/zero", O_RDONLY), fresh, 300 * 4096) < 0;
}

int main(void) {
    cpu_set_t allowed;
    int processors[2], found = 0;
    sched_getaffinity(0, sizeof allowed, &allowed);
    for (int processor = 0; processor < CPU_SETSIZE && found < 2; processor++)
        if (CPU_ISSET(processor, &allowed)) processors[found++] = processor;
    for (int i = 0; i < 100; i++) move_to(processors[i % found]);
    printf("%d", found == 2 ? 100 : 0);
    return fill();
}
