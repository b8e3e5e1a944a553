//! Profiles in the formats of other tools. All addresses are the original's.

mod bolt;
mod call_graph_order;
mod callgrind;
mod drcov;
mod flame_graph;
mod folded;
mod gmon;
mod lcov;
mod pprof;
mod stacks;
mod trace;

use std::io::Write;

use crate::load::Purpose;
use crate::model::{Need, Object, Profile, Weight};
use crate::original::{Code, Original};
use crate::{Error, Result};

/// What [`write()`] can produce. A format that knows only one file is of the [main object](Profile::main_object).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format<'a> {
    /// A line `0xADDRESS COUNT` for each original instruction that ran.
    Instructions,
    /// A line `outer;inner;leaf WEIGHT` for each calling context, as flame graph tools read them.
    Folded(Weight<'a>, Frames),
    /// An interactive SVG image of the contexts. Without a weight, it is by the first metric, instructions or calls.
    FlameGraph(Option<Weight<'a>>, Frames),
    /// For KCachegrind and `callgrind_annotate`.
    Callgrind(Frames),
    /// For `pprof`.
    Pprof,
    /// A tracefile for `genhtml`.
    Lcov,
    /// A `gmon.out` for `gprof`.
    Gmon,
    /// The blocks that ran, for disassemblers' coverage plug-ins.
    Drcov,
    /// An `.fdata` file for `llvm-bolt`.
    Bolt,
    /// For lld's `--call-graph-ordering-file`.
    CallGraphOrder,
    /// The table of calls.
    Xml,
    /// The calls of a trace, for Perfetto.
    Chrome,
    /// Every instruction of a trace, in order.
    Trace,
}

/// What the stacks of a format are made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frames {
    /// The routines that were called.
    Routines,
    /// Also the functions that are inlined into them.
    Inlined,
}

impl Format<'_> {
    /// What it needs of the profiles.
    pub fn purpose(self) -> Purpose {
        match self {
            Self::Lcov => Purpose::Flow,
            Self::Chrome | Self::Trace => Purpose::Traces,
            _ => Purpose::Counts,
        }
    }

    /// Whether it is unfit for a terminal.
    pub fn is_binary(self) -> bool {
        matches!(self, Self::Pprof | Self::Gmon | Self::Drcov)
    }
}

/// Writes `profile` in `format`. If the profile cannot give that format, nothing is written.
///
/// Returns a warning if the format had to leave something out.
pub fn write(profile: &Profile, format: Format<'_>, out: &mut dyn Write) -> Result<Option<String>> {
    let having = |need| profile.require(need).map(|()| profile);
    let main_having = |need| profile.main_object().and_then(|object| object.require(need).map(|()| object));
    let weighed = |weight: Weight<'_>| {
        having(Need::Contexts).and_then(|_| match weight {
            Weight::Calls => Ok(profile),
            Weight::Instructions => having(Need::Flow),
            Weight::Metric(name) => profile.require_metric(name).map(|()| profile),
        })
    };
    // A header can have lines of its own, and no routine.
    if format != Format::Lcov {
        profile.require_kept_routines()?;
    }
    match format {
        Format::Instructions => {
            for (address, count) in main_having(Need::Coverage)?.instruction_counts() {
                writeln!(out, "{address:#x} {count}")?;
            }
        }
        Format::Folded(weight, frames) => folded::write(weighed(weight)?, weight, frames, out)?,
        Format::FlameGraph(weight, frames) => {
            let weight = weight.unwrap_or(profile.best_weight());
            flame_graph::write(weighed(weight)?, weight, frames, out)?;
        }
        Format::Callgrind(frames) => callgrind::write(having(Need::Flow)?, frames, out)?,
        Format::Pprof => pprof::write(having(Need::Calls)?, out)?,
        Format::Lcov => lcov::write(having(Need::Coverage)?, out)?,
        Format::Gmon => gmon::write(&Original::new(main_having(Need::Calls)?), out)?,
        Format::Drcov => drcov::write(having(Need::Coverage)?, out)?,
        Format::Bolt => return bolt::write(&Original::new(main_having(Need::Flow)?), out),
        Format::CallGraphOrder => return call_graph_order::write(&Original::new(main_having(Need::Calls)?), out),
        Format::Xml => crate::report::calls::xml(having(Need::Calls)?, out)?,
        Format::Chrome => trace::chrome(having(Need::Trace)?, out)?,
        Format::Trace => trace::instructions(main_having(Need::Trace)?, out)?,
    }
    Ok(None)
}

fn lacks(object: &Object, what: &'static str, remedy: &'static str) -> Error {
    Error::Lacks { binary: object.path.clone(), what, remedy }
}

fn code_of<'o, 'a>(original: &'o Original<'a>) -> Result<&'o Code<'a>> {
    original
        .code()
        .ok_or_else(|| lacks(original.object, "readable ELF headers", "pass the rewritten file with --binary"))
}
