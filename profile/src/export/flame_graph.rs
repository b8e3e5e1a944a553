//! A flame graph: an SVG image with a box for each stack, as wide as its weight, on top of its caller's box.
//!
//! The image is complete as it is. Its script only adds zooming and searching.

use std::io::{self, Write};

use quick_xml::escape::escape;

use super::Frames;
use super::stacks::Stacks;
use crate::model::{Profile, Weight, sum};
use crate::names::{fit_for_xml, shortened};
use crate::printable;
use crate::render::text::grouped;

/// A fiftieth of a pixel. Zooming in still finds detail, and the image stays small.
const LEAST_SHARE: f64 = 2e-5;
/// In pixels, for viewers that do not run the script.
const WIDTH: f64 = 1200.0;
const CHARACTER_WIDTH: f64 = 7.2;
const ROW_HEIGHT: usize = 16;
const HEADING_HEIGHT: usize = 48;
const FOOTER_HEIGHT: usize = 28;
/// A box that has room for fewer characters has none.
const SHORTEST_LABEL: usize = 3;

const STYLE: &str = "text{font:12px monospace}#frames text{pointer-events:none}#frames rect{height:15px;cursor:pointer}\
    .button{cursor:pointer;text-decoration:underline}.match{fill:#e0e}.caller{opacity:.5}";
const SCRIPT: &str = include_str!("flame_graph.js");

/// The box of one stack.
struct Frame<'s> {
    name: &'s str,
    depth: usize,
    /// The weight to its left, and its own with its callees'.
    offset: u64,
    total: u64,
}

pub(super) fn write(profile: &Profile, weight: Weight<'_>, frames: Frames, out: &mut dyn Write) -> io::Result<()> {
    let stacks = Stacks::new(profile, weight, frames, spelled);
    let frames = lay_out(&stacks);
    let whole = frames[0].total;
    let rows = frames.iter().map(|frame| frame.depth + 1).max().unwrap_or(1);
    let height = HEADING_HEIGHT + rows * ROW_HEIGHT + FOOTER_HEIGHT;
    let names: Vec<_> = (0..profile.objects.len()).map(|position| spelled(&profile.object_name(position))).collect();
    let title = escape(names.join(", "));
    let unit = escape(spelled(weight.unit()));

    writeln!(out, r#"<?xml version="1.0" encoding="UTF-8"?>"#)?;
    writeln!(
        out,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}"><style>{STYLE}</style>"#
    )?;
    writeln!(out, r##"<rect width="100%" height="100%" fill="#f8f8f0"/>"##)?;
    writeln!(out, r#"<text x="50%" y="24" text-anchor="middle" style="font-size:17px">{title}</text>"#)?;
    writeln!(out, r#"<text id="reset" class="button" x="10" y="24"/>"#)?;
    writeln!(out, r#"<text id="search" class="button" x="99%" y="24" text-anchor="end"/>"#)?;
    writeln!(out, r#"<text id="details" x="10" y="{}"/>"#, height - 10)?;
    writeln!(out, r#"<g id="frames">"#)?;
    for frame in &frames {
        let share = |weight: u64| 100.0 * weight as f64 / whole.max(1) as f64;
        let left = share(frame.offset);
        let width = if frame.depth == 0 { 100.0 } else { share(frame.total) };
        let (x, y) = (percentage(left), height - FOOTER_HEIGHT - (frame.depth + 1) * ROW_HEIGHT);
        write!(out, "<g><title>{} ({} {unit}, {width:.2}%)</title>", escape(frame.name), grouped(frame.total))?;
        let size = percentage(width);
        let colour = colour(frame.name);
        write!(out, r#"<rect x="{x}" y="{y}" width="{size}" height="15" fill="{colour}"/>"#)?;
        let room = (width / 100.0 * WIDTH / CHARACTER_WIDTH) as usize;
        if room > SHORTEST_LABEL {
            write!(out, r#"<text x="{x}" dx="3" y="{}">{}</text>"#, y + 11, escape(shortened(frame.name, room - 2)))?;
        }
        writeln!(out, "</g>")?;
    }
    writeln!(out, "</g><script><![CDATA[\n{SCRIPT}]]></script></svg>")
}

fn spelled(name: &str) -> String {
    fit_for_xml(&printable(name))
}

/// The boxes that are wide enough, depth first and by name. The first is that of the whole.
fn lay_out(Stacks { names, stacks }: &Stacks) -> Vec<Frame<'_>> {
    let mut totals = vec![0; stacks.len()];
    for (id, stack) in stacks.iter().enumerate().rev() {
        totals[id] = sum(stack.children.iter().map(|&child| totals[child]).chain([stack.weight]));
    }
    let least = ((totals[0] as f64 * LEAST_SHARE) as u64).max(1);
    let mut frames = Vec::new();
    let mut pending = vec![(0, 0, 0u64)];
    while let Some((id, depth, offset)) = pending.pop() {
        let name = if id == 0 { "all" } else { &names[stacks[id].name] };
        frames.push(Frame { name, depth, offset, total: totals[id] });
        let mut children: Vec<usize> = stacks[id].children.iter().copied().filter(|&it| totals[it] >= least).collect();
        children.sort_unstable_by_key(|&child| &names[stacks[child].name]);
        let first = pending.len();
        let mut left = offset;
        for child in children {
            pending.push((child, depth + 1, left));
            left = left.saturating_add(totals[child]);
        }
        pending[first..].reverse();
    }
    frames
}

fn percentage(value: f64) -> String {
    format!("{}%", (value * 1e5).round() / 1e5)
}

/// A warm colour that depends only on the name. Labels, such as `[folded]`, are grey.
fn colour(name: &str) -> String {
    if name.starts_with('[') {
        return "#ccc".into();
    }
    let mut checksum = flate2::Crc::new();
    checksum.update(name.as_bytes());
    let [red, green, blue, _] = checksum.sum().to_le_bytes();
    format!("#{:x}{:x}{:x}", 14 + red % 2, 7 + green % 7, 2 + blue % 4)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures;

    const ROUTINES: u64 = 100_000;

    /// The image of routines that are each called twice, from the node that `caller` gives for their own.
    fn image(caller: impl Fn(u64) -> u64) -> String {
        let names: Vec<String> = (0..ROUTINES).map(|index| format!("f<{index}>")).collect();
        let map = fixtures::routines_named(&names.iter().map(String::as_str).collect::<Vec<_>>());
        let calls = (0..ROUTINES).map(|index| fixtures::call((caller(index + 3), 1, index as u32, index + 3, 2)));
        let mut out = Vec::new();
        write(&fixtures::profile(map, calls), Weight::Calls, Frames::Routines, &mut out).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn each_frame_of_a_deep_stack_is_drawn_once() {
        let image = image(|node| if node == 3 { 0 } else { node - 1 });
        assert!(image.contains("<title>f&lt;50000&gt; (100,000 calls, 50.00%)</title>"));
        assert!(image.len() < 200 * ROUTINES as usize, "{} bytes", image.len());
    }

    #[test]
    fn frames_too_narrow_to_see_are_a_part_of_their_caller() {
        let image = image(|node| if node == 3 { 0 } else { 3 });
        assert_eq!(image.matches("<title>").count(), 2);
        assert!(image.contains("<title>f&lt;0&gt; (200,000 calls, 100.00%)</title>"));
    }
}
