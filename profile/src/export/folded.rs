//! Folded stacks. The format knows only names, so contexts that differ in nothing else share a line.

use std::io::{self, Write};

use rustc_hash::FxHashMap;

use crate::model::{ContextTree, Frame, JoinedTree, Profile, Weight, add, sum};
use crate::printable;

/// The contexts of all objects, merged by name. Stack 0 is the empty one.
struct Stacks {
    names: Vec<String>,
    stacks: Vec<Stack>,
}

#[derive(Default)]
struct Stack {
    name: usize,
    weight: u64,
    children: Vec<usize>,
}

/// A stack's own line, or the lines below it. The value is the byte that follows its name there.
#[derive(Clone, Copy)]
enum Part {
    Line = b' ' as isize,
    Callees = b';' as isize,
}

/// Writes the lines in byte order, which some readers insist on, without holding them all in memory.
///
/// A stack with less than `least_share` of all weight, its callees included, counts as part of its caller.
pub(super) fn write(profile: &Profile, weight: Weight<'_>, least_share: f64, out: &mut dyn Write) -> io::Result<()> {
    let Stacks { names, stacks } = Stacks::new(profile, weight).pruned(least_share);
    let mut prefix = String::new();
    let mut pending = vec![(0, Part::Callees, 0)];
    while let Some((id, part, prefix_length)) = pending.pop() {
        let stack = &stacks[id];
        prefix.truncate(prefix_length);
        if id != 0 {
            prefix.push_str(&names[stack.name]);
            prefix.push(char::from(part as u8));
        }
        match part {
            Part::Line if stack.weight == 0 => {}
            Part::Line => writeln!(out, "{prefix}{}", stack.weight)?,
            Part::Callees => {
                let first = pending.len();
                for &child in &stack.children {
                    pending.extend([Part::Line, Part::Callees].map(|part| (child, part, prefix.len())));
                }
                let text = |&(id, part, _): &(usize, Part, usize)| names[stacks[id].name].bytes().chain([part as u8]);
                pending[first..].sort_unstable_by(|a, b| text(b).cmp(text(a)));
            }
        }
    }
    Ok(())
}

impl Stacks {
    fn new(profile: &Profile, weight: Weight<'_>) -> Self {
        let (mut names, mut stacks) = (Vec::new(), vec![Stack::default()]);
        let (mut name_ids, mut stack_ids) = (FxHashMap::default(), FxHashMap::default());
        let tree = JoinedTree::of(&profile.objects);
        let weights = tree.weights(|position| profile.objects[position].context_weights(weight));
        let mut name_of = |owner: usize, frame: Frame| {
            *name_ids.entry(frame_text(&frame.name(&profile.objects[owner].map))).or_insert_with_key(|text| {
                names.push(text.clone());
                names.len() - 1
            })
        };
        let (mut frame_names, mut merged) = (FxHashMap::default(), vec![0; tree.nodes.len()]);
        for (id, node) in tree.nodes.iter().enumerate().filter(|&(id, _)| id != ContextTree::START) {
            let (parent, owner) = (node.parent.map_or(0, |parent| merged[parent]), tree.owners[id]);
            let name = *frame_names.entry((owner, node.frame)).or_insert_with(|| name_of(owner, node.frame));
            merged[id] = *stack_ids.entry((parent, name)).or_insert_with(|| {
                let new = stacks.len();
                stacks.push(Stack { name, ..Stack::default() });
                stacks[parent].children.push(new);
                new
            });
            add(&mut stacks[merged[id]].weight, weights[id]);
        }
        Self { names, stacks }
    }

    fn pruned(mut self, least_share: f64) -> Self {
        let mut totals = vec![0; self.stacks.len()];
        for (id, stack) in self.stacks.iter().enumerate().rev() {
            totals[id] = sum(stack.children.iter().map(|&child| totals[child]).chain([stack.weight]));
        }
        let least = (totals[0] as f64 * least_share) as u64;
        for Stack { weight, children, .. } in &mut self.stacks[1..] {
            add(weight, sum(children.extract_if(.., |child| totals[*child] < least).map(|child| totals[child])));
        }
        self
    }
}

/// The format has no escapes: a semicolon would start a frame, and a last word of digits would be read as a count.
fn frame_text(name: &str) -> String {
    let text = printable(name).replace(';', ",");
    match text.rsplit_once(' ') {
        Some((before, last)) if last.parse::<f64>().is_ok() => format!("{before}#{last}"),
        _ => text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures;

    fn folded(profile: &Profile, weight: Weight<'_>, least_share: f64) -> String {
        let mut out = Vec::new();
        write(profile, weight, least_share, &mut out).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn sums_call_sites_and_sorts_by_bytes() {
        let calls = [
            (0, 0, 0, 3, 1),
            (3, 1, 1, 4, 10),
            (3, 2, 1, 5, 5),
            (5, 1, 1, 5, 7),
            (4, 1, 2, 6, 0),
            (6, 1, 3, 7, 2),
            (3, 1, 3, 8, 4),
            (1, 2, 2, 9, 6),
        ];
        let mut map = fixtures::routines_named(&["main", "a", "_Z1fv", "a.cold"]);
        map.paths = false;
        let profile = fixtures::profile(map, calls.map(fixtures::call));
        let expected = "[unknown caller];f() 6\nmain 1\nmain;a 22\nmain;a.cold 4\nmain;a;f();a.cold 2\n";
        assert_eq!(folded(&profile, Weight::Calls, 0.0), expected);
        assert_eq!(folded(&profile, Weight::Calls, 0.15), "[unknown caller];f() 6\nmain 5\nmain;a 24\n");
    }

    #[test]
    fn instructions_are_shared_out_without_loss() {
        let others = [(3, 2, 1, 6, 1), (3, 2, 2, 7, 4)].map(fixtures::call);
        let profile = fixtures::profile(fixtures::program(), fixtures::run().into_iter().chain(others));
        let expected = "main 40\nmain;sub_3000 3\nmain;work(int) 18\nmain;work(int);sub_3000 3\n";
        assert_eq!(folded(&profile, Weight::Instructions, 0.0), expected);
    }

    #[test]
    fn names_cannot_break_the_format() {
        assert_eq!(frame_text("<[u8; 4]>::f\n"), r"<[u8, 4]>::f\n");
        assert_eq!(frame_text("path 17"), "path#17");
    }
}
