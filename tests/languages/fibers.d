// Fibers, garbage collection while threads run, exceptions, delegates, interfaces and wide results.
// needs: gdc=gdc ldc2=ldc
// runtime: libgphobos libdruntime libphobos
// expect: ^tallied$=75
// status: 3
// quick: gdc $SOURCE -o program -O2
// build: gdc $SOURCE -o program {-O0|-O3|-Os -static-libphobos}
// build: ldc2 $SOURCE -of=program {-O0|-O3 -release|-O2 -mcpu=native}
import core.atomic : atomicLoad, atomicOp;
import core.memory : GC;
import core.thread : Fiber, Thread;
import std.algorithm : map, sort, sum;
import std.array : array;
import std.conv : ConvException, to;
import std.range : iota;
import std.stdio : writeln;

shared long tally;

pragma(inline, false) extern (C) long tallied(long number) {
    atomicOp!"+="(tally, 1);
    return number % 3 ? number * 7 : number / 3;
}

struct Mixed {
    double real_part;
    long whole;
}

interface Named {
    string name();
}

interface Measured {
    Mixed measure(long seed);
    real precise(long seed);
}

class Node : Named, Measured {
    Node left, right;
    long value;

    this(int depth) {
        value = depth;
        if (depth > 0) {
            left = new Node(depth - 1);
            right = new Node(depth - 1);
        }
    }

    string name() { return "node " ~ value.to!string; }
    Mixed measure(long seed) { return Mixed(seed / 4.0, tallied(seed + value)); }
    real precise(long seed) { return seed / 7.0L; }

    int opApply(scope int delegate(Node) visit) {
        if (auto stop = visit(this)) return stop;
        if (left is null) return 0;
        if (auto stop = left.opApply(visit)) return stop;
        return right.opApply(visit);
    }
}

long delegate(long) compose(int depth) {
    if (depth == 0) return (long x) => x + 1;
    auto inner = compose(depth - 1);
    return (long x) => inner(x * 2) + tallied(depth);
}

long descend(int depth, long seed, ref long total) {
    scope (exit) total += 1;
    scope (failure) total += tallied(depth);
    if (depth > 0) return descend(depth - 1, seed, total) + 1;
    if (Fiber.getThis()) Fiber.yield();
    return (seed % 2 ? "odd" : "12").to!long;
}

// Only a register or a stack holds the tree while the collector runs, which finds it there or frees it too early.
long work(long first) {
    long total;
    foreach (seed; first .. first + 6) {
        auto tree = new Node(6);
        try total += descend(seed % 4, seed, total);
        catch (ConvException) GC.collect();
        auto litter = new Node(7);
        foreach (node; tree) total += node.value;
    }
    return total;
}

int main() {
    Measured measured = new Node(2);
    foreach (seed; 0 .. 4) {
        writeln((cast(Named) measured).name, ' ', measured.measure(seed), ' ', measured.precise(seed));
    }
    writeln(compose(5)(3), ' ', iota(12).map!(n => tallied(n)).array.sort!"a > b");

    auto totals = new long[6];
    void delegate() job(int index) { return { totals[index] = work(index * 7); }; }
    auto threads = iota(3).map!(index => new Thread(job(index)).start()).array;
    auto fibers = iota(3, 6).map!(index => new Fiber(job(index), 1 << 18)).array;
    while (fibers[0].state != Fiber.State.TERM) {
        foreach (fiber; fibers) fiber.call();
    }
    foreach (thread; threads) thread.join();
    writeln(totals, "\ntallied ", atomicLoad(tally));
    return 3;
}
