// Names its callers, and with -DCHECK asks whether one lies in its text.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

extern char etext[];

__attribute__((noinline)) void who(void) {
    Dl_info info = {0};
    char *caller = __builtin_return_address(0);
    dladdr(caller, &info);
    printf("%s %d", info.dli_sname ? info.dli_sname : "?", dlsym(RTLD_DEFAULT, "who") == (void *)who);
#ifdef CHECK
    printf(" %d", caller < etext);
#endif
    puts("");
}

__attribute__((noinline)) int first(void) { return who(), 1; }
__attribute__((noinline)) int second(void) { return who(), 2; }

int main(void) { return first() + second() - 3; }
