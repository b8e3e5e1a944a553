// Uses what the runtime has of the C library. With -DNATIVE it uses the real one.
#include <stddef.h>

void *malloc(size_t), *calloc(size_t, size_t), *realloc(void *, size_t), free(void *);
int snprintf(char *, size_t, const char *, ...), strcmp(const char *, const char *);
size_t strlen(const char *);
long eelrs_write(int, const void *, size_t);

void describe(void) {
    char *text = calloc(1, 40), *large = malloc(200000), cut[4];
    int length = snprintf(text, 40, "%d|%-4u|%04x|%lld|%#lx|%c%%", -12, 7u, 255, -(1ll << 40), 48879ul, 'z');
    text = realloc(text, 300);
    large[199999] = 1;
    free(large);
    int whole = snprintf(cut, sizeof cut, "%s", "overflow");
    length += snprintf(text + length, 200, "|%5s|%.2s|%*d|%zu|%d%d|%s %d|%hhX|%.3d\n", "ab", "xyz", 3, 4, strlen(text),
                       strcmp(cut, "ove") == 0, strcmp(cut, "over") < 0, cut, whole, 0x1ab, 5);
    eelrs_write(1, text, length);
    free(text);
}

#ifdef NATIVE
long write(int, const void *, size_t);
long eelrs_write(int descriptor, const void *bytes, size_t size) { return write(descriptor, bytes, size); }
int main(void) { return describe(), 0; }
#endif
