//! Graphs, loops, liveness and slices.

use eelrs::Kind;

use super::Workshop;

#[test]
fn nested_loops_are_found_and_dominated_by_their_headers() {
    for workshop in Workshop::all() {
        let executable = workshop.subject(&["-O1"]);
        let routine = executable.routine("nested").unwrap();
        let mut loops: Vec<_> = routine.loops().collect();
        loops.sort_by_key(|found| found.depth());
        let [outer, inner] = loops[..] else { panic!("{loops:?}") };
        assert_eq!((outer.parent(), inner.parent(), inner.depth()), (None, Some(outer), 2));
        assert!(inner.blocks().all(|block| inner.header().dominates(block) && outer.blocks().any(|it| it == block)));
        assert!(!inner.header().dominates(outer.header()));
        assert!(routine.blocks().all(|block| routine.entries().next().unwrap().dominates(block)));
        let back_edges: Vec<_> = routine.edges().filter(|edge| edge.is_back_edge()).collect();
        assert!(loops.iter().all(|found| back_edges.iter().any(|edge| edge.target() == Some(found.header()))));
    }
}

#[test]
fn a_slice_has_what_a_stored_value_comes_from() {
    for workshop in Workshop::all() {
        let executable = workshop.subject(&["-O1"]);
        let routine = executable.routine("fill").unwrap();
        let stores = routine.instructions().filter(|it| it.accesses().iter().any(|access| access.stores()));
        let store = stores.into_iter().find(|it| it.block().innermost_loop().is_some()).unwrap();
        assert!(store.reads().iter().all(|register| store.live_registers().contains(register)));
        let slice: Vec<_> = store.reads().into_iter().flat_map(|register| store.backward_slice(register)).collect();
        let in_loop = |wanted| slice.iter().any(|it| it.block().innermost_loop().is_some() == wanted);
        assert!(in_loop(true) && in_loop(false), "the index is set before the loop, and raised in it: {slice:?}");
        assert!(slice.iter().all(|it| it.kind() != Kind::Return), "{slice:?}");
        // A store in a delay slot is one with its branch, which reads the comparison.
        assert!(store.kind() != Kind::Plain || slice.iter().all(|it| !it.text().starts_with("cmp")), "{slice:?}");
    }
}
