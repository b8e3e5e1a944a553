// Assembly keeps a value even in the assembler's register across a call through a pointer.
// arch: mips mips64el
// counts: vary
#include <stdio.h>
#define ROUTINE(name, code) int name(int, ...); __asm__(".text\n.set push\n.set noreorder\n.set noat\n.globl " #name \
    "\n.type " #name ",@function\n" #name ":\n" code "\n.set pop\n.size " #name ",.-" #name);
ROUTINE(odd, "andi $2,$4,1; beqz $2,1f; nop; addiu $4,$4,1\n1: jr $31; move $2,$4")
ROUTINE(keeps, "move $3,$31; addiu $1,$4,100; move $25,$5; jalr $25; nop; move $31,$3; jr $31; addu $2,$2,$1")

int main(void) { printf("%d %d\n", keeps(1, odd), keeps(2, odd)); }
