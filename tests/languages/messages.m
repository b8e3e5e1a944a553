// Messages with wide results, categories, methods that are added or swapped at run time, exceptions and threads.
// needs: gcc=gobjc
// runtime: libobjc
// expect: ^tallied$=233
// status: 3
// quick: gcc -std=gnu11 -fobjc-exceptions $SOURCE -o program -lobjc -O2
// build: gcc -std=gnu11 -fobjc-exceptions $SOURCE -o program -lobjc {-O0|-Os -fno-pie -no-pie}
#include <objc/runtime.h>
#include <pthread.h>
#include <stdio.h>

static long tally;

__attribute__((noinline, weak)) long tallied(long number) {
    __sync_fetch_and_add(&tally, 1);
    return number % 3 ? number * 7 : number / 3;
}

typedef struct { long whole; double part; } Mixed;
typedef struct { double x, y, width, height; } Frame;

__attribute__((objc_root_class))
@interface Shape {
    Class isa;
    long side;
}
+ (id)withSide:(long)length;
- (Mixed)measure:(long)seed;
- (Frame)frameAt:(double)x and:(double)y;
- (long)descend:(int)depth seed:(long)seed total:(long *)total;
@end

@interface Tile : Shape
@end

@interface Shape (Late)
- (long)doubled;
- (long)halved;
@end

@interface Shape (Resolved)
- (long double)precise;
@end

static long double precise(id self, SEL selector) { return tallied([self doubled]) / 7.0L; }

@implementation Shape
+ (void)initialize { printf("initializing %s\n", class_getName(self)); }

+ (BOOL)resolveInstanceMethod:(SEL)selector { return class_addMethod(self, selector, (IMP)precise, "D@:"); }

+ (id)withSide:(long)length {
    Shape *shape = class_createInstance(self, 0);
    shape->side = length;
    return shape;
}

- (Mixed)measure:(long)seed { return (Mixed){tallied(seed + side), seed / 4.0}; }

- (Frame)frameAt:(double)x and:(double)y { return (Frame){x, y, side & 1 ? side : -side, x * y}; }

- (long)descend:(int)depth seed:(long)seed total:(long *)total {
    @try {
        if (depth > 0) return [self descend:depth - 1 seed:seed total:total] + 1;
        if (seed % 3) @throw seed % 3 == 1 ? [Tile withSide:seed] : [Shape withSide:seed];
        return side;
    } @finally {
        *total += tallied(depth);
    }
}
@end

@implementation Tile
- (Mixed)measure:(long)seed {
    Mixed inner = [super measure:seed * 2];
    return (Mixed){inner.whole + 1, inner.part * 3};
}
@end

@implementation Shape (Late)
- (long)doubled { return side * 2; }
- (long)halved { return side / 2; }
@end

static Shape *shared;

static void *work(void *first) {
    long total = 0;
    for (long seed = (long)first; seed < (long)first + 20; seed++) {
        @try {
            @synchronized(shared) {
                long found = [shared descend:seed % 4 seed:seed total:&total];
                total += found;
            }
        } @catch (Tile *tile) {
            total += [tile measure:1].whole;
        } @catch (id other) {
            total += [other doubled];
        }
    }
    return (void *)total;
}

int main(void) {
    for (long seed = 1; seed < 6; seed++) {
        Shape *shape = seed % 2 ? [Shape withSide:seed] : [Tile withSide:seed];
        Mixed mixed = [shape measure:seed];
        Frame frame = [shape frameAt:1.5 and:seed];
        printf("%ld %g %g %g %ld\n", mixed.whole, mixed.part, frame.width, frame.height, [shape doubled]);
    }
    shared = [Shape withSide:10];
    printf("%.15Lf\n", [shared precise]);
    Class shapes = object_getClass(shared);
    method_exchangeImplementations(class_getInstanceMethod(shapes, @selector(doubled)),
                                   class_getInstanceMethod(shapes, @selector(halved)));
    pthread_t threads[4];
    for (long index = 0; index < 4; index++) pthread_create(&threads[index], 0, work, (void *)(index * 20));
    for (int index = 0; index < 4; index++) {
        void *total;
        pthread_join(threads[index], &total);
        printf("%ld\n", (long)total);
    }
    printf("tallied %ld\n", tally);
    return 3;
}
