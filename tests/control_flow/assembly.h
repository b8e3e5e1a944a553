#define FN(name) ".globl " #name "\n.type " #name ",@function\n" #name ":\n"
#define END(name) ".size " #name ",.-" #name "\n"
#define RODATA(text) ".pushsection .rodata\n.p2align 3\n" text "\n.popsection\n"
