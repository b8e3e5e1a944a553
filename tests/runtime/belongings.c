// Programs that need what is theirs to stay theirs. The first argument picks one. Status 77 means a lack of privileges.
#define _GNU_SOURCE
#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define APART __attribute__((noipa))
#define IS(name) (strcmp(argv[1], name) == 0)
#define BIT(i) if (bits >> (i) & 1) sink++;
#define BYTE(i) BIT(i) BIT(i + 1) BIT(i + 2) BIT(i + 3) BIT(i + 4) BIT(i + 5) BIT(i + 6) BIT(i + 7)
#define NOBODY 65534

static volatile long sink;
static volatile int is_done;
static sem_t is_up, may_end;

APART void work(void) { sink++; }
// Each argument takes a path of its own, so the profile has to grow.
APART void wide(unsigned bits) { BYTE(0) BYTE(8) }
APART void take_paths(unsigned count) { while (count--) wide(count); }
APART void *linger(void *unused) { work(); sem_post(&is_up); sem_wait(&may_end); return 0; }

static pthread_t start(void *(*routine)(void *)) {
    pthread_t thread;
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 64 << 10);
    if (pthread_create(&thread, &small, routine, 0)) abort();
    return thread;
}

static void have_threads(int count) {
    pthread_t threads[count];
    for (int i = 0; i < count; i++) threads[i] = start(linger), sem_wait(&is_up);
    for (int i = 0; i < count; i++) sem_post(&may_end);
    for (int i = 0; i < count; i++) pthread_join(threads[i], 0);
}

static void *grow_profile(void *unused) { have_threads(200); take_paths(65536); is_done = 1; return 0; }

// Frees descriptor 0 and fills it again, while another thread makes the runtime work on its file.
static int race_for_descriptor(void) {
    int data = open("data", O_RDWR | O_CREAT | O_TRUNC, 0644), taken = 0;
    if (write(data, "hello\n", 6) != 6) abort();
    pthread_t other = start(grow_profile);
    while (!is_done) {
        close(0);
        usleep(10);
        taken += fcntl(0, F_GETFD) != -1;
        dup2(data, 0);
        usleep(10);
    }
    pthread_join(other, 0);
    struct stat status;
    fstat(data, &status);
    return printf("%ld bytes, %d strangers", (long)status.st_size, taken) < 0;
}

// As daemons do, closes all and opens files of its own. Its child then has no directory for a profile.
static int reuse_standard_error(void) {
    close(2);
    if (open("data", O_RDWR | O_CREAT | O_TRUNC, 0644) != 2 || write(2, "first\n", 6) != 6) abort();
    if (rename(getenv("EELRS_PROFILE"), "moved") || close(creat(getenv("EELRS_PROFILE"), 0600))) abort();
    if (fork() == 0) take_paths(65536), _exit(0);
    wait(0);
    return write(2, "second\n", 7) != 7;
}

static int count_free_descriptors(void) {
    int count = 0;
    have_threads(100);
    while (open("/dev/null", O_RDONLY) >= 0) count++, work();
    return printf("%d", count) < 0;
}

static void clear_directory(int (*clear)(const char *)) {
    DIR *here = opendir(".");
    for (struct dirent *entry; (entry = readdir(here));) clear(entry->d_name);
    closedir(here);
}

static int empty(const char *name) { return truncate(name, 0); }

static void become_real_time(int priority) {
    if (pthread_setschedparam(pthread_self(), SCHED_FIFO, &(struct sched_param){priority})) exit(77);
}

static void *interrupt_often(void *unused) {
    become_real_time(2);
    for (unsigned bits = 1; !is_done; usleep(20))
        for (int i = 0; i < 20; i++) wide(bits = bits * 69069 + 1);
    return 0;
}

// On one processor, a thread that spins on a lock of the runtime's would keep its holder from ever running.
static void outrank_lock_holder(void) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    pthread_t other = start(interrupt_often);
    usleep(1000);
    become_real_time(1);
    take_paths(65536);
    is_done = 1;
    pthread_join(other, 0);
}

static void drop_privileges(void) {
    if (setgid(NOBODY) || setuid(NOBODY)) exit(77);
}

int main(int argc, char **argv) {
    sem_init(&is_up, 0, 0);
    sem_init(&may_end, 0, 0);
    if (IS("descriptor")) return race_for_descriptor();
    if (IS("standard-error")) return reuse_standard_error();
    if (IS("free-descriptors")) return count_free_descriptors();
    if (IS("truncate")) clear_directory(empty);
    if (IS("unlink")) clear_directory(unlink);
    if (IS("real-time")) outrank_lock_holder();
    if (IS("chroot") && (chroot(argv[2]) || chdir("/"))) return 77;
    if (IS("setuid") || IS("setuid-kill")) drop_privileges();
    if (IS("locked")) {
        if (mlockall(MCL_CURRENT | MCL_FUTURE)) return 1;
        have_threads(4);
        return printf("done") < 0;
    }
    if (IS("workers")) {
        for (int i = 0; i < 3; i++)
            if (fork() == 0) drop_privileges(), take_paths(65536), work(), kill(getpid(), SIGKILL);
        for (int status; wait(&status) > 0;)
            if (WIFEXITED(status)) return WEXITSTATUS(status);
    }
    take_paths(65536);
    work();
    if (IS("setuid-kill")) kill(getpid(), SIGKILL);
    printf("done");
}
