// As stops.c, with methods, templates, a lambda and an exception.
#include <cstdio>
#include <stdexcept>

volatile int sink;

namespace shapes {
struct Shape {
    int scale;
    explicit Shape(int scale) : scale(scale) {}
    virtual int area(int margin) const = 0;
};

struct Square : Shape {
    using Shape::Shape;
    __attribute__((noinline)) int area(int margin) const override {
        int side = scale + margin;
        sink = side; // stop
        if (side > 5) throw std::runtime_error("large");
        return side * side;
    }
};

template <typename Step> __attribute__((noinline)) int repeat(int times, Step step) {
    int total = 0;
    for (int round = 0; round < times; round++) {
        try {
            total += step(round);
        } catch (const std::exception &) {
            sink = total; // stop
        }
    }
    return total;
}
}

int main(int argc, char **) {
    static shapes::Square square(argc + 2);
    const shapes::Shape *volatile shape = &square;
    int total = shapes::repeat(argc + 3, [&](int round) {
        sink = round; // stop
        return shape->area(round);
    });
    std::printf("%d\n", total);
}
