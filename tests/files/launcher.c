// Prints the payload of its own file, which it finds in the way that its first argument names.
#include <elf.h>
#include <fcntl.h>
#include <link.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

__attribute__((noipa)) void show(const char *bytes, uint64_t size) {
    uint32_t sum = 0;
    for (uint64_t i = 0; i < size; i++) sum = 31 * sum + bytes[i];
    printf("%llu bytes, %.7s, sum %u\n", (unsigned long long)size, bytes, sum);
}

static uint64_t big_endian(const char *at) {
    uint64_t value = 0;
    for (int i = 0; i < 8; i++) value = value << 8 | (unsigned char)at[i];
    return value;
}

int main(int argc, char **argv) {
    int file = open(argv[0], O_RDONLY);
    uint64_t file_size = lseek(file, 0, SEEK_END);
    const char *start = mmap(0, file_size, PROT_READ, MAP_PRIVATE, file, 0), *end = start + file_size, *way = argv[1];
    uint64_t last = big_endian(end - 8), before_last = big_endian(end - 16);
    if (!strcmp(way, "length")) {
        show(end - 8 - last, last);
    } else if (!strcmp(way, "offset")) {
        show(start + last, file_size - 8 - last);
    } else if (!strcmp(way, "offset-and-length")) {
        show(start + before_last, last);
    } else if (!strcmp(way, "two-offsets")) {
        printf("then %llu bytes after ", (unsigned long long)(file_size - 16 - last));
        show(start + before_last, last - before_last);
    } else if (!strcmp(way, "mapped")) {
        show(mmap(0, last, PROT_READ, MAP_PRIVATE, file, file_size - 8 - last), last);
    } else if (!strcmp(way, "size-of-file")) {
        show(end - 16 - before_last, last == file_size ? before_last : 0);
    } else if (!strcmp(way, "fixed")) {
        show(start + atol(argv[2]), atol(argv[3]));
    } else if (!strcmp(way, "after-headers")) {
        const ElfW(Ehdr) *header = (const void *)start;
        uint64_t offset = header->e_shoff + header->e_shnum * header->e_shentsize;
        show(start + offset, file_size - offset);
    } else if (!strcmp(way, "search")) {
        const char *at = end - 16;
        while (at > end - 4096 && !(at[0] == '@' && at[1] == at[0] + 1 && !memcmp(at + 2, "MARK!!", 6))) at--;
        show(at - big_endian(at + 8), big_endian(at + 8));
    }
}
