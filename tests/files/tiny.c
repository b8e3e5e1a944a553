// A library with hardly any tables.
__attribute__((noinline)) static int touch(volatile int *counter) { return ++*counter; }

int run(void) {
    int counter = 0;
    long number = 1;
    while (touch(&counter) < 12) {}
    __asm__ volatile("syscall" : "+a"(number) : "D"(1), "S"("ran\n"), "d"(4) : "rcx", "r11", "memory");
    return 0;
}
