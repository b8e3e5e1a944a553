// Two tables that share their last entries. Nothing in the file tells them from two that follow each other.
#include <stdio.h>
#include "assembly.h"
long cloned(long index, long is_short), translated(long index, long is_short);
#define OVERLAPPING(name, jump) \
    FN(name) "test %rsi,%rsi; jnz 7f\n" jump(8f) "7:" jump(9f) \
    "1: mov $10,%eax; ret\n2: mov $20,%eax; ret\n3: mov $30,%eax; ret\n" END(name) RODATA("8: .quad 1b\n9: .quad 2b, 3b, 0")
#define THROUGH_MEMORY(table) "jmp *" #table "(,%rdi,8)\n"
// The entry has another use, so that a copy of the table would not do.
#define THROUGH_REGISTER(table) "mov " #table "(,%rdi,8),%rax; mov %rax,%rcx; jmp *%rax\n"
asm(".text\n" OVERLAPPING(cloned, THROUGH_MEMORY) OVERLAPPING(translated, THROUGH_REGISTER));
int main(int count, char **arguments) {
    long sum = 0;
    for (long i = 0; i < 6; i++) {
        long index = count > 1 ? i % 3 : 0;
        sum = sum * 3 + cloned(index, 0) + cloned(i & 1, 1) + translated(index, 0) + translated(i & 1, 1);
    }
    printf("%ld\n", sum);
}
