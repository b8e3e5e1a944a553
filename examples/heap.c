// The tables of heap.rs: the blocks that are live, and a row for each call site.

#ifdef __aarch64__
// Otherwise GCC would keep values in vector registers, and call libgcc for atomic operations.
#pragma GCC target "general-regs-only,no-outline-atomics"
#endif

#include <stddef.h>

void *malloc(size_t size);
void free(void *block);
size_t strlen(const char *text);
void eelrs_yield(void);

enum { SITES = 4096, BUCKETS = 1 << 16 };

extern struct site { size_t caller, allocations, bytes, live_blocks, live_bytes; } sites[SITES];

static struct block { struct block *next; void *address; size_t size; struct site *site; } *blocks[BUCKETS];
static int is_busy;

static void lock(void) {
    while (__atomic_exchange_n(&is_busy, 1, __ATOMIC_ACQUIRE)) eelrs_yield();
}

static void unlock(void) { __atomic_store_n(&is_busy, 0, __ATOMIC_RELEASE); }

static struct block **bucket_of(void *address) { return &blocks[(size_t)address / 16 % BUCKETS]; }

// If there are too many sites, the last ones share rows.
static struct site *site_of(size_t caller) {
    size_t index = caller % SITES;
    for (int tries = 0; tries < SITES && sites[index].caller && sites[index].caller != caller; tries++)
        index = (index + 1) % SITES;
    if (!sites[index].caller) sites[index].caller = caller;
    return &sites[index];
}

void allocated(void *address, size_t size, size_t caller) {
    struct block *block = address ? malloc(sizeof *block) : NULL;
    if (!block) return;
    lock();
    struct site *site = site_of(caller);
    site->allocations++, site->bytes += size, site->live_blocks++, site->live_bytes += size;
    *block = (struct block){*bucket_of(address), address, size, site};
    *bucket_of(address) = block;
    unlock();
}

// Forgets the oldest block at `address`. After a `realloc`, another thread may already have got a newer one there.
static void forget(void *address, int was_never_allocated) {
    lock();
    struct block **oldest = NULL, *block = NULL;
    for (struct block **link = bucket_of(address); *link; link = &(*link)->next)
        if ((*link)->address == address) oldest = link;
    if (oldest) block = *oldest, *oldest = block->next;
    // A forked child starts with no rows.
    if (block && block->site->live_blocks && block->site->live_bytes >= block->size) {
        block->site->live_blocks--, block->site->live_bytes -= block->size;
        if (was_never_allocated) block->site->allocations--, block->site->bytes -= block->size;
    }
    unlock();
    free(block);
}

void freed(void *address) { forget(address, 0); }

// A program with fixed addresses hands its `malloc` to the C library too, so `strdup` may have been seen to call it.
void duplicated(char *text, size_t caller) {
    forget(text, 1);
    allocated(text, text ? strlen(text) + 1 : 0, caller);
}

void reallocated(void *old, void *address, size_t size, size_t caller) {
    if (address || !size) freed(old);
    allocated(address, size, caller);
}
