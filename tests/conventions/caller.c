// Calls each routine of library.c with a value in every register, and prints what is in them afterwards.
#include <stdio.h>
extern char keeps_the_rest[], keeps_flags[], odd_results[], result_in_flags[], saves_when_needed[], passes_all_on[], microsoft[];
enum { RCX, RDX, RSI, R8, R9, R10, R11, XMM0, FLAGS = XMM0 + 16, WORDS };
long words[WORDS];
void call_with_all(long argument, void *routine);

#define GENERAL(MOVE) MOVE(rcx, 0) MOVE(rdx, 1) MOVE(rsi, 2) MOVE(r8, 3) MOVE(r9, 4) MOVE(r10, 5) MOVE(r11, 6)
#define LOAD(name, index) "mov words+8*" #index "(%rip),%" #name "\n"
#define STORE(name, index) "mov %" #name ",words+8*" #index "(%rip)\n"
#define VECTORS ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n"
__asm__(".text\n.type increments,@function\nincrements: inc %r10; add %r11,%r9; paddq %xmm15,%xmm14; ret\n.size increments,.-increments\n"
        ".globl call_with_all\n.type call_with_all,@function\ncall_with_all: push %rbx; sub $32,%rsp\n"
        "mov %rsi,%rax; lea increments(%rip),%rbx\n" GENERAL(LOAD) VECTORS "movq words+56+8*\\n(%rip),%xmm\\n\n.endr\n"
        "cmp $3,%rdi; call *%rax; pushf; pop %rax; and $0x8c5,%eax; mov %rax,words+184(%rip)\n"
        GENERAL(STORE) VECTORS "movq %xmm\\n,words+56+8*\\n(%rip)\n.endr\n"
        "add $32,%rsp; pop %rbx; ret\n.size call_with_all,.-call_with_all");

// Only the words from `first` to before `end` mean anything after the call.
static void show(void *routine, int first, int end) {
    for (long argument = 0; argument < 8; argument++) {
        for (int i = 0; i < WORDS; i++) words[i] = 1000 + i;
        call_with_all(argument, routine);
        for (int i = first; i < end; i++) printf("%ld ", words[i]);
        puts("");
    }
}

int main(void) {
    show(keeps_the_rest, RCX, FLAGS), show(odd_results, RCX, FLAGS), show(saves_when_needed, RCX, FLAGS);
    show(passes_all_on, RCX, FLAGS), show(keeps_flags, RCX, WORDS), show(result_in_flags, RCX, WORDS);
    show(microsoft, RSI, RSI + 1), show(microsoft, XMM0 + 6, FLAGS);
}
