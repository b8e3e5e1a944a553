// arch: x86_64
// unsuited: clang
// flags: -fnon-call-exceptions
// callers: recovered=catches_own,main
// A signal handler throws, so that an instruction can, and with it a routine that calls nothing.
#include <csignal>
#include <cstdio>
static volatile int v;
extern "C" {
__attribute__((noipa)) int divide(int a, int b) { if (a & 1) v = v + 1; return a / b + v; }
__attribute__((noipa)) int between(int a, int b) { if (a & 2) v = v + 2; int result = divide(a, b); v = result; return result; }
__attribute__((noipa)) void recovered() { v = v + 1; }
__attribute__((noipa)) void catches_own(volatile int *p) { try { if (v & 1) v = 3; v = *p + 1; } catch (int) { recovered(); v = 2; } }
}
// QEMU starts handlers with the stack out of line.
__attribute__((force_align_arg_pointer)) static void on_fault(int) { throw 1; }
int main() {
    struct sigaction action = {};
    action.sa_handler = on_fault;
    action.sa_flags = SA_NODEFER;
    sigaction(SIGFPE, &action, nullptr);
    sigaction(SIGSEGV, &action, nullptr);
    for (int i = 0; i < 10; i++) {
        try { v = between(100 + i, i % 3); } catch (int) { recovered(); }
        catches_own(i % 4 ? &v : nullptr);
    }
    std::printf("%d\n", v);
}
