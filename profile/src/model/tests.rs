use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use eelrs_runtime::format::Entry;

use super::*;
use crate::fixtures::{self, call, from};
use crate::map::{Arrival, Block, Departure, End, EndKind, Numbering, Routine};

fn object(map: ProgramMap, entries: impl IntoIterator<Item = Entry>) -> Object {
    fixtures::profile(map, entries).objects.remove(0)
}

/// The sum of several processes, and how many of their entries had no place.
fn sum_of(map: ProgramMap, processes: impl IntoIterator<Item = Vec<Entry>>) -> (Object, usize) {
    let mut counts = Counts::new(&map);
    let strays = processes.into_iter().map(|entries| counts.add(&map, entries)).sum();
    counts.settle(&map);
    let mut object = object(map, []);
    object.set_counts(counts);
    (object, strays)
}

fn runs_of_main(object: &Object) -> Vec<(String, u64, bool, bool)> {
    let runs = object.paths(0).unwrap().runs();
    runs.iter().map(|run| (run.id.to_string(), run.count, run.is_unfinished(), run.is_split())).collect()
}

#[test]
fn a_path_that_never_finished_is_what_its_checkpoint_has_left() {
    let object = object(fixtures::program(), fixtures::run());
    let expected = [("0:1".into(), 1, true, false), ("1:0".into(), 1, false, false), ("1:1".into(), 8, false, false)];
    assert_eq!(runs_of_main(&object), expected);
    assert_eq!(object.paths(0).unwrap().flow().blocks, [1, 10, 9, 0]);
}

#[test]
fn a_forked_child_counts_only_what_it_ran() {
    let object = object(fixtures::program(), [Entry::Path { end: 2, number: 0, count: 1 }]);
    assert_eq!(runs_of_main(&object), [("2:0".into(), 1, false, false)]);
    let flow = object.paths(0).unwrap().flow();
    assert_eq!((flow.entries, flow.blocks), (0, vec![0, 0, 1, 1]));
}

#[test]
fn a_lost_number_gives_an_unfinished_path_and_a_split_one() {
    let entries = [Entry::Static { index: 1, count: 1 }, Entry::Path { end: 2, number: 2, count: 1 }];
    let object = object(fixtures::program(), entries);
    assert_eq!(runs_of_main(&object), [("0:0".into(), 1, true, false), ("2:2".into(), 1, false, true)]);
    assert_eq!(object.paths(0).unwrap().flow().edges, [((0, 1), 1), ((1, 2), 1), ((2, 3), 1)].into_iter().collect());
}

#[test]
fn overlapping_blocks_and_slots_add_up_by_address() {
    let mut map = fixtures::routines_named(&["f"]);
    map.routines[0].blocks = vec![
        Block { address: 0x10, sizes: vec![4, 4], arrivals: vec![Arrival::Entry] },
        Block { address: 0x14, sizes: vec![4, 4], arrivals: vec![Arrival::Edge(Departure { block: 0, slot: 4 })] },
    ];
    map.routines[0].ends =
        vec![End { from: Departure { block: 1, slot: 4 }, kind: EndKind::Jump, first_counter: None }];
    let object = object(map, [Entry::Path { end: 0, number: 0, count: 3 }]);
    assert_eq!(object.instruction_counts(), [(0x10, 3), (0x14, 6), (0x18, 6), (0x1c, 3)].into());
    assert_eq!(object.paths(0).unwrap().runs()[0].length, 6);
}

#[test]
fn entries_without_a_place_are_dropped_and_sums_saturate() {
    let huge = vec![Entry::Static { index: 0, count: u64::MAX }; 2];
    let strays = [
        Entry::Static { index: 4, count: 1 },
        Entry::Path { end: 5, number: 0, count: 1 },
        Entry::Path { end: 1, number: 3, count: 1 },
        call((0, 0, 4, 3, 1)),
    ];
    let (object, dropped) = sum_of(fixtures::program(), [huge, strays.into()]);
    assert_eq!(dropped, 4);
    assert_eq!(object.instruction_counts(), [(0x2000, u64::MAX), (0x2002, u64::MAX)].into());
}

/// Each context as `name@site/name@site`, with its calls and its recursive calls.
fn contexts(object: &Object) -> Vec<(String, u64, u64)> {
    let mut all: Vec<(String, u64, u64)> = Vec::new();
    for node in object.contexts.nodes() {
        let caller = node.parent.map(|parent| format!("{}/", all[parent].0)).unwrap_or_default();
        let site = node.site.map(|site| format!("@{site:x}")).unwrap_or_default();
        all.push((format!("{caller}{}{site}", node.frame.name(&object.map)), node.calls, node.recursive_calls));
    }
    all.retain(|context| context.1 > 0);
    all.sort();
    all
}

#[test]
fn trees_merge_by_caller_site_and_routine_whatever_their_numbers() {
    let first = [(5, 1, 1, 4, 2), (4, 1, 2, 5, 3), (3, 1, 1, 4, 1), (0, 0, 0, 3, 1), (3, 2, 1, 6, 4)];
    let second = [(0, 0, 0, 8, 0), (8, 1, 1, 9, 10), (8, 1, 1, 11, 100), (11, 2, 1, 11, 7)];
    let (object, _) =
        sum_of(fixtures::routines_named(&["main", "f", "g"]), [first.map(call).into(), second.map(call).into()]);
    let expected = [
        ("[start]/main".into(), 1, 0),
        ("[start]/main/f@1012".into(), 120, 9),
        ("[start]/main/f@1012/g@2012".into(), 3, 0),
        ("[start]/main/f@1022".into(), 4, 0),
    ];
    assert_eq!(contexts(&object), expected);
    assert_eq!(object.contexts.recursions().count(), 2);
}

#[test]
fn lost_and_folded_contexts_keep_their_calls() {
    let calls =
        [(0, 0, 0, 3, 1), (3, 1, 1, 2, 5), (2, 1, 2, 2, 6), (2, 2, 2, 2, 1), (1, 2, 1, 4, 2), (99, 1, 1, 100, 1)];
    let object = object(fixtures::routines_named(&["main", "f", "g"]), calls.map(call));
    let expected = [
        ("[folded]/g".into(), 7, 0),
        ("[start]/main".into(), 1, 0),
        ("[start]/main/f@1012".into(), 5, 0),
        ("[unknown caller]/f".into(), 3, 0),
    ];
    assert_eq!(contexts(&object), expected);
}

#[test]
fn a_difference_keeps_only_the_contexts_that_lead_to_a_count() {
    let map = fixtures::routines_named(&["main", "f", "g"]);
    let earlier = [(0, 0, 0, 7, 1), (7, 1, 1, 9, 4), (7, 2, 2, 8, 5), (9, 1, 1, 9, 2)];
    let later = [(0, 0, 0, 3, 1), (3, 2, 2, 4, 5), (3, 1, 1, 5, 4), (5, 1, 1, 5, 3), (5, 2, 2, 6, 6)];
    let [earlier, mut later] = [&earlier[..], &later].map(|calls| {
        let mut counts = Counts::new(&map);
        counts.add(&map, calls.iter().copied().map(call));
        counts.settle(&map);
        counts
    });
    later.subtract(&map, &earlier);
    let mut object = object(map, []);
    object.set_counts(later);
    let counted: Vec<_> = object.contexts.nodes()[3..].iter().map(|node| (node.calls, node.recursive_calls)).collect();
    assert_eq!(counted, [(0, 0), (1, 1), (6, 0)]);
}

#[test]
fn many_processes_with_scattered_numbers_make_one_small_tree() {
    let processes = (1..=50_000).map(|process| {
        let (outer, inner) = (process + 2, process << 20);
        [(0, 0, 0, outer, 1), (outer, 1, 1, inner, 2), (inner, 2, 0, outer, 1)].map(call).into()
    });
    let (object, _) = sum_of(fixtures::routines_named(&["main", "f"]), processes);
    assert_eq!(
        contexts(&object),
        [("[start]/main".into(), 100_000, 50_000), ("[start]/main/f@1012".into(), 100_000, 0)]
    );
}

/// A stream of random choices.
struct Dice(std::iter::Cycle<std::vec::IntoIter<u32>>);

impl Dice {
    fn below(&mut self, limit: u32) -> u32 {
        self.0.next().unwrap() % limit
    }

    fn one_in(&mut self, odds: u32) -> bool {
        self.below(odds) == 0
    }
}

/// A way out of a block: the arrival that continues the path, or an end and the arrival that starts the next.
#[derive(Clone, Copy)]
enum Exit {
    Edge { from: Departure, to: u32, arrival: usize, resumed: Option<usize> },
    End { end: usize, next: Option<(u32, usize)> },
}

/// A random routine, and the ways out of each block.
#[derive(Default)]
struct Graph {
    routine: Routine,
    exits: Vec<Vec<Exit>>,
    checkpoints: Vec<Option<usize>>,
}

impl Graph {
    fn new(dice: &mut Dice) -> Self {
        let mut graph = Self::default();
        let size = 1 + dice.below(12);
        let block = |index| Block { address: u64::from(index) * 16, sizes: vec![4, 4], arrivals: Vec::new() };
        graph.routine.blocks = (0..size).map(block).collect();
        graph.arrive(0, Arrival::Entry);
        for block in 0..size {
            let checkpoint = dice.one_in(3).then(|| graph.end(from(block), EndKind::Checkpoint));
            graph.checkpoints.push(checkpoint);
            let exits = (0..=dice.below(3)).map(|_| graph.exit(dice, block, size)).collect();
            graph.exits.push(exits);
        }
        graph
    }

    fn exit(&mut self, dice: &mut Dice, block: u32, size: u32) -> Exit {
        let from = Departure { block, slot: if dice.one_in(4) { 4 } else { 0 } };
        let to = dice.below(size + 1);
        let (kind, start) = match dice.below(8) {
            _ if to == size => return Exit::End { end: self.end(from, EndKind::Return), next: None },
            _ if to <= block => (EndKind::Loop(to), Arrival::Loop),
            0 => (EndKind::Cut(to), Arrival::Cut),
            1 => {
                let end = self.end(fixtures::from(block), EndKind::Stop);
                return Exit::End { end, next: Some((to, self.arrive(to, Arrival::Returned(from)))) };
            }
            _ => {
                let resumed = self.checkpoints[block as usize].map(|_| self.arrive(to, Arrival::Resumed(from)));
                return Exit::Edge { from, to, arrival: self.arrive(to, Arrival::Edge(from)), resumed };
            }
        };
        Exit::End { end: self.end(from, kind), next: Some((to, self.arrive(to, start))) }
    }

    fn arrive(&mut self, block: u32, arrival: Arrival) -> usize {
        let arrivals = &mut self.routine.blocks[block as usize].arrivals;
        arrivals.push(arrival);
        arrivals.len() - 1
    }

    fn end(&mut self, from: Departure, kind: EndKind) -> usize {
        self.routine.ends.push(End { from, kind, first_counter: None });
        self.routine.ends.len() - 1
    }
}

/// What a probed routine would count, beside what really ran.
struct Walker<'a> {
    graph: &'a Graph,
    numbering: Numbering<'a>,
    entries: Vec<Entry>,
    flow: Flow,
    paths: BTreeMap<(u32, u64), u64>,
}

impl Walker<'_> {
    /// One call, which gives up at the first chance after `steps` blocks.
    fn walk(&mut self, dice: &mut Dice, steps: usize) {
        self.flow.entries += 1;
        let (mut block, mut number) = (0, 0);
        for step in 0.. {
            self.flow.blocks[block as usize] += 1;
            let checkpoint = self.graph.checkpoints[block as usize];
            if let Some(end) = checkpoint {
                self.count(end, number);
                if dice.one_in(6) {
                    return self.finish(end, number);
                }
            }
            let exits = &self.graph.exits[block as usize];
            match exits[dice.below(exits.len() as u32) as usize] {
                Exit::Edge { from, to, arrival, resumed } => {
                    self.leave(from, Some(to));
                    match checkpoint.zip(resumed).filter(|_| dice.one_in(4)) {
                        Some((end, resumed)) => {
                            self.finish(end, number);
                            number = self.numbering.increment(to, resumed);
                        }
                        None => number += self.numbering.increment(to, arrival),
                    }
                    block = to;
                }
                Exit::End { end, next } => {
                    self.count(end, number);
                    self.finish(end, number);
                    let End { from, kind, .. } = self.graph.routine.ends[end];
                    if kind == EndKind::Return {
                        *self.flow.exits.entry(from.block).or_default() += 1;
                    }
                    self.leave(from, next.filter(|_| kind != EndKind::Stop).map(|(to, _)| to));
                    let Some((to, arrival)) = next.filter(|_| step < steps) else { return };
                    if let Arrival::Returned(from) = self.graph.routine.blocks[to as usize].arrivals[arrival] {
                        self.leave(from, Some(to));
                    }
                    (block, number) = (to, self.numbering.increment(to, arrival));
                }
            }
        }
    }

    fn count(&mut self, end: usize, number: u64) {
        self.entries.push(Entry::Path { end: end as u32, number, count: 1 });
    }

    fn finish(&mut self, end: usize, number: u64) {
        *self.paths.entry((end as u32, number)).or_default() += 1;
    }

    fn leave(&mut self, from: Departure, to: Option<u32>) {
        if let Some(to) = to {
            *self.flow.edges.entry((from.block, to)).or_default() += 1;
        }
        if from.slot != 0 {
            *self.flow.slots.entry(from.block).or_default() += 1;
        }
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::with_cases(500) })]

    #[test]
    fn derived_counts_equal_those_of_random_walks(choices in prop::collection::vec(any::<u32>(), 509)) {
        let mut dice = Dice(choices.into_iter().cycle());
        let graph = Graph::new(&mut dice);
        let mut walker = Walker {
            graph: &graph,
            numbering: Numbering::new(&graph.routine.blocks).unwrap(),
            entries: Vec::new(),
            flow: Flow { blocks: vec![0; graph.routine.blocks.len()], ..Flow::default() },
            paths: BTreeMap::new(),
        };
        for _ in 0..20 { walker.walk(&mut dice, 30); }

        let map = ProgramMap { routines: vec![graph.routine.clone()], ..fixtures::routines_named(&[]) };
        let object = object(ProgramMap::decode(&map.encode()).unwrap(), walker.entries);
        let paths = object.paths(0).unwrap();
        let runs = paths.runs();
        prop_assert_eq!(paths.flow(), walker.flow);
        let counts: BTreeMap<_, _> = runs.iter().map(|run| ((run.id.end, run.id.number), run.count)).collect();
        prop_assert_eq!(counts, walker.paths);
        prop_assert_eq!(sum(runs.iter().map(Run::executed)), sum(object.instruction_counts().into_values()));
    }
}
