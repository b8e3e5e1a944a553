/* Common to all drivers. Output is the same on 32/64-bit and either byte order. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(c) do { if (!(c)) { fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #c); exit(1); } } while (0)

/* argv[1] is the scale: 100 (the default) is about one second, 1 a smoke run. */
static inline int scale_arg(int argc, char **argv) {
    int s = argc > 1 ? atoi(argv[1]) : 100;
    if (s < 1 || s > 2000) { fprintf(stderr, "usage: %s [scale 1..2000]\n", argv[0]); exit(2); }
    return s;
}

static uint32_t rnd_state = 2463534242u;
static inline uint32_t rnd(void) {
    uint32_t x = rnd_state;
    x ^= x << 13; x ^= x >> 17; x ^= x << 5;
    return rnd_state = x;
}

static inline uint32_t fnv(uint32_t h, const void *p, size_t n) {
    const unsigned char *b = (const unsigned char *)p;
    while (n--) h = (h ^ *b++) * 16777619u;
    return h;
}

/* n bytes of text-like data: skewed words, numbers and repeated phrases. */
static inline unsigned char *gen_text(size_t n) {
    static char words[4096][12];
    unsigned char *b = (unsigned char *)malloc(n + 128);
    size_t i = 0;
    CHECK(b);
    for (int w = 0; w < 4096; w++) {
        int len = 2 + rnd() % 9;
        for (int k = 0; k < len; k++) { uint32_t m = 1 + rnd() % 26; words[w][k] = "etaoinshrdlcumwfgypbvkjxqz"[rnd() % m]; }
        words[w][len] = 0;
    }
    while (i < n) {
        uint32_t r = rnd() % 100;
        if (r < 4 && i > 4096) {
            size_t from = i - 100 - rnd() % 3900, len = 8 + rnd() % 56;
            memcpy(b + i, b + from, len); i += len;
        } else if (r < 10) {
            for (int k = 1 + rnd() % 6; k--;) b[i++] = '0' + rnd() % 10;
        } else {
            uint32_t m = 2u << rnd() % 12;
            for (const char *w = words[rnd() % m]; *w;) b[i++] = *w++;
        }
        b[i++] = rnd() % 12 ? ' ' : '\n';
    }
    return b;
}
