//! A flame graph, drawn by the `inferno` crate.

use std::io::{self, Write};

use inferno::flamegraph::{self, Options};

use super::folded;
use crate::model::{Profile, Weight};

/// A fiftieth of a pixel. Zooming in still finds detail, and the image stays small.
const LEAST_SHARE: f64 = 2e-5;

pub(super) fn write(profile: &Profile, weight: Weight<'_>, out: &mut dyn Write) -> io::Result<()> {
    let mut stacks = Vec::new();
    folded::write(profile, weight, LEAST_SHARE, &mut stacks)?;
    let stacks = crate::names::fit_for_xml(&String::from_utf8_lossy(&stacks));
    let stacks = if stacks.is_empty() { "[nothing was counted] 1" } else { &stacks };
    let mut options = Options::default();
    options.title = (0..profile.objects.len())
        .map(|position| crate::printable(&profile.object_name(position)).into_owned())
        .collect::<Vec<_>>()
        .join(", ");
    options.count_name = weight.unit().into();
    options.deterministic = true;
    options.min_width = 0.0;
    flamegraph::from_lines(&mut options, stacks.lines(), out)
}
