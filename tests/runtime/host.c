// Loads libvisit.so after it has done what its argument says, and calls `visit` once, or 1,001 times if it forks.
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define IS(name) (strcmp(argv[1], name) == 0)

extern char **environ;

// As `setproctitle` does: moves the environment, and writes over the strings that the kernel has put there.
static void set_title(void) {
    for (char **variable = environ; *variable; variable++) {
        char *original = *variable;
        *variable = strdup(original);
        memset(original, ' ', strlen(original));
    }
}

static void callback(int depth) {}

int main(int argc, char **argv) {
    if (IS("title")) set_title();
    if (IS("setenv")) setenv("EELRS_PROFILE", argv[2], 1);
    void (*visit)(void (*)(int), int) = dlsym(dlopen("libvisit.so", RTLD_NOW), "visit");
    visit(callback, 0);
    if (!IS("daemon")) return 0;
    int ends[2];
    char byte;
    if (pipe(ends) || fork()) return 0;
    close(ends[1]);
    // Until the parent has gone.
    if (read(ends[0], &byte, 1)) return 1;
    for (int i = 0; i < 1000; i++) visit(callback, 0);
}
