// Sets %gs in the way that WAY picks, and prints what it then finds there.
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

int arch_prctl(int, unsigned long);
static long area[4096] = {42};
static volatile int sink;

__attribute__((noipa)) void work(void) { sink++; }

int main(void) {
    long seen = 0;
#if WAY == 0
    arch_prctl(ARCH_SET_GS, (long)area);
    __asm__ volatile("mov %%gs:0, %0" : "=r"(seen));
#elif WAY == 1
    __asm__ volatile("wrgsbase %0" : : "r"(area));
#elif WAY == 2
    syscall(SYS_arch_prctl, ARCH_SET_GS, area);
#else
    __asm__ volatile("mov %0, %%gs" : : "r"(0));
#endif
    for (int i = 0; i < 100; i++) work();
    for (int i = 0; i < 4096; i++) seen += area[i];
    printf("%ld", seen);
}
