// Code without symbols, sizes or unwind tables. `second` jumps into the middle of `first`. Only later does `third`,
// which a pointer leads to, show that another routine starts between the two places. `shared` runs three times.
int first(void), second(void), third(void);
asm(".text\n"
    "first: mov $1,%eax\n add $1000,%eax\n"
    "middle: add $2000,%eax\n add $3000,%eax\n"
    "shared: add $4000,%eax\n add $5000,%eax\n ret\n"
    "second: mov $2,%eax\n add $6000,%eax\n jmp shared\n"
    "third: push %rbx\n mov $3,%eax\n call middle\n pop %rbx\n ret\n");
int (*volatile pointer)(void) = third;
int main(void) { return first() + second() + pointer() != 44006; }
