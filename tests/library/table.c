// Allocates through a table, as libraries that let their users choose an allocator do, and leaks from two places.
#include <stdlib.h>
#include <string.h>

struct allocator { void *(*allocate)(size_t); void (*release)(void *); };

static const struct allocator fixed = {malloc, free};
static struct allocator chosen;
static void *volatile last;

__attribute__((noipa)) static void churn(const struct allocator *with, int count) {
    for (int index = 0; index < count; index++) {
        last = with->allocate(10 + index);
        if (index % 4) with->release(last);
    }
}

int main(void) {
    chosen = (struct allocator){malloc, free};
    churn(&fixed, 9);
    churn(&chosen, 5);
    last = calloc(3, 7);
    last = realloc(last, 100);
    last = strdup("seven!");
    chosen.release(last);
    last = NULL;
    return chosen.release != fixed.release;
}
