// Calls the exported routines of a random object in turn, each on the last one's result.
#include <stdio.h>
extern long fuel;
extern unsigned long (*exports[])(unsigned long);
int main(void) {
    unsigned long value = 1;
    for (int round = 0; round < 24; round++) {
        for (int i = 0; exports[i]; i++) {
            fuel = 40;
            value = exports[i](value + round);
        }
        printf("%lx\n", value);
    }
}
