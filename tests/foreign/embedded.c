// As V8 does, this runs a copy of its built-in code, which has no unwind tables.
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
const char *volatile help[] = {"first", "Path for the generated embedded data file. (mksnapshot only)"};
extern const char blob[], blob_end[];
asm(".text; .type blob,@function; blob: mov %edi,%eax; imul %eax,%eax; add $1000,%eax; xor $5,%eax; ret\n"
    ".size blob,.-blob; .fill 8,1,0xcc; blob_end: ret");
int main(void) {
    void *copy = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(memcpy(copy, blob, blob_end - blob), 4096, PROT_READ | PROT_EXEC);
    printf("%d\n", ((int (*)(int))copy)(7));
}
