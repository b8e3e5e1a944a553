#include "collatz.h"

unsigned collatz_step(unsigned number) {
    return number % 2 ? 3 * number + 1 : number / 2;
}
