// Zig's own back end, the default for Debug builds, keeps the error trace in r9 across calls, also through pointers.
// expect: ^error_trace.risky$=10
// quick: zig build-exe $SOURCE -femit-bin=program -O Debug
const std = @import("std");

fn risky(n: u64) error{Nope}!u64 {
    if (n % 3 == 0) return error.Nope;
    return twice(n);
}

fn twice(n: u64) u64 {
    return n * 2;
}

var hook: *const fn (u64) error{Nope}!u64 = &risky;

pub fn main() void {
    var sum: u64 = 0;
    for (0..10) |i| sum += hook(i) catch 100;
    std.debug.print("{}\n", .{sum});
}
