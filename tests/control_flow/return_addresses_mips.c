// arch: mips mipsel
// A return address that is set by hand.
#include <stdio.h>
#include "assembly.h"
long comes_back(long), returns_to_label(long);
#define PROLOGUE ".set noreorder\n.cpload $25\naddiu $sp,$sp,-8\nsw $31,4($sp)\nla $31,1f\n"
#define EPILOGUE "1: lw $31,4($sp)\naddiu $2,$2,1000\njr $31\naddiu $sp,$sp,8\n.set reorder\n"
asm(".text\n.set push\n.option pic2\n"
    FN(twice) ".set noreorder\nnop\nnop\njr $31\naddu $2,$4,$4\n.set reorder\n" END(twice)
    FN(comes_back) PROLOGUE "b twice\nnop\n" EPILOGUE END(comes_back)
    FN(returns_to_label) PROLOGUE "jr $31\nmove $2,$4\n" EPILOGUE END(returns_to_label) ".set pop\n");
int main(void) { for (long i = 0; i < 3; i++) printf("%ld %ld\n", comes_back(i), returns_to_label(i)); }
