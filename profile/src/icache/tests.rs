use eelrs_runtime::format::Entry;

use super::*;
use crate::fixtures::{self, from};
use crate::map::{Arrival, Block, End, EndKind};

const PASSES: u64 = 1000;

/// The misses of a loop of `lines` lines of 64 bytes that calls a routine of one line, at `callee`, in each pass.
fn misses(lines: usize, callee: u64, cache: &str) -> u64 {
    let mut map = fixtures::routines_named(&["main", "f"]);
    let call = 0x1000 + 64 * lines as u64 - 32;
    map.routines[0].call_sites = vec![call];
    map.routines[0].blocks = vec![
        Block { address: 0x1000, sizes: vec![16; 4 * lines - 1], arrivals: vec![Arrival::Entry, Arrival::Loop] },
        Block { address: call + 16, sizes: vec![16], arrivals: vec![Arrival::Edge(from(0))] },
    ];
    map.routines[1].blocks = vec![Block { address: callee, sizes: vec![16], arrivals: vec![Arrival::Entry] }];
    let end = |block, kind| End { from: from(block), kind, first_counter: None };
    map.routines[0].ends = vec![end(1, EndKind::Loop(0)), end(1, EndKind::Return)];
    map.routines[1].ends = vec![end(0, EndKind::Return)];
    let paths = [(0, 0, 1), (0, 1, PASSES - 2), (1, 1, 1), (2, 0, PASSES)].map(|(end, number, count)| Entry::Path {
        end,
        number,
        count,
    });
    let profile =
        fixtures::profile(map, paths.into_iter().chain([(0, 0, 0, 3, 1), (3, 1, 1, 4, PASSES)].map(fixtures::call)));
    let prediction = predict(&Original::new(&profile.objects[0]), &[cache.parse().unwrap()]);
    prediction.misses[0].iter().map(|routine| routine.1).sum::<f64>().round() as u64
}

#[test]
fn a_loop_that_fits_misses_each_line_once() {
    assert_eq!(misses(15, 0x23c0, "1K,1,64"), 16);
    assert_eq!(misses(15, 0x2000, "1K,16,64"), 16);
}

#[test]
fn one_line_too_many_makes_its_whole_set_miss() {
    assert_eq!(misses(16, 0x2000, "1K,1,64"), 15 + 2 * PASSES);
    assert_eq!(misses(16, 0x2000, "1K,4,64"), 12 + 5 * PASSES);
    assert_eq!(misses(16, 0x2000, "1K,16,64"), 17 * PASSES);
}

#[test]
fn a_callee_can_evict_the_line_that_it_returns_to() {
    // The trace misses the caller's line before the call only once, and the model takes that for every time.
    assert!((2 * PASSES..=3 * PASSES + 3).contains(&misses(4, 0x20c0, "1K,1,64")));
    assert_eq!(misses(4, 0x20c0, "1K,2,64"), 5);
}

#[test]
fn shapes_are_checked() {
    assert_eq!("32K,8,64".parse(), Ok(Cache { size: 32768, ways: 8, line: 64 }));
    assert_eq!("49152,12,64".parse().map(Cache::sets), Ok(64));
    for bad in
        ["", "1024", "1024,0,64", "1024,1,48", "1000,1,64", "1024,32,64", "1024,1,64,1", "99999999999999999M,1,64"]
    {
        assert!(bad.parse::<Cache>().is_err(), "{bad}");
    }
}
