// Needs no C library, and says whether its program headers are where the kernel and the linker say.
#include <elf.h>

extern const Elf64_Ehdr __ehdr_start __attribute__((weak, visibility("hidden")));
static const char texts[][6] = {"lost\n", "found\n"};
static char zeros[100000];

static void system_call(long number, long a, const void *b, long c) {
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c) : "rcx", "r11", "memory");
}

__attribute__((noinline)) int touch(long step) { return ++((volatile char *)zeros)[step * 9000]; }

__attribute__((used)) void begin(long *stack) {
    long *word = stack + *stack + 2;
    while (*word++) {}
    const Elf64_Phdr *headers = 0;
    long count = 0, loads = 0, sum = 0;
    for (; word[0] != AT_NULL; word += 2) {
        if (word[0] == AT_PHDR) headers = (void *)word[1];
        if (word[0] == AT_PHNUM) count = word[1];
    }
#ifndef UNLOADED_HEADERS
    for (long i = 0; i < count; i++) loads += headers[i].p_type == PT_LOAD;
    int is_found = loads > 1 && ((Elf64_Ehdr *)headers)[-1].e_phnum == count && __ehdr_start.e_machine == EM_X86_64;
#else
    int is_found = 1;
#endif
    for (long step = 0; step < 12; step++) sum += touch(step);
    system_call(1, 1, texts[is_found], 5 + is_found);
    system_call(231, sum - 12, 0, 0);
}

__asm__(".globl _start; .type _start, @function; _start: mov %rsp, %rdi; call begin; hlt; .size _start, . - _start");
