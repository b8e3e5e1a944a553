// The number after this one in a Collatz sequence.
unsigned collatz_step(unsigned number);
