//! Folded stacks. The format knows only names, so contexts that differ in nothing else share a line.

use std::io::{self, Write};

use super::Frames;
use super::stacks::Stacks;
use crate::model::{Profile, Weight};
use crate::printable;

/// A stack's own line, or the lines below it. The value is the byte that follows its name there.
#[derive(Clone, Copy)]
enum Part {
    Line = b' ' as isize,
    Callees = b';' as isize,
}

/// Writes the lines in byte order, which some readers insist on, without holding them all in memory.
pub(super) fn write(profile: &Profile, weight: Weight<'_>, frames: Frames, out: &mut dyn Write) -> io::Result<()> {
    let Stacks { names, stacks } = Stacks::new(profile, weight, frames, frame_text);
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

    fn folded(profile: &Profile, weight: Weight<'_>) -> String {
        let mut out = Vec::new();
        write(profile, weight, Frames::Routines, &mut out).unwrap();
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
        assert_eq!(folded(&profile, Weight::Calls), expected);
    }

    #[test]
    fn instructions_are_shared_out_without_loss() {
        let others = [(3, 2, 1, 6, 1), (3, 2, 2, 7, 4)].map(fixtures::call);
        let profile = fixtures::profile(fixtures::program(), fixtures::run().into_iter().chain(others));
        let expected = "main 40\nmain;sub_3000 3\nmain;work(int) 18\nmain;work(int);sub_3000 3\n";
        assert_eq!(folded(&profile, Weight::Instructions), expected);
    }

    #[test]
    fn names_cannot_break_the_format() {
        assert_eq!(frame_text("<[u8; 4]>::f\n"), r"<[u8, 4]>::f\n");
        assert_eq!(frame_text("path 17"), "path#17");
    }
}
