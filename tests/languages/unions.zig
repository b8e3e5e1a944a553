// Error unions with deferred code, wide and vector results through pointers, labelled switches, allocators
// and threads.
// expect: ^(unions\.)?tallied$=371
// status: 3
// build: zig build-exe $SOURCE -femit-bin=program -fno-strip -O Debug {|-lc|-fllvm}
// build: zig build-exe $SOURCE -femit-bin=program -fno-strip -O {ReleaseSafe|ReleaseFast -lc|ReleaseSmall}
const std = @import("std");
const print = std.debug.print;

var tally = std.atomic.Value(u64).init(0);

noinline fn tallied(number: u64) u64 {
    _ = tally.fetchAdd(1, .monotonic);
    return if (number % 3 == 0) number / 3 else number * 7;
}

const Trouble = error{ Odd, Deep };
const Triple = struct { a: u64, b: u64, c: u64 };
const Lanes = @Vector(4, f32);
const Value = union(enum) { nothing, whole: u128, real: f64 };

fn descend(depth: u64, seed: u64, total: *u64) Trouble!u128 {
    defer total.* += 1;
    errdefer total.* += tallied(depth);
    if (depth == 0) return if (seed % 2 == 1) error.Odd else @as(u128, seed) << 80;
    const inner = try table.descend(depth - 1, seed, total);
    return if (depth > 3) error.Deep else inner + depth;
}

fn triple(a: u64, b: u64, c: u64, d: u64, e: u64, f: u64, g: u64) Triple {
    return if (a % 2 == 0) .{ .a = a + d, .b = b * e, .c = c ^ f } else .{ .a = g, .b = tallied(a), .c = f };
}

fn scaled(lanes: Lanes, seed: u64) Lanes {
    return if (seed % 2 == 0) lanes * lanes else lanes + @as(Lanes, @splat(@floatFromInt(tallied(seed))));
}

fn classify(seed: u64) ?Value {
    return switch (seed % 4) {
        0 => null,
        1 => .nothing,
        2 => .{ .whole = @as(u128, tallied(seed)) << 70 },
        else => .{ .real = @sqrt(@as(f64, @floatFromInt(seed))) },
    };
}

const Table = struct {
    descend: *const fn (u64, u64, *u64) Trouble!u128 = &descend,
    triple: *const fn (u64, u64, u64, u64, u64, u64, u64) Triple = &triple,
    scaled: *const fn (Lanes, u64) Lanes = &scaled,
    classify: *const fn (u64) ?Value = &classify,
};
var table_storage: Table = .{};
const table: *volatile Table = &table_storage;

const Operation = enum { add, double, count, again, square, halt };

noinline fn interpret(code: []const Operation) u64 {
    var next: usize = 1;
    var value: u64 = 1;
    step: switch (code[0]) {
        inline .add, .double, .count, .square => |operation| {
            value = switch (operation) {
                .add => value + 3,
                .double => value * 2,
                .count => tallied(value),
                else => value * value % 1009,
            };
            next += 1;
            continue :step code[next - 1];
        },
        .again => {
            next = if (value < 100_000) 2 else next + 1;
            continue :step code[next - 1];
        },
        .halt => return value,
    }
}

fn work(first: u64, total: *u64) void {
    for (first..first + 20) |seed| {
        const result = descend(seed % 6, seed / 2, total) catch |trouble| @errorName(trouble).len;
        total.* += @intCast(result % 1_000_003);
    }
}

fn descending(_: void, left: u64, right: u64) bool {
    return left > right;
}

pub fn main() !u8 {
    for (0..8) |seed| {
        print("{any} {any} ", .{ table.triple(seed, 2, 3, 4, 5, 6, 7), table.scaled(.{ 1, 2, 3, 4.5 }, seed) });
        print("{any}\n", .{table.classify(seed)});
    }
    print("{}\n", .{interpret(&.{ .square, .add, .double, .count, .add, .again, .square, .halt })});

    var arena = std.heap.ArenaAllocator.init(std.heap.page_allocator);
    defer arena.deinit();
    var seen = std.AutoHashMap(u64, u64).init(arena.allocator());
    const numbers = try arena.allocator().alloc(u64, 200);
    for (numbers, 0..) |*number, index| {
        number.* = tallied(index) % 101;
        try seen.put(number.*, index);
    }
    std.mem.sort(u64, numbers, {}, descending);
    print("{} {any}\n", .{ seen.count(), numbers[0..8] });

    var totals: [4]u64 = @splat(0);
    var threads: [4]std.Thread = undefined;
    for (&threads, &totals, 0..) |*thread, *total, index| {
        thread.* = try std.Thread.spawn(.{}, work, .{ index * 20, total });
    }
    for (threads) |thread| thread.join();
    print("{any}\ntallied {}\n", .{ totals, tally.load(.monotonic) });
    return 3;
}
