// For afl-fuzz: each right byte opens a new edge, and four make it crash. With -DLIBRARY or -DPROGRAM it is only that half.
#include <stdlib.h>
#include <unistd.h>

#ifndef PROGRAM
volatile int depth;

void parse(const char *text) {
    if (text[0] != 'e') return;
    depth = 1;
    if (text[1] != 'e') return;
    depth = 2;
    if (text[2] != 'l') return;
    depth = 3;
    if (text[3] == '!') abort();
}
#endif

#ifndef LIBRARY
void parse(const char *text);

int main(void) {
    char text[8] = "";
    if (read(0, text, 4) > 0) parse(text);
    return 0;
}
#endif
