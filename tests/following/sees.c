// Prints all that a process can easily learn of itself, and that has to be as without eelrs.
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <unistd.h>
extern char **environ;
static char zeros[100000];
int data = 7;
__attribute__((noipa)) int work(int n) { return n * data + zeros[n] + zeros[sizeof zeros - 1]; }
int main(int count, char **words) {
    char text[4096] = "", name[16];
    readlink("/proc/self/exe", text, sizeof text - 1);
    prctl(PR_GET_NAME, name);
    printf("%s %s %s %d\n", text, name, (char *)getauxval(AT_EXECFN), prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0));
    for (int i = 0; i < count; i++) puts(words[i]);
    for (char **variable = environ; *variable; variable++) if (strncmp(*variable, "_=", 2)) puts(*variable);
    Dl_info found;
    if (dladdr(stdout, &found)) puts(found.dli_fname);
    DIR *descriptors = opendir("/proc/self/fd");
    for (struct dirent *entry; (entry = readdir(descriptors));) puts(entry->d_name);
    sigset_t mask;
    sigprocmask(SIG_BLOCK, 0, &mask);
    for (int i = 1; i < 32; i++) {
        struct sigaction action;
        sigaction(i, 0, &action);
        printf("%d%d ", sigismember(&mask, i), action.sa_handler == SIG_IGN);
    }
    char *heap = sbrk(40 << 20);
    if (heap == (char *)-1) return 1;
    memset(heap, 0xff, 40 << 20);
    int sum = 0;
    for (int i = 0; i < 11; i++) sum += work(i);
    printf("%d\n", sum);
    return 3;
}
