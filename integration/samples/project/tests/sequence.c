#include "../collatz.h"

int main(void) {
    unsigned steps = 0;
    for (unsigned number = 27; number != 1; steps++) number = collatz_step(number);
    return steps != 111;
}
