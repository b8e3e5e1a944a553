// Linked into each file that is rewritten for afl-fuzz. It puts the fuzzer's shared memory in the place of the file's
// counters, and runs the fork server.
//
// A process may have several such files. Each takes the part of the map behind those that have started before it, and
// the last to start is the server. They learn of each other from /proc/self/maps.

#include <asm/signal.h>
#include <asm/unistd.h>
#include <linux/fcntl.h>
#include <linux/mman.h>
#include <linux/prctl.h>
#include <linux/sched.h>
#include <stddef.h>
#include <stdint.h>

long eelrs_system_call(long number, const long arguments[6]);
void *realloc(void *block, size_t size);
void free(void *block);
size_t strlen(const char *text);
int memcmp(const void *a, const void *b, size_t size);

#define CALL(name, ...) eelrs_system_call(__NR_##name, (const long[6]){__VA_ARGS__})
#define HAS_FAILED(result) ((unsigned long)(result) > -4096ul)

// The descriptors on which the fuzzer asks for a run and is answered, and the greeting that has the size of the map.
enum { REQUESTS = 198, ANSWERS = 199 };
#define GREETING(size) (0xc0000001u | (uint32_t)((size) - 1) << 1)

// afl-fuzz takes a file that has this string, with its terminator, for an instrumented one.
static const char VARIABLE[] = "__AFL_SHM_ID";

// The constant by which the others know this file. No other bytes may look like it, so its magic is never spelled here.
struct mark {
    uint64_t magic;
    // The bytes of the counters, in whole pages.
    uint64_t size;
};

struct survey {
    // The bytes of the counters of all files, and of those that have started.
    size_t all, started;
    // The size of the fuzzer's memory.
    size_t shared;
};

// The whole of a file, with a terminator.
static char *contents_of(const char *path, size_t *length) {
    long file = CALL(openat, AT_FDCWD, (long)path, O_RDONLY), got = 1;
    char *text = NULL;
    for (*length = 0; file >= 0 && got > 0; *length += got > 0 ? got : 0) {
        text = realloc(text, *length + 4097);
        got = text ? CALL(read, file, (long)(text + *length), 4096) : 0;
    }
    CALL(close, file);
    if (text) text[*length] = 0;
    return text;
}

// Reads a number, and steps over the character after it.
static unsigned long number(const char **text, unsigned radix) {
    for (unsigned long value = 0;; ) {
        char c = *(*text)++;
        unsigned digit = c >= 'a' ? c - 'a' + 10u : c >= '0' && c <= '9' ? c - (unsigned)'0' : radix;
        if (digit >= radix) return value;
        value = value * radix + digit;
    }
}

// The id of the fuzzer's shared memory, or -1.
static long shared_id(void) {
    size_t length, name = sizeof VARIABLE - 1;
    char *variables = contents_of("/proc/self/environ", &length);
    long id = -1;
    for (size_t at = 0; variables && at + name < length; at += strlen(variables + at) + 1) {
        const char *value = variables + at + name + 1;
        if (!memcmp(variables + at, VARIABLE, name) && value[-1] == '=') id = number(&value, 10);
    }
    free(variables);
    return id;
}

// The fuzzer's memory `id` is at `shared`.
static struct survey survey_of(const struct mark *own, long id, long shared) {
    struct survey survey = {0};
    size_t length;
    char *maps = contents_of("/proc/self/maps", &length);
    // 7f2c54a00000-7f2c54a02000 rw-s 00000000 00:01 32 /SYSV00000000 (deleted)
    for (const char *line = maps; line && *line; line++) {
        unsigned long start = number(&line, 16), end = number(&line, 16);
        const char *access = line;
        line += sizeof "rwxp";
        for (int field = 0; field < 3; field++) number(&line, 16);
        long inode = number(&line, 10);
        while (*line == ' ') line++;

        if (start == (unsigned long)shared) {
            survey.shared = end - start;
        } else if (inode == id && !memcmp(line, "/SYSV", 5)) {
            survey.started += end - start;
        } else if (inode && access[0] == 'r' && access[2] == 'x') {
            for (const struct mark *mark = (void *)start; mark < (struct mark *)end; mark++)
                if (mark->magic == own->magic) survey.all += mark->size;
        }
        while (*line != '\n') line++;
    }
    free(maps);
    return survey;
}

// Like `fork`, but without the C library, which may not have started. That keeps each thread's id where the kernel clears it.
static long fork_process(void) {
    int *id = NULL;
    CALL(prctl, PR_GET_TID_ADDRESS, (long)&id);
    long keeps_id = id && *id == CALL(gettid, 0) ? CLONE_CHILD_SETTID | CLONE_CHILD_CLEARTID : 0;
    // Machines differ in which of the last two is the place of the id.
    return CALL(clone, SIGCHLD | keeps_id, 0, 0, (long)id, (long)id);
}

// Returns in each child, or at once if no fuzzer is listening.
static void serve(size_t size) {
    uint32_t message = GREETING(size);
    if (CALL(write, ANSWERS, (long)&message, 4) != 4) return;
    while (CALL(read, REQUESTS, (long)&message, 4) == 4) {
        int child = fork_process(), status;
        if (child == 0) {
            CALL(close, REQUESTS);
            CALL(close, ANSWERS);
            return;
        }
        if (child < 0 || CALL(write, ANSWERS, (long)&child, 4) != 4) break;
        if (CALL(wait4, child, (long)&status) < 0 || CALL(write, ANSWERS, (long)&status, 4) != 4) break;
    }
    CALL(exit_group, 1);
}

// `used` bytes of the `counters` are in use.
void start_fuzzing(const struct mark *own, char *counters, size_t used) {
    long id = shared_id(), shared = id < 0 ? -1 : CALL(shmat, id);
    if (HAS_FAILED(shared)) return;
    struct survey survey = survey_of(own, id, shared);
    // Where the map is too small, the greeting makes the fuzzer enlarge it or say so.
    if (survey.started + used <= survey.shared) {
        CALL(mremap, shared + survey.started, own->size, own->size, MREMAP_MAYMOVE | MREMAP_FIXED, (long)counters);
    }
    CALL(munmap, shared, survey.shared);
    if (survey.started + own->size >= survey.all) serve(survey.started + used);
    else if (survey.started + used > survey.shared) serve(survey.all);
}
