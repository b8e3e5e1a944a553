// arch: x86_64
// left: returns_to_computed=uncounted
// callers: twice=comes_back,comes_back_in_frame,goes_on_elsewhere,main,stores_address
// Return addresses that are pushed by hand.
#include <stdio.h>
#include "assembly.h"
long comes_back(long), comes_back_in_frame(long), stores_address(long), returns_to_label(long), returns_to_routine(long),
    returns_by_table(long), goes_on_elsewhere(long), returns_to_computed(long), keeps_registers(long);
static volatile long v;
__attribute__((noipa)) long note(long n) { return v += n; }
__attribute__((noipa)) long twice(long n) { return note(n) & 1 ? n : 2 * n; }
asm(".text\n"
    FN(plus_one) "add $1,%rax; add $0,%rax; add $0,%rax; ret\n" END(plus_one)
    FN(rounds_up) "test $1,%dil; je 1f; inc %rdi\n1: mov %rdi,%rax; ret\n" END(rounds_up)
    FN(keeps_registers) ".irp r,rcx,rdx,rsi,r8,r9,r10,r11\nmov %rdi,%\\r\n.endr\nlea 1f(%rip),%rax; push %rax; jmp rounds_up\n"
    "1: .irp r,rcx,rdx,rsi,r8,r9,r10,r11\nadd %\\r,%rax\n.endr\nret\n" END(keeps_registers)
    FN(comes_back) "push %rbx; lea 1f(%rip),%rax; push %rax; jmp twice\n1: add $1000,%rax; pop %rbx; ret\n" END(comes_back)
    FN(comes_back_in_frame) ".cfi_startproc; push %rbx; .cfi_adjust_cfa_offset 8; lea 1f(%rip),%rax; push %rax\n"
    ".cfi_adjust_cfa_offset 8; lea twice(%rip),%rax; jmp *%rax; .cfi_adjust_cfa_offset -8\n"
    "1: mov %rax,%rdi; call note; pop %rbx; .cfi_adjust_cfa_offset -8; ret; .cfi_endproc\n" END(comes_back_in_frame)
    FN(stores_address) "sub $16,%rsp; lea 1f(%rip),%rax; mov %rax,(%rsp); jmp twice\n1: add $8,%rsp; ret\n" END(stores_address)
    FN(returns_to_label) "mov %rdi,%r11; lea 1f(%rip),%rax; push %rax; ret\n1: lea 1000(%r11),%rax; ret\n" END(returns_to_label)
    FN(returns_to_routine) "push %rdi; call note; pop %rdi; lea twice(%rip),%rax; push %rax; ret\n" END(returns_to_routine)
    FN(returns_by_table) ".cfi_startproc; and $1,%edi; lea 9f(%rip),%rax; push (%rax,%rdi,8); ret\n"
    "1: mov $10,%eax; ret\n2: mov $20,%eax; ret; .cfi_endproc\n" END(returns_by_table)
    ".pushsection .data.rel.ro,\"aw\"\n.p2align 3\n9: .quad 1b, 2b\n.popsection\n"
    FN(goes_on_elsewhere) "push %rdi; call twice; pop %rdi; lea plus_one(%rip),%rax; push %rax; jmp note\n" END(goes_on_elsewhere)
    FN(returns_to_computed) "and $1,%edi; lea 9f(%rip),%rdx; movslq (%rdx,%rdi,4),%rax; add %rdx,%rax; push %rax; ret\n"
    "1: mov $10,%eax; ret\n2: mov $20,%eax; ret\n" END(returns_to_computed) RODATA("9: .long 1b-9b, 2b-9b"));
int main(void) {
    long sum = 0;
    for (long i = 0; i < 5; i++) {
        sum = sum * 3 + comes_back(i) + comes_back_in_frame(i) + stores_address(i) + returns_to_label(i);
        sum += returns_to_routine(i) + returns_by_table(i) + goes_on_elsewhere(i) + returns_to_computed(i) + keeps_registers(i);
    }
    printf("%ld\n", sum);
}
