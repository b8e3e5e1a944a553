// arch: x86_64
// Tables of more than 65,536 entries, with a check and without.
#include <stdio.h>
#include "assembly.h"
long checked(long), unchecked(long);
#define REST(name) "lea 9f(%rip),%rdx; movslq (%rdx,%rdi,4),%rax; add %rdx,%rax; jmp *%rax\n" \
    "1: mov $10,%eax; ret\n2: mov $20,%eax; ret\n" END(name) RODATA("9: .rept 69999\n.long 1b-9b\n.endr\n.long 2b-9b")
asm(".text\n" FN(checked) "cmp $69999,%rdi; ja 1f\n" REST(checked) FN(unchecked) REST(unchecked));
int main(void) { printf("%ld %ld %ld %ld\n", checked(5), checked(69999), unchecked(5), unchecked(69999)); }
