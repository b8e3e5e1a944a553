// arch: aarch64
// unsuited: guarded
// A return address that is set by hand.
#include <stdio.h>
#include "assembly.h"
long comes_back(long), returns_to_label(long);
#define PROLOGUE "str x30, [sp, #-16]!\nadr x30, 1f\n"
#define EPILOGUE "1: ldr x30, [sp], #16\nadd x0, x0, #1000\nret\n"
asm(".text\n"
    FN(twice) "add x0, x0, x0\nret\n" END(twice)
    FN(comes_back) PROLOGUE "b twice\n" EPILOGUE END(comes_back)
    FN(returns_to_label) PROLOGUE "ret\n" EPILOGUE END(returns_to_label));
int main(void) { for (long i = 0; i < 3; i++) printf("%ld %ld\n", comes_back(i), returns_to_label(i)); }
