// gotos: by_table by_difference by_heap
// Threaded interpreters: label addresses in a table, label differences, and labels copied to the heap.
#include <stdio.h>
#include <stdlib.h>
static const unsigned char program[] = {0, 1, 2, 0, 0, 2, 1, 3, 4};
#define HANDLERS add: a += 5; NEXT; mul: a *= 3; NEXT; flip: a ^= 0x77; NEXT; again: if (--n) pc = 0; NEXT; stop:
__attribute__((noipa)) unsigned by_table(int n) {
    static void *const at[] = {&&add, &&mul, &&flip, &&again, &&stop};
    unsigned a = 1, pc = 0;
#define NEXT goto *at[program[pc++]]
    NEXT; HANDLERS return a;
#undef NEXT
}
__attribute__((noipa)) unsigned by_difference(int n) {
    static const int at[] = {0, &&mul - &&add, &&flip - &&add, &&again - &&add, &&stop - &&add};
    unsigned a = 2, pc = 0;
#define NEXT goto *(&&add + at[program[pc++]])
    NEXT; HANDLERS return a;
#undef NEXT
}
__attribute__((noipa)) unsigned by_heap(int n) {
    void *at[] = {&&add, &&mul, &&flip, &&again, &&stop}, **code = malloc(sizeof program * sizeof *code);
    unsigned a = 3, pc = 0;
    for (unsigned i = 0; i < sizeof program; i++) code[i] = at[program[i]];
#define NEXT goto *code[pc++]
    NEXT; HANDLERS free(code); return a;
}
int main(void) { printf("%u %u %u\n", by_table(50), by_difference(60), by_heap(70)); }
