// Prints what a callee in another file finds in places that hold nothing: registers after a routine of the C library,
// and the red zone.
#include <stdio.h>
#ifdef LIBRARY
__asm__(".text\n.globl peek\n.type peek,@function\npeek: mov %r11,(%rdi); mov %r8,8(%rdi); movq %xmm15,16(%rdi)\n"
        "mov -56(%rsp),%rax; mov %rax,24(%rdi); ret\n.size peek,.-peek\n"
        ".globl clear\n.type clear,@function\nclear: movq $0,-56(%rsp); pxor %xmm15,%xmm15; ret\n.size clear,.-clear");
#else
long found[4];
void leaves_zeros(void);
__asm__(".text\n.globl leaves_zeros\n.type leaves_zeros,@function\nleaves_zeros: push %rax\n"
        "call clear@PLT; xor %r8d,%r8d; call pthread_self@PLT\n"
        "lea found(%rip),%rdi; call peek@PLT; pop %rax; ret\n.size leaves_zeros,.-leaves_zeros");
int main(void) {
    leaves_zeros();
    printf("%lx %lx %lx %lx\n", found[0], found[1], found[2], found[3]);
}
#endif
