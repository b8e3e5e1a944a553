//! Profiles in the formats of other tools.

mod folded;

use std::io::Write;

use crate::Result;
use crate::model::{Need, Profile};

/// What [`write`] can produce.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// A line `0xADDRESS COUNT` for each original instruction of the [main object](Profile::main_object) that ran.
    Instructions,
    /// A line `outer;inner;leaf CALLS` for each calling context, as flame graph tools read them.
    Folded,
}

/// Writes `profile` in `format`. If the profile cannot give that format, nothing is written.
pub fn write(profile: &Profile, format: Format, out: &mut dyn Write) -> Result<()> {
    match format {
        Format::Instructions => {
            let object = profile.main_object()?;
            Need::Paths.check(&object.path, &object.map)?;
            for (address, count) in object.instruction_counts() {
                writeln!(out, "{address:#x} {count}")?;
            }
        }
        Format::Folded => {
            profile.require(Need::Contexts)?;
            folded::write(profile, out)?;
        }
    }
    Ok(())
}
