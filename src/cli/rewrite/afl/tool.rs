//! Makes a target for `afl-fuzz`. It is a tool like any user's, and uses only the public library.
//!
//! Each edge that control can choose has a byte of the map to itself, and so has each block that is entered from
//! outside its routine. All else that runs follows from those.

use anyhow::{Result, bail};
use eelrs::{Block, Data, Edge, Executable, Routine, Snippet, Tool};

/// `server.c`, compiled for this machine.
const SERVER: &[u8] = include_bytes!(env!("EELRS_FORK_SERVER"));
/// What its `struct mark` starts with. It is backwards, so that eelrs has no mark itself.
const MAGIC_BACKWARDS: [u8; 8] = *b"\x93\x5dlfa\xe1\xee\x7f";
/// The fork server's greeting has room for no larger map.
const MOST_POINTS: usize = 1 << 23;
/// afl-fuzz reads its map in runs of this many bytes.
const MAP_GRAIN: usize = 64;

/// A place that has a byte of the map.
#[derive(Clone, Copy)]
enum Point<'e> {
    Entry(Routine<'e>),
    Block(Block<'e>),
    Edge(Edge<'e>),
}

/// The edits that make a target of the `wanted` routines, and how many bytes of the map they use.
pub fn target<'e>(executable: &'e Executable, wanted: impl Fn(Routine<'e>) -> bool) -> Result<(Tool<'e>, usize)> {
    if executable.machine() != std::env::consts::ARCH {
        bail!("it is for {}, and afl-fuzz runs only programs of this machine", executable.machine());
    }
    let points: Vec<_> = executable.routines().filter(|&routine| wanted(routine)).flat_map(points_of).collect();
    if points.len() >= MOST_POINTS {
        bail!("its {} edges are more than afl-fuzz takes; instrument fewer routines, with --only", points.len());
    }
    // AFL++ gives the first byte a meaning of its own.
    let used = (1 + points.len()).next_multiple_of(MAP_GRAIN);
    let page = rustix::param::page_size();

    let mut tool = Tool::without_profile(executable)?;
    let map = tool.aligned_data("eelrs_afl_map", used.next_multiple_of(page), page)?;
    for (index, &point) in (1..).zip(&points) {
        let count = |s: &Snippet<'_>| count(s, map, index);
        match point {
            Point::Entry(routine) => tool.on_entry(routine, count)?,
            Point::Block(block) => tool.on_block(block, count)?,
            Point::Edge(edge) => tool.on_edge(edge, count)?,
        }
    }

    let mut mark = std::hint::black_box(MAGIC_BACKWARDS).to_vec();
    mark.reverse();
    mark.extend((used.next_multiple_of(page) as u64).to_ne_bytes());
    let mark = tool.constant(&mark);
    tool.link_bytes("the fork server", SERVER)?;
    let start = tool.function("start_fuzzing")?;
    tool.at_start(|s| _ = s.call(start, &[s.address_of(mark), s.address_of(map), s.constant(used)]))?;
    Ok((tool, points.len()))
}

fn points_of(routine: Routine<'_>) -> Vec<Point<'_>> {
    let entries: Vec<_> = routine.entries().collect();
    let mut points = vec![Point::Entry(routine)];
    for block in routine.blocks() {
        // Exceptions and computed gotos come by no edge.
        if block.edges_in().next().is_none() && !entries.contains(&block) && block.accepts_snippets() {
            points.push(Point::Block(block));
        }
        if block.edges_out().nth(1).is_none() {
            continue;
        }
        for edge in block.edges_out() {
            let has_no_other_way_in = |it: &Block<'_>| it.edges_in().nth(1).is_none() && !entries.contains(it);
            match edge.target().filter(has_no_other_way_in) {
                Some(target) if target.accepts_snippets() => points.push(Point::Block(target)),
                _ if edge.accepts_snippets() => points.push(Point::Edge(edge)),
                _ => {}
            }
        }
    }
    points
}

/// After 255 comes 1, since zero would say that the edge was not taken.
fn count(s: &Snippet<'_>, map: Data, index: usize) {
    let byte = s.address_of(map.offset(index));
    let sum = s.load_bytes(byte, 1) + 1;
    s.store_bytes(byte, 1, sum + (sum >> 8));
}
