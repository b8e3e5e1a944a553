//! Small maps and profiles for the tests.

use eelrs_runtime::format::Entry;

use crate::image::Image;
use crate::map::{Arrival, Block, Departure, End, EndKind, ProgramMap, Routine};
use crate::model::{Counts, Object, Profile};

const SITE_BITS: u32 = 4;

/// An edge out of `block` that has no slot.
pub fn from(block: u32) -> Departure {
    Departure { block, slot: 0 }
}

/// Routines without blocks at 0x1000, 0x2000 and so on, each with two call sites. An empty name is no symbol.
pub fn routines_named(names: &[&str]) -> ProgramMap {
    let routine = |(address, &name): (u64, &&str)| Routine {
        name: (!name.is_empty()).then(|| name.into()),
        address,
        size: 0x100,
        call_sites: vec![address + 0x12, address + 0x22],
        ..Routine::default()
    };
    let routines = (0x1000..).step_by(0x1000).zip(names).map(routine).collect();
    ProgramMap {
        identity: [7; 16],
        paths: true,
        contexts: true,
        site_bits: SITE_BITS,
        routines,
        ..ProgramMap::default()
    }
}

/// A context entry, from the caller's node and site, the routine, the node that is entered, and the count.
pub fn call((caller, site, routine, entered, count): (u64, u64, u32, u64, u64)) -> Entry {
    Entry::Context { cell: caller << SITE_BITS | site, routine, value: entered << SITE_BITS, count }
}

/// A program in which `main` calls `work(int)` in a loop, a nameless routine is one block, and one is left alone.
///
/// `main` has the blocks 0 → 1 → 2 → 3, where 1 heads the loop and ends in the call, and 2 branches back to 1.
pub fn program() -> ProgramMap {
    let mut map = routines_named(&["main", "_Z4worki", "", "odd"]);
    let block = |address, arrivals: &[Arrival]| Block { address, sizes: vec![2, 5], arrivals: arrivals.into() };
    let end = |block, kind, first_counter| End { from: from(block), kind, first_counter };
    map.routines[0].blocks = vec![
        block(0x1000, &[Arrival::Entry]),
        block(0x1010, &[Arrival::Edge(from(0)), Arrival::Loop]),
        block(0x1020, &[Arrival::Edge(from(1)), Arrival::Resumed(from(1))]),
        block(0x1030, &[Arrival::Edge(from(2))]),
    ];
    map.routines[0].ends =
        vec![end(1, EndKind::Checkpoint, Some(1)), end(2, EndKind::Loop(1), None), end(3, EndKind::Return, None)];
    for (routine, first_counter) in [(1, 0), (2, 3)] {
        let routine = &mut map.routines[routine];
        routine.blocks = vec![block(routine.address, &[Arrival::Entry])];
        routine.ends = vec![end(0, EndKind::Return, Some(first_counter))];
    }
    map.routines[3].left_alone = Some("data in code".into());
    map
}

/// A run of [`program`] that exits within the tenth call of `work(int)`, which has called the nameless routine thrice.
pub fn run() -> Vec<Entry> {
    let statics = [(0, 9), (1, 1), (2, 9), (3, 3)].map(|(index, count)| Entry::Static { index, count });
    let paths = [(0, 1), (1, 5), (1, 3)].map(|(number, count)| Entry::Path { end: 1, number, count });
    let calls = [(0, 0, 0, 3, 1), (3, 1, 1, 4, 10), (4, 2, 2, 5, 3)].map(call);
    [&statics[..], &paths, &calls].concat()
}

/// The profile of one process.
pub fn profile(map: ProgramMap, entries: impl IntoIterator<Item = Entry>) -> Profile {
    let mut counts = Counts::new(&map);
    assert_eq!(counts.add(&map, entries), 0, "some entries do not fit the map");
    counts.settle(&map);
    let mut object = Object::new("/bin/demo".into(), map, true, Image::default());
    object.processes = 1;
    object.set_counts(counts);
    Profile { objects: vec![object], ..Profile::default() }
}
