//! The hot path browser: one HTML page that holds its data, its style and its scripts.
//!
//! The page parses its `index` at once, and a routine's `listing` when that is chosen. Text from a binary reaches
//! it only inside JSON, and its scripts only ever put that into text nodes.

mod index;
mod listing;
mod parts;

use std::io::{self, Write};

use serde::Serialize;

use crate::attribution::Attribution;
use crate::diff::Comparison;
use crate::model::{Need, Profile};
use crate::names::shortened;
use crate::original::Original;
use crate::report::Options;
use crate::{Result, printable};
use index::{Entry, Index};
use listing::Listing;
use parts::Parts;

/// The routines get listings, hottest first, as long as these stay within so many bytes.
const LISTING_BUDGET: usize = 13_000_000;
const LONGEST_TEXT: usize = 300;

const PAGE: &str = include_str!("page/page.html");
const STYLE: &str = include_str!("page/style.css");
const SCRIPTS: [&str; 10] = [
    include_str!("page/text.js"),
    include_str!("page/data.js"),
    include_str!("page/list.js"),
    include_str!("page/tables.js"),
    include_str!("page/layout.js"),
    include_str!("page/graph.js"),
    include_str!("page/code.js"),
    include_str!("page/flame.js"),
    include_str!("page/address.js"),
    include_str!("page/app.js"),
];

/// Writes the page for `profile`, with how it differs from `baseline`. Of the options, it heeds `function` and `inlined`.
pub fn write(profile: &Profile, baseline: Option<&Profile>, options: &Options, out: &mut dyn Write) -> Result<()> {
    profile.require(Need::Calls)?;
    let originals = [baseline.map(Original::all).unwrap_or_default(), Original::all(profile)];
    let comparison = baseline.map(|baseline| Comparison::new([baseline, profile], &originals)).transpose()?;
    let entries = Entry::all(&originals[1], comparison.as_ref(), options);

    let (head, body) = PAGE.split_once("<!-- style -->").expect("the page has a place for its style");
    write!(out, "{head}<style>\n{STYLE}</style>{body}")?;
    write_data("index", &as_json(&Index::new(profile, &originals[1], &entries, comparison.as_ref()))?, out)?;
    let attribution = Attribution::new(profile, &originals[1]);
    write_data("parts", &as_json(&Parts::new(&attribution, &entries, options.inlined))?, out)?;
    let mut room = LISTING_BUDGET;
    for (number, entry) in entries.iter().enumerate().filter(|(_, entry)| entry.is_selected) {
        // No instruction takes less than a few bytes, so this spares making most of the listings that cannot fit.
        if (1..room as u64 / 4).contains(&entry.routine().size)
            && entry.original.object.has(Need::Flow)
            && !entry.routine().blocks.is_empty()
        {
            let json = as_json(&Listing::new(entry, &attribution))?;
            if let Some(rest) = room.checked_sub(json.len()) {
                write_data(&format!("listing-{number}"), &json, out)?;
                room = rest;
            }
        }
    }
    Ok(writeln!(out, "<script>\n\"use strict\";\n{}</script>\n</body>\n</html>", SCRIPTS.join("\n"))?)
}

/// Without a `<`, nothing in it can end its element or start a comment.
fn as_json(value: &impl Serialize) -> io::Result<String> {
    Ok(serde_json::to_string(value)?.replace('<', "\\u003c"))
}

fn write_data(id: &str, json: &str, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "<script type=\"application/json\" id=\"{id}\">{json}</script>")
}

/// Text from a binary, made printable and cut to a length that keeps the page small.
fn shown(text: &str) -> String {
    shortened(&printable(text), LONGEST_TEXT)
}
