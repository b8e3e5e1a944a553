// Nothing but the tracer reads the last argument.
#include <sys/sdt.h>

volatile int sink;

__attribute__((noipa)) void work(int count) {
    for (int index = 0; index < count; index++) {
        if (index & 1) sink = index;
        DTRACE_PROBE2(demo, step, index, index * 7 + count);
    }
}

int main(void) {
    work(2);
    work(3);
}
