// Starts programs in each way, and loads a library for a moment.
#include <dlfcn.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
int main(int count, char **words) {
    char *arguments[] = {"x", 0};
    pid_t child;
    dlclose(dlopen("./libbrief.so", RTLD_NOW));
    system("exit");
    posix_spawn(&child, "/bin/true", 0, 0, arguments, arguments + 1);
    if (!fork()) {
        execv("/nowhere/missing", arguments);
        _exit(execvp("false", arguments));
    }
    while (wait(0) > 0) {}
    if (count > 1 && dlopen("./libpart.so", RTLD_NOW)) raise(SIGKILL);
}
