// Pointers that start as imports which never return, and that the program then sets to routines which do.
#include <stdio.h>
#include <stdlib.h>
void (*on_error)(int) = exit;
struct { int count; void (*fail)(void); } settings = {0, abort};
static volatile int sum;
static void lenient(int status) { sum += status; }
static void patient(void) { settings.count++; }
__attribute__((noipa)) void give_up(void) { on_error(2); }
__attribute__((noipa)) void check(int n) {
    for (int i = 0; i < n; i++) {
        if (i % 3 == 1) on_error(1), printf("%d ", i);
        if (i % 4 == 1) settings.fail(), give_up(), sum++;
    }
}
int main(int argc, char **argv) {
    if (argc) on_error = lenient, settings.fail = patient;
    check(10);
    printf("%d %d\n", sum, settings.count);
}
