// Runs on a V8 processor, without the C library, whose Debian build needs V8+. It exits with a checksum.
unsigned keeps_codes(unsigned a, unsigned b, unsigned how);
// Sets the codes in one of three ways, and tests each of them blocks later, with %y live too.
asm(".text\n.align 4\n.globl keeps_codes\n.type keeps_codes,#function\nkeeps_codes:\n"
    "umul %o0,%o1,%g0\n cmp %o2,1\n be,a 1f\n tsubcc %o0,%o1,%g0\n bcs,a 1f\n taddcc %o0,%o1,%g0\n addcc %o0,%o1,%g0\n"
    "1: mov 0,%o0\n mov 2,%o1\n"
    "2: bneg 3f\n sll %o0,4,%o0\n or %o0,8,%o0\n3: be 4f\n nop\n or %o0,4,%o0\n"
    "4: bvs 5f\n nop\n or %o0,2,%o0\n5: bcs 6f\n nop\n or %o0,1,%o0\n"
    "6: mov %o7,%g1\n call 7f\n sub %o1,1,%o1\n7: mov %g1,%o7\n"
    "bneg 8f\n nop\n8: rd %y,%o1\n retl\n add %o0,%o1,%o0\n.size keeps_codes,.-keeps_codes\n");

// A loop whose every round ends a path while the codes are live.
unsigned carries(unsigned rounds, unsigned seed);
asm(".text\n.align 4\n.globl carries\n.type carries,#function\ncarries:\n"
    "mov 0,%o2\n subcc %o1,%o0,%g0\n"
    "1: addx %o2,%o2,%o2\n bneg,a 2f\n xor %o2,0x55,%o2\n2: bvs,a 3f\n add %o2,7,%o2\n3: be 4f\n nop\n"
    "subcc %o0,1,%o0\n be 4f\n sll %o1,1,%o3\n xor %o3,%o0,%o3\n taddcc %o1,%o3,%o1\n ba,a 1b\n"
    "4: retl\n mov %o2,%o0\n.size carries,.-carries\n");

// The note that the C library's start-up code has. New program headers take its place.
asm(".section .note.ABI-tag,\"a\",@note\n.align 4\n.word 4,16,1\n.asciz \"GNU\"\n.word 0,3,2,0\n.text\n");

static const unsigned values[] = {0, 1, 4, 0x7ffffffc, 0x80000000, 0xfffffffc, 0xffffffff};
struct pair { unsigned low, high; };

__attribute__((noipa)) struct pair mix(unsigned sum, unsigned more) {
    switch (more % 7) {
    case 0: sum ^= 0x1234; break;
    case 1: sum += sum >> 3; break;
    case 2: sum *= 5; break;
    case 3: sum -= 77; break;
    case 5: sum = ~sum; break;
    }
    return (struct pair){sum * 31 + more, sum >> 16};
}

__attribute__((noipa)) int main(void) {
    unsigned sum = 0;
    for (int i = 0; i < 7 * 7 * 3; i++) {
        struct pair next = mix(sum, keeps_codes(values[i % 7], values[i / 7 % 7], i / 49));
        sum = next.low ^ next.high;
        if (i & 1) sum += carries(9, sum);
    }
    return sum % 251;
}

asm(".text\n.align 4\n.globl _start\n.type _start,#function\n_start:\n"
    "sub %sp,32,%sp\n call main\n nop\n mov 188,%g1\n ta 0x10\n.size _start,.-_start\n"); // exit_group
