// The program of the sample projects: the steps of the longest Collatz sequence that starts below 1000.
#include <stdio.h>

__attribute__((noinline)) static unsigned step(unsigned number) {
    return number % 2 ? 3 * number + 1 : number / 2;
}

int main(void) {
    unsigned longest = 0;
    for (unsigned start = 1; start < 1000; start++) {
        unsigned steps = 0;
        for (unsigned number = start; number != 1; steps++) number = step(number);
        if (steps > longest) longest = steps;
    }
    printf("%u\n", longest);
}
