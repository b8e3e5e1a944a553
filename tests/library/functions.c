// Freestanding functions, with data of every kind.
long eelrs_write(int descriptor, const void *bytes, unsigned long size);

extern unsigned long tally[];

static const char *const words[] = {"start\n", "leave\n"};
static long factor = 7, calls;
static long (*volatile operation)(long);

static long scale(long x) { return x * factor++; }

void say(long which) { eelrs_write(2, words[which], 6); }

long scaled(long x) {
    operation = scale;
    tally[0] = ++calls;
    return operation(x);
}
