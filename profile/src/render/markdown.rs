//! Tables and text in GitHub's Markdown.

use std::io::{self, Write};

use super::text::{Column, Table};
use crate::names::shortened;
use crate::printable;

const LONGEST_CELL: usize = 100;

/// `text` as code, in which nothing is markup, a link or a mention.
pub fn code(text: &str) -> String {
    let longest_run = text.split(|letter| letter != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run + 1);
    let padding = if longest_run > 0 { " " } else { "" };
    format!("{fence}{padding}{}{padding}{fence}", printable(text))
}

/// Writes `table` without its empty columns, and an empty line.
pub fn table(table: &Table, out: &mut dyn Write) -> io::Result<()> {
    let is_used = |&index: &usize| table.rows.iter().any(|row| !row[index].is_empty());
    let used: Vec<usize> = (0..table.columns.len()).filter(is_used).collect();
    let is_number = |index: usize| matches!(table.columns[index], Column::Number(_));
    let mut line = |cell: &dyn Fn(usize) -> String| {
        writeln!(out, "| {} |", used.iter().map(|&index| cell(index)).collect::<Vec<_>>().join(" | "))
    };
    line(&|index| table.titles[index].clone())?;
    line(&|index| if is_number(index) { "--:" } else { "---" }.into())?;
    for row in &table.rows {
        line(&|index| if is_number(index) || row[index].is_empty() { row[index].clone() } else { cell(&row[index]) })?;
    }
    writeln!(out)
}

/// A bar would end the cell even within code, and a backslash before it would undo its escape.
fn cell(text: &str) -> String {
    code(&shortened(text, LONGEST_CELL)).replace("\\|", "\\ |").replace('|', "\\|")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_text() {
        assert_eq!(cell("operator|(<b>, @all)"), r"`operator\|(<b>, @all)`");
        assert_eq!(cell("lib`f\\|\n"), r"`` lib`f\ \|\n ``");
    }
}
