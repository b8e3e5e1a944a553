// Asks the loader for functions that it also imports.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

typedef long parser(const char *, char **, int);

int main(void) {
    parser *by_default = (parser *)dlsym(RTLD_DEFAULT, "strtol");
    parser *by_handle = (parser *)dlsym(dlopen("libc.so.6", RTLD_LAZY), "strtol");
    parser *longer = (parser *)dlsym(RTLD_DEFAULT, "strtoul");
    printf("%ld %ld ", by_default("1", NULL, 10), by_handle("2", NULL, 10));
    printf("%ld %ld ", longer("3", NULL, 10), strtol("4", NULL, 10));

    void *namesakes = dlopen("./namesake", RTLD_LAZY);
    printf("%ld ", ((parser *)dlsym(namesakes, "strtol"))("5", NULL, 10));
    printf("%d ", dlsym(RTLD_DEFAULT, "free") == (void *)free);
    printf("%d ", dlerror() == NULL);
    printf("%d\n", dlsym(RTLD_DEFAULT, "strto") == NULL && dlerror() != NULL);
}
