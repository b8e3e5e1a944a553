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

use std::io::Write;

use crate::model::{Need, Object, Profile, Weight};
use crate::original::{Code, Original};
use crate::{Error, Result};

/// What [`write`] can produce. A format that knows only one file is of the [main object](Profile::main_object).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// A line `0xADDRESS COUNT` for each original instruction that ran.
    Instructions,
    /// A line `outer;inner;leaf WEIGHT` for each calling context, as flame graph tools read them.
    Folded(Weight),
    /// An interactive SVG image of the contexts. Without a weight, it is by instructions where those were counted.
    FlameGraph(Option<Weight>),
    /// For KCachegrind and `callgrind_annotate`.
    Callgrind,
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
}

impl Format {
    /// Whether it is unfit for a terminal.
    pub fn is_binary(self) -> bool {
        matches!(self, Self::Pprof | Self::Gmon | Self::Drcov)
    }
}

/// Writes `profile` in `format`. If the profile cannot give that format, nothing is written.
pub fn write(profile: &Profile, format: Format, out: &mut dyn Write) -> Result<()> {
    let having = |need| profile.require(need).map(|()| profile);
    let main_having = |need| profile.main_object().and_then(|object| object.require(need).map(|()| object));
    let weighed = |weight| {
        if weight == Weight::Calls { having(Need::Contexts) } else { having(Need::Contexts).and(having(Need::Flow)) }
    };
    match format {
        Format::Instructions => {
            for (address, count) in main_having(Need::Coverage)?.instruction_counts() {
                writeln!(out, "{address:#x} {count}")?;
            }
        }
        Format::Folded(weight) => folded::write(weighed(weight)?, weight, 0.0, out)?,
        Format::FlameGraph(weight) => {
            let weight = weight.unwrap_or(profile.best_weight());
            flame_graph::write(weighed(weight)?, weight, out)?;
        }
        Format::Callgrind => callgrind::write(having(Need::Flow)?, out)?,
        Format::Pprof => pprof::write(having(Need::Calls)?, out)?,
        Format::Lcov => lcov::write(having(Need::Coverage)?, out)?,
        Format::Gmon => gmon::write(&Original::new(main_having(Need::Calls)?), out)?,
        Format::Drcov => drcov::write(having(Need::Coverage)?, out)?,
        Format::Bolt => bolt::write(&Original::new(main_having(Need::Flow)?), out)?,
        Format::CallGraphOrder => call_graph_order::write(&Original::new(main_having(Need::Calls)?), out)?,
    }
    Ok(())
}

fn lacks(object: &Object, what: &'static str, remedy: &'static str) -> Error {
    Error::Lacks { binary: object.path.clone(), what, remedy }
}

fn code_of<'o, 'a>(original: &'o Original<'a>) -> Result<&'o Code<'a>> {
    original
        .code()
        .ok_or_else(|| lacks(original.object, "readable ELF headers", "pass the rewritten file with --binary"))
}
