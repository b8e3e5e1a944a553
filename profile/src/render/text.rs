//! Tables and numbers for people. Everything that a [`Page`] writes is made [`printable`] first.

use std::borrow::Cow;
use std::io::{self, Write};

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::printable;

const INDENT: &str = "  ";
const GAP: &str = "  ";
/// No column is cut to less than this, however narrow the terminal.
const NARROWEST_CUT: usize = 16;
/// Where nothing is cut, a longer cell pushes the rest of its own row aside rather than widen its column.
const WIDEST_PADDING: usize = 72;
const BOLD: &str = "1";
const FAINT: &str = "2";
const CYAN: &str = "36";

/// What text is fitted to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terminal {
    /// Cells in a line. A wide character takes two, and a combining one none.
    pub width: usize,
    /// It shows colour, and the user wants it.
    pub color: bool,
}

/// A column, by how it is aligned and cut, with its title.
#[derive(Clone, Copy, Debug)]
pub enum Column {
    /// Aligned right, never cut.
    Number(&'static str),
    /// Aligned left, never cut.
    Text(&'static str),
    /// Loses its end when the line is too long.
    Name(&'static str),
    /// Loses whole words from its middle when the line is too long.
    Steps(&'static str),
    /// Holds a [`bar`].
    Bar,
}

/// Rows of cells. A column whose cells are all empty is not shown.
#[derive(Debug)]
pub struct Table {
    pub(super) columns: Vec<Column>,
    pub(super) titles: Vec<String>,
    pub(super) rows: Vec<Vec<String>>,
}

impl Table {
    /// A table of these rows.
    pub fn new<const N: usize>(columns: [Column; N], rows: impl IntoIterator<Item = [String; N]>) -> Self {
        let safe = |cell: String| if let Cow::Owned(escaped) = printable(&cell) { escaped } else { cell };
        let rows = rows.into_iter().map(|row| row.map(safe).into()).collect();
        Self { columns: columns.into(), titles: columns.map(|column| column.title().into()).into(), rows }
    }

    /// Puts columns of numbers before the one with the index `at`. Each row gets a cell for each of the `titles`.
    #[must_use]
    pub fn with_numbers(mut self, at: usize, titles: Vec<String>, cells: impl Iterator<Item = Vec<String>>) -> Self {
        self.columns.splice(at..at, titles.iter().map(|_| Column::Number("")));
        self.titles.splice(at..at, titles.iter().map(|title| printable(title).into_owned()));
        for (row, cells) in self.rows.iter_mut().zip(cells) {
            row.splice(at..at, cells);
        }
        self
    }

    /// How many rows it has.
    pub fn row_count(&self) -> usize {
        self.rows.len()
    }

    /// The width of each column, or zero if it is empty.
    fn widths(&self, line: Option<usize>) -> Vec<usize> {
        let natural = |(index, title): (usize, &String)| {
            let widest = self.rows.iter().map(|row| row[index].width()).max().unwrap_or(0);
            if widest == 0 { 0 } else { widest.max(title.width()).min(line.unwrap_or(WIDEST_PADDING)) }
        };
        let mut widths: Vec<_> = self.titles.iter().enumerate().map(natural).collect();
        let used: usize = widths.iter().filter(|&&width| width > 0).map(|width| width + GAP.len()).sum();
        for _ in 0..line.map_or(0, |line| (INDENT.len() + used).saturating_sub(GAP.len() + line)) {
            let cuttable = widths.iter_mut().zip(&self.columns).filter(|(_, column)| column.can_be_cut());
            match cuttable.map(|(width, _)| width).max() {
                Some(widest) if *widest > NARROWEST_CUT => *widest -= 1,
                _ => break,
            }
        }
        widths
    }
}

impl Column {
    fn title(self) -> &'static str {
        match self {
            Self::Number(title) | Self::Text(title) | Self::Name(title) | Self::Steps(title) => title,
            Self::Bar => "",
        }
    }

    fn can_be_cut(self) -> bool {
        matches!(self, Self::Name(_) | Self::Steps(_))
    }

    fn cut(self, text: &str, width: usize) -> Cow<'_, str> {
        match self {
            _ if text.width() <= width => text.into(),
            Self::Name(_) => without_end(text, width).into(),
            Self::Steps(_) => without_middle(text, width).into(),
            Self::Number(_) | Self::Text(_) | Self::Bar => text.into(),
        }
    }
}

/// Keeps as many characters as fit, each with its combining marks.
fn without_end(text: &str, width: usize) -> String {
    let mut kept = String::new();
    let mut used = 1;
    for character in text.chars() {
        used += character.width().unwrap_or(0);
        if used > width {
            break;
        }
        kept.push(character);
    }
    kept + "…"
}

/// Keeps as many words as fit, from the two ends in turn.
fn without_middle(text: &str, width: usize) -> String {
    let words: Vec<_> = text.split(' ').collect();
    let mut head = 0;
    let mut tail = words.len();
    let mut used = 1;
    while head < tail {
        let from_head = head <= words.len() - tail;
        used += words[if from_head { head } else { tail - 1 }].width() + 1;
        if used > width {
            break;
        }
        if from_head {
            head += 1;
        } else {
            tail -= 1;
        }
    }
    [&words[..head], &["…"], &words[tail..]].concat().join(" ")
}

/// Writes text, fitted to a terminal if there is one.
pub struct Page<'a> {
    out: &'a mut dyn Write,
    terminal: Option<Terminal>,
}

impl<'a> Page<'a> {
    /// Without a terminal, nothing is cut or coloured.
    pub fn new(out: &'a mut dyn Write, terminal: Option<Terminal>) -> Self {
        Self { out, terminal }
    }

    /// Writes a plain line.
    pub fn line(&mut self, text: &str) -> io::Result<()> {
        writeln!(self.out, "{}", self.fit(&printable(text), 0))
    }

    /// Writes a line that loses words from its middle if it is too long.
    pub fn steps(&mut self, text: &str) -> io::Result<()> {
        let room = self.terminal.map_or(usize::MAX, |terminal| terminal.width.max(NARROWEST_CUT));
        writeln!(self.out, "{}", Column::Steps("").cut(&printable(text), room))
    }

    /// Writes a line that starts in bold.
    pub fn heading(&mut self, title: &str, rest: &str) -> io::Result<()> {
        let title = printable(title);
        let rest = printable(rest);
        let title = self.fit(&title, NARROWEST_CUT);
        writeln!(self.out, "{}{}", self.paint(BOLD, &title), self.fit(&rest, title.width()))
    }

    /// Writes a faint line.
    pub fn note(&mut self, text: &str) -> io::Result<()> {
        writeln!(self.out, "{}", self.paint(FAINT, &printable(text)))
    }

    /// Says that this many rows are not shown, if any.
    pub fn more(&mut self, hidden: usize) -> io::Result<()> {
        if hidden == 0 {
            Ok(())
        } else {
            self.note(&format!("… and {} more (--top 0 shows all)", grouped(hidden as u64)))
        }
    }

    /// Writes the titles and the rows, or nothing if there are no rows.
    pub fn table(&mut self, table: &Table) -> io::Result<()> {
        if table.rows.is_empty() {
            return Ok(());
        }
        let widths = table.widths(self.terminal.map(|terminal| terminal.width));
        let titles = self.row(table, &widths, table.titles.iter().map(String::as_str));
        writeln!(self.out, "{}", self.paint(FAINT, &titles))?;
        for row in &table.rows {
            writeln!(self.out, "{}", self.row(table, &widths, row.iter().map(String::as_str)))?;
        }
        Ok(())
    }

    fn row<'c>(&self, table: &Table, widths: &[usize], cells: impl Iterator<Item = &'c str>) -> String {
        let mut line = String::from(INDENT);
        for ((cell, &column), &width) in cells.zip(&table.columns).zip(widths).filter(|&(_, &width)| width > 0) {
            let cell = if self.terminal.is_some() { column.cut(cell, width) } else { cell.into() };
            let padding = " ".repeat(width.saturating_sub(cell.width()));
            line += &match column {
                Column::Number(_) => format!("{padding}{cell}"),
                Column::Bar if !cell.is_empty() => self.paint(CYAN, &format!("{cell}{padding}")),
                _ => format!("{cell}{padding}"),
            };
            line += GAP;
        }
        line.truncate(line.trim_end().len());
        line
    }

    /// Cuts `text` to what is left of a line.
    fn fit<'t>(&self, text: &'t str, used: usize) -> Cow<'t, str> {
        let room = self.terminal.map_or(usize::MAX, |terminal| terminal.width.saturating_sub(used).max(NARROWEST_CUT));
        Column::Name("").cut(text, room)
    }

    fn paint(&self, style: &str, text: &str) -> String {
        if self.terminal.is_some_and(|terminal| terminal.color) {
            format!("\x1b[{style}m{text}\x1b[0m")
        } else {
            text.into()
        }
    }
}

/// `1,234,567`.
pub fn grouped(number: u64) -> String {
    let digits = number.to_string();
    let mut text = String::new();
    for (index, digit) in digits.char_indices() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text
}

/// `1.25 ms`, from nanoseconds.
pub fn duration(nanoseconds: f64) -> String {
    scaled(nanoseconds, 1000.0, &["ns", "µs", "ms", "s"])
}

/// `12.5 MiB`.
pub fn bytes(bytes: u64) -> String {
    scaled(bytes as f64, 1024.0, &["B", "KiB", "MiB", "GiB"])
}

/// Three digits, in the first of the `units` that needs no more.
fn scaled(value: f64, step: f64, units: &[&str]) -> String {
    match (value, units) {
        (999.5.., [_, _, ..]) => scaled(value / step, step, &units[1..]),
        (0.0 | 99.95.., _) => format!("{value:.0} {}", units[0]),
        (9.995.., _) => format!("{value:.1} {}", units[0]),
        _ => format!("{value:.2} {}", units[0]),
    }
}

/// `1 routine`, `1,024 routines`, `2 processes`.
pub fn counted(number: u64, noun: &str) -> String {
    let ending = match number {
        1 => "",
        _ if noun.ends_with('s') || noun.ends_with("ch") => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", grouped(number))
}

/// `12.3%`. Rounding never makes a part look like all or nothing.
pub fn percent(part: u64, whole: u64) -> String {
    let share = 100.0 * part as f64 / whole as f64;
    match part {
        0 => "0%".into(),
        _ if part >= whole => "100%".into(),
        _ if share < 0.1 => "<0.1%".into(),
        _ => format!("{:.1}%", share.min(99.9)),
    }
}

/// A bar of up to ten characters, for a [`Column::Bar`].
pub fn bar(part: u64, whole: u64) -> String {
    const PARTIAL: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
    let eighths = (80.0 * part.min(whole) as f64 / whole.max(1) as f64).round() as usize;
    "█".repeat(eighths / 8) + PARTIAL[eighths % 8]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(terminal: Option<Terminal>) -> String {
        let columns = [Column::Number("n"), Column::Text("empty"), Column::Name("name"), Column::Steps("steps")];
        let rows = [["1,000", "", "a_name_of_some_length\x1b", "one two three four five six"], ["7", "", "f", "one"]];
        let mut out = Vec::new();
        Page::new(&mut out, terminal).table(&Table::new(columns, rows.map(|row| row.map(String::from)))).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn cuts_only_for_a_terminal() {
        assert!(render(None).contains(r"  1,000  a_name_of_some_length\u{1b}  one two three four five six"));
        let fitted = render(Some(Terminal { width: 43, color: false }));
        let expected = [
            "      n  name              steps",
            "  1,000  a_name_of_some_…  one two … six",
            "      7  f                 one",
        ];
        assert_eq!(fitted.lines().collect::<Vec<_>>(), expected);
    }

    #[test]
    fn wide_and_combining_characters_keep_the_columns_straight() {
        let render = |terminal| {
            let names = ["関数を呼び出す回数を数える", "re\u{301}sume\u{301}", "abcdefghijklmno\u{301}pqrstuvwxyz"];
            let rows = names.map(|name| [name.to_owned(), "1".to_owned()]);
            let mut out = Vec::new();
            let table = Table::new([Column::Name("name"), Column::Number("n")], rows);
            Page::new(&mut out, terminal).table(&table).unwrap();
            String::from_utf8(out).unwrap().lines().skip(1).map(String::from).collect::<Vec<_>>()
        };
        let whole = [
            "  関数を呼び出す回数を数える  1",
            "  re\u{301}sume\u{301}                      1",
            "  abcdefghijklmno\u{301}pqrstuvwxyz  1",
        ];
        assert_eq!(render(None), whole);
        // The eighth wide character would take the place of the ellipsis, and the accent stays with its letter.
        let cut = ["  関数を呼び出す…   1", "  re\u{301}sume\u{301}            1", "  abcdefghijklmno\u{301}…  1"];
        assert_eq!(render(Some(Terminal { width: 21, color: false })), cut);
    }

    #[test]
    fn formats_numbers() {
        assert_eq!([0, 999, 1000, 1_234_567].map(grouped), ["0", "999", "1,000", "1,234,567"]);
        assert_eq!([1, 2].map(|number| counted(number, "process")), ["1 process", "2 processes"]);
        let shares = [0, 1, 12_345, 99_999, 100_000].map(|part| percent(part, 100_000));
        assert_eq!(shares, ["0%", "<0.1%", "12.3%", "99.9%", "100%"]);
        assert_eq!(
            [0.0, 0.25, 999.7, 12_340_000.0, 4e12].map(duration),
            ["0 ns", "0.25 ns", "1.00 µs", "12.3 ms", "4000 s"]
        );
        assert_eq!([bar(0, 0), bar(1, 4)], ["", "██▌"]);
    }
}
