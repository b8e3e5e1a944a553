// Assembly with conventions of its own: values and results in temporaries around a call through a pointer, and a frame
// without homes for the callee's arguments.
// arch: mips mipsel
#include <stdio.h>
#define ROUTINE(name, code) long name(long, ...); __asm__(".text\n.set push\n.set noreorder\n.set noat\n.globl " #name \
    "\n.type " #name ",@function\n" #name ":\n" code "\n.set pop\n.size " #name ",.-" #name);
#define BRANCHES "andi $2,$4,1; beqz $2,1f; nop; addiu $4,$4,1\n1: andi $2,$4,2; beqz $2,2f; nop; addiu $4,$4,1\n2:\n"

ROUTINE(odd_results, BRANCHES "addiu $24,$4,7; addu $2,$24,$24; jr $31; nop")
ROUTINE(keeps, "addiu $sp,$sp,-24; sw $31,20($sp); addiu $14,$4,1; addiu $8,$4,2; addiu $15,$4,3; mthi $4; mtlo $8\n"
        "move $25,$5; jalr $25; nop; addu $2,$14,$8; addu $2,$2,$15; addu $2,$2,$24; mfhi $3; addu $2,$2,$3; mflo $3\n"
        "lw $31,20($sp); addu $2,$2,$3; jr $31; addiu $sp,$sp,24")

ROUTINE(leaf, "jr $31; move $2,$4")
ROUTINE(middle, "addiu $sp,$sp,-24; sw $31,20($sp)\n" BRANCHES "move $25,$5; jalr $25; nop; andi $3,$2,4; beqz $3,3f; nop\n"
        "addiu $2,$2,1\n3: lw $31,20($sp); jr $31; addiu $sp,$sp,24")
ROUTINE(homeless, "addiu $sp,$sp,-16; sw $31,8($sp); sw $4,12($sp); move $25,$6; jalr $25; nop\n"
        "lw $3,12($sp); lw $31,8($sp); addu $2,$2,$3; jr $31; addiu $sp,$sp,16")

int main(void) {
    for (int i = 0; i < 8; i++) printf("%ld %ld\n", keeps(i, odd_results), homeless(i, leaf, middle));
}
