#include "../collatz.h"

int main(void) {
    return !(collatz_step(6) == 3 && collatz_step(3) == 10);
}
