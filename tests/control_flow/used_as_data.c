// left: in_section=copies by_helper=copies by_loop=copies
// Routines that need no relocation are copied to fresh memory and run there.
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#define TEMPLATE __attribute__((noipa, no_stack_protector))
static volatile int length = 96;
typedef long Stub(long, long);
extern char __start_template[], __stop_template[];
TEMPLATE __attribute__((section("template"))) long in_section(long a, long b) { return a * 31 + b + 7; }
TEMPLATE long by_helper(long a, long b) { return a * 5 - b; }
TEMPLATE long by_loop(long a, long b) { return (a ^ b) + 1000; }
__attribute__((noipa)) long only_called(long a, long b) { return a - b; }

__attribute__((noipa)) char *room(void) { return mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }
__attribute__((noipa)) Stub *copy(const void *code, size_t size) { return memcpy(room(), code, size); }
__attribute__((noipa)) Stub *copy_by_loop(void) {
    volatile char *to = room();
    for (int i = 0; i < length; i++) to[i] = ((const char *)by_loop)[i];
    return (Stub *)to;
}
__attribute__((noipa)) Stub *copy_section(void) { return copy(__start_template, __stop_template - __start_template); }
__attribute__((noipa)) Stub *copy_routine(void) { return copy(by_helper, 96); }
__attribute__((noipa)) long call(Stub *stub) { return stub(3, 4); }
int main(void) {
    printf("%ld %ld %ld %ld\n", call(copy_section()), call(copy_routine()), call(copy_by_loop()), call(only_called));
    printf("%ld %ld %ld\n", in_section(1, 2), by_helper(1, 2), by_loop(1, 2));
}
