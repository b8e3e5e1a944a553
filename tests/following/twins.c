// Loads the two libraries that it is given, which have the same bytes, and calls `part` in them 1,030 times.
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
__attribute__((noipa)) static void call(void *library, int times) {
    int (*part)(void) = dlsym(library, "part");
    while (times--) part();
}
static void *churn(void *path) {
    for (int i = 0; i < 50; i++) {
        void *library = dlopen(path, RTLD_NOW);
        call(library, 10);
        dlclose(library);
    }
    return 0;
}
int main(int count, char **words) {
    void *libraries[] = {dlopen(words[1], RTLD_NOW), dlopen(words[2], RTLD_NOW)};
    // The second outlives the first, and is called from the same place.
    for (volatile int i = 0; i < 3; i++) {
        if (i == 2) dlclose(libraries[0]);
        call(libraries[i > 0], 10);
    }
    dlclose(libraries[1]);
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) pthread_create(&threads[i], 0, churn, words[1 + i]);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], 0);
}
