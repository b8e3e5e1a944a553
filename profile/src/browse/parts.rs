//! The parts of the source that the page lists beside routines. Rows are arrays, which `page/data.js` gives names.

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::index::Entry;
use super::shown;
use crate::attribution::{Account, Attribution};
use crate::coverage::Filter;
use crate::names::on_one_line;

/// Of each kind.
const MOST_PARTS: usize = 3000;
const LONGEST_TEXT: usize = 120;

#[derive(Serialize)]
pub(super) struct Parts {
    inlined: Vec<PartRow>,
    lines: Vec<PartRow>,
    /// The page opens with the inlined functions.
    shows_inlined: bool,
}

/// Name, remark, instructions, and the routine and block of the costliest of those.
#[derive(Serialize)]
struct PartRow(String, String, u64, usize, usize);

impl Parts {
    pub fn new(attribution: &Attribution<'_, '_>, entries: &[Entry<'_, '_>], shows_inlined: bool) -> Self {
        let numbers: FxHashMap<_, _> = entries.iter().map(Entry::key).zip(0..).collect();
        let row = |name: &str, remark: &dyn Fn(&Entry<'_, '_>) -> String, account: &Account<'_>| {
            let number: usize = *numbers.get(&account.costliest.routine)?;
            let mut blocks = entries[number].routine().blocks.iter();
            let block =
                blocks.position(|it| account.costliest.address.wrapping_sub(it.address) < it.size()).unwrap_or(0);
            Some(PartRow(shown(name), shown(&remark(&entries[number])), account.cost.executed, number, block))
        };
        let inlined = attribution.inlined().functions.into_iter().filter_map(|account| {
            let host = |entry: &Entry<'_, '_>| format!("in {}", entry.routine().display_name());
            row(&account.costliest.function_name(), &host, &account)
        });
        let lines = attribution.lines(Filter::default()).into_iter().filter_map(|(line, account)| {
            let text = |entry: &Entry<'_, '_>| {
                on_one_line(
                    &entry.original.lines.text(line, account.costliest.address).unwrap_or_default(),
                    LONGEST_TEXT,
                )
            };
            row(&line.brief(), &text, &account)
        });
        Self { inlined: inlined.take(MOST_PARTS).collect(), lines: lines.take(MOST_PARTS).collect(), shows_inlined }
    }
}
