// The simulator of cache.rs: 32 KiB in 8 ways of 64-byte lines, with the least recently used line replaced.
// Threads share it without a lock, so their figures are approximate.

enum { LINE = 64, WAYS = 8, SETS = 64 };

// In each set, the most recently used line comes first.
static unsigned long lines[SETS][WAYS];

static int misses(unsigned long line) {
    unsigned long *set = lines[line % SETS], moving = line;
    for (int way = 0; way < WAYS; way++) {
        unsigned long found = set[way];
        set[way] = moving;
        if (found == line) return 0;
        moving = found;
    }
    return 1;
}

// Returns how many of the lines of an access were missing.
unsigned long simulate(unsigned long address, unsigned long size) {
    unsigned long count = 0;
    for (unsigned long line = address / LINE; size > 0 && line <= (address + size - 1) / LINE; line++)
        count += misses(line);
    return count;
}
