// With -DLIBRARY, a library that calls its own exported `inner`. With -DRIVAL, one that has an `inner` too, which forks,
// and leaves a callback of the first sideways. Otherwise a program that uses them.
#include <setjmp.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#define APART __attribute__((noipa))

static volatile int sink;
int inner(int number);
void outer(void), escape(jmp_buf place);

#if defined LIBRARY
APART static void after(void) { sink++; }
APART int inner(int number) { sink++; return number; }
APART void escape(jmp_buf place) { after(); longjmp(place, 1); }
APART void outer(void) {
    for (int i = 0; i < 100; i++) {
        int result = inner(i);
        after();
        if (result < 0) _exit(0);
    }
}
#elif defined RIVAL
int inner(int number) {
    jmp_buf place;
    if (setjmp(place) == 0) escape(place);
    if (number == 50 && fork() == 0) return -1;
    wait(0);
    return number;
}
#else
int main(void) { outer(); }
#endif
