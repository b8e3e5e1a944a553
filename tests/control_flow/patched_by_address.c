// arch: x86_64
// left: replaced=patches replaced_too=patches has_constant=patches
// A routine is replaced by way of its pointer, as mocks do it, and an operand is changed by way of a label.
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include "assembly.h"
int has_constant(void);
extern int operand __attribute__((visibility("hidden")));
asm(".text\n" FN(has_constant) "xor %edx,%edx; xor %ecx,%ecx; nop; .byte 0xb8\noperand: .long 1\nret\n" END(has_constant));
static volatile int v;
__attribute__((noipa)) int replaced(void) { return v + 1; }
__attribute__((noipa)) int replaced_too(void) { return v + 2; }
void *volatile variable = replaced_too;
__attribute__((noipa)) void unlock(char *at) { mprotect((void *)((long)at & -4096L), (long)at % 4096 + 8, PROT_READ | PROT_WRITE | PROT_EXEC); }
__attribute__((noipa)) void mock(void *routine) { unlock(routine); memcpy(routine, "\xb8\x2a\0\0\0\xc3", 6); }
__attribute__((noipa)) void change(void) { unlock((char *)&operand); operand = 5; }
int main(void) {
    printf("%d %d\n", replaced(), has_constant());
    mock(replaced);
    mock(variable);
    change();
    printf("%d %d %d\n", replaced(), replaced_too(), has_constant());
}
