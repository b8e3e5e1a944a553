// arch: sparc64 sparc32
// A return address that is set by hand. A return adds 8 to it.
#include <stdio.h>
#include "assembly.h"
long comes_back(long);
asm(".text\n.p2align 2\n"
    FN(twice) "retl\nadd %o0,%o0,%o0\n" END(twice)
    FN(comes_back) "save %sp,-192,%sp\n2: rd %pc,%l0\nmov %i0,%o0\nadd %l0,1f-2b-8,%o7\nba twice\nnop\nnop\nnop\nnop\n"
    "1: add %o0,1000,%i0\nnop\nnop\nret\nrestore\n" END(comes_back));
int main(void) { for (long i = 0; i < 3; i++) printf("%ld\n", comes_back(i)); }
