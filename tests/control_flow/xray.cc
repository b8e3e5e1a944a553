// XRay's run-time patches the sleds at the entries and exits of routines.
#include <cstdio>
#include <xray/xray_interface.h>
static int events;
extern "C" [[clang::xray_always_instrument, gnu::noinline]] int traced(int n) { return n * 3 + events; }
[[clang::xray_never_instrument]] static void note(int32_t, XRayEntryType) { events++; }
[[clang::xray_never_instrument]] int main(int argc, char **) {
    int sum = traced(argc);
    __xray_set_handler(note);
    __xray_patch();
    sum += traced(argc + 1);
    __xray_unpatch();
    sum += traced(argc + 2);
    std::printf("%d %d\n", sum, events);
}
