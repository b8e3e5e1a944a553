//! The lists that `--select` reads: the JSON of a report, a table with a header, or lines of `FUNCTION ID`.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail};
use serde::Deserialize;

/// Enough for a report of a few hundred thousand paths, and an end to `/dev/zero`.
const LARGEST_LIST: u64 = 256 << 20;

/// What spreadsheets and people put between fields, besides white space.
const DELIMITERS: [u8; 4] = *b"\t,;|";
const QUOTES: [char; 6] = ['"', '\'', '“', '”', '‘', '’'];
const SPREADSHEET_ERRORS: [&str; 7] = ["#N/A", "#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"];
const FUNCTION_HEADINGS: [&str; 5] = ["function", "routine", "symbol", "name", "function name"];
const ID_HEADINGS: [&str; 4] = ["id", "path", "path id", "path_id"];

/// A path as a list names it.
#[derive(Debug, Default, Deserialize, PartialEq)]
pub(super) struct Entry {
    /// Where in the list it is.
    #[serde(skip)]
    pub place: String,
    /// The rewritten file, where a report was of several.
    pub object: Option<String>,
    pub function: String,
    pub symbol: Option<String>,
    /// Of the routine.
    pub address: Option<String>,
    pub id: String,
    pub blocks: Option<Vec<String>>,
}

pub(super) fn read(path: &Path) -> Result<Vec<Entry>> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(LARGEST_LIST + 1).read_to_end(&mut bytes)? as u64 > LARGEST_LIST {
        bail!("it has more than {} MiB; list fewer paths, as with `report --top`", LARGEST_LIST >> 20);
    }
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    if text.contains('\0') {
        bail!("it is not text; save it as UTF-8, with lines of `FUNCTION ID`");
    }
    let entries = if is_json(&text) { json_entries(&text)? } else { text_entries(&text)? };
    if entries.is_empty() {
        bail!("it lists no path; give a line `FUNCTION ID` for each, as `eelrs report --view paths` shows them");
    }
    Ok(entries)
}

/// A demangled name may start with a brace too, as `{lambda()#1}` does.
fn is_json(text: &str) -> bool {
    text.trim_start().strip_prefix('{').is_some_and(|rest| !rest.starts_with(char::is_alphabetic))
}

fn json_entries(text: &str) -> Result<Vec<Entry>> {
    #[derive(Deserialize)]
    struct Report {
        paths: Vec<Entry>,
    }
    let Report { mut paths } =
        serde_json::from_str(text).context("it is not what `eelrs report --view paths --json` prints")?;
    for (number, entry) in (1..).zip(&mut paths) {
        entry.place = format!("path {number}");
    }
    Ok(paths)
}

fn text_entries(text: &str) -> Result<Vec<Entry>> {
    let text = text.replace("\r\n", "\n");
    let lines: Vec<_> = text.split(['\n', '\r']).map(without_comment).collect();
    // Whatever is above a header is a title, unless it lists a path.
    let mut titles = lines.iter().take_while(|line| last_field(line).is_none_or(|(_, id)| parse_id(id).is_none()));
    let header = titles.position(|line| Header::of(line).is_some());
    let mut columns = Header::Plain;
    let mut entries = Vec::new();
    for (index, line) in lines.iter().enumerate().skip(header.unwrap_or(0)) {
        if line.chars().all(|c| is_separator(c) || c == '"') {
            continue;
        }
        // Lists that were joined have a header each.
        if let Some(header) = Header::of(line) {
            columns = header;
            continue;
        }
        let place = format!("line {}", index + 1);
        let Some((name, id)) = columns.split(line) else {
            bail!("{place}: expected a function and a path id, such as `main 0:3`");
        };
        let (object, function) = match name.split_once('`') {
            Some((object, function)) => (Some(object.to_owned()), function.to_owned()),
            None => (None, name),
        };
        entries.push(Entry { place, object, function, id, ..Entry::default() });
    }
    Ok(entries)
}

/// A `#` within a word belongs to it, as in `{lambda()#1}`. Nor does a cell such as `#N/A` hide the rest of its row.
fn without_comment(line: &str) -> &str {
    let starts_word = |at: usize| line[..at].chars().last().is_none_or(|c| c.is_whitespace() || c == '"');
    let is_cell = |at: usize| SPREADSHEET_ERRORS.iter().any(|error| line[at..].starts_with(error));
    let comment = line.match_indices('#').map(|(at, _)| at).find(|&at| starts_word(at) && !is_cell(at));
    &line[..comment.unwrap_or(line.len())]
}

/// The two numbers of an id such as `0:3`.
pub(super) fn parse_id(text: &str) -> Option<(u32, u64)> {
    let (end, number) = text.split_once(':')?;
    Some((end.parse().ok()?, number.parse().ok()?))
}

/// Where the lines have their two fields.
#[derive(Clone, Copy)]
enum Header {
    /// The id is last, and all before it is the function, in which there may be spaces and commas.
    Plain,
    /// In these columns of a delimited table that has others too, or has the id first.
    Table { delimiter: u8, function: usize, id: usize },
}

impl Header {
    fn of(line: &str) -> Option<Self> {
        let is_among = |field: &str, headings: &[&str]| headings.iter().any(|it| it.eq_ignore_ascii_case(field));
        // Only a header lacks the colon of an id, so most lines are not parsed twice.
        if line.contains(':') {
            return None;
        }
        for delimiter in DELIMITERS {
            let fields = fields(line, delimiter);
            let find = |headings: &[&str]| fields.iter().position(|field| is_among(field, headings));
            if let (Some(function), Some(id)) = (find(&FUNCTION_HEADINGS), find(&ID_HEADINGS)) {
                let is_plain = function < id && fields.iter().filter(|field| !field.is_empty()).count() == 2;
                return Some(if is_plain { Self::Plain } else { Self::Table { delimiter, function, id } });
            }
        }
        let (function, id) = last_field(line)?;
        (is_among(&function, &FUNCTION_HEADINGS) && is_among(id, &ID_HEADINGS)).then_some(Self::Plain)
    }

    /// The function and the id.
    fn split(self, line: &str) -> Option<(String, String)> {
        match self {
            Self::Plain => last_field(line).map(|(function, id)| (function, id.to_owned())),
            Self::Table { delimiter, function, id } => {
                let fields = fields(line, delimiter);
                let filled = |column: usize| fields.get(column).filter(|field| !field.is_empty()).cloned();
                filled(function).zip(filled(id))
            }
        }
    }
}

fn is_separator(c: char) -> bool {
    c.is_whitespace() || u8::try_from(c).is_ok_and(|byte| DELIMITERS.contains(&byte))
}

/// All that is before the last field, and that field, without their quotes.
fn last_field(line: &str) -> Option<(String, &str)> {
    let (before, last) = line.trim_end_matches(|c| is_separator(c) || c == '"').rsplit_once(is_separator)?;
    // `operator,` and `operator|` end in a delimiter only without their parameters, so they are named with those.
    let before = before.trim_matches(is_separator);
    let quoted = before.strip_prefix(QUOTES).and_then(|rest| rest.strip_suffix(QUOTES));
    let function = quoted.map_or(before.to_owned(), |name| name.trim().replace("\"\"", "\""));
    (!function.is_empty()).then_some((function, last.trim_matches(QUOTES)))
}

fn fields(line: &str, delimiter: u8) -> Vec<String> {
    let mut reader = csv::ReaderBuilder::new().has_headers(false).delimiter(delimiter).from_reader(line.as_bytes());
    let record = reader.records().next().and_then(Result::ok).unwrap_or_default();
    record.iter().map(|field| field.trim().trim_matches(QUOTES).to_owned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(text: &str) -> Vec<(String, String)> {
        text_entries(text).unwrap().into_iter().map(|entry| (entry.function, entry.id)).collect()
    }

    #[test]
    fn a_name_keeps_its_spaces_commas_and_hashes() {
        let name = "f(int, char const*)::{lambda()#1}::operator()() const";
        for text in [
            format!("{name} 1:2"),
            format!("{name},1:2,,"),
            format!("\"{name}\";\"1:2\"\r\n;\r\n"),
            format!("Hot paths\n\nFunction\tPath ID\n{name}\t1:2 # the hottest"),
            format!("count;id;function\n#N/A;1:2;{name}\n#5;0:0;g"),
            format!("sep=,\ncount,id,function\n\"1,000\",1:2,\"{name}\"\n"),
        ] {
            assert_eq!(listed(&text), [(name.into(), "1:2".into())], "{text}");
        }
    }

    #[test]
    fn no_path_above_a_header_is_taken_for_a_title() {
        assert_eq!(listed("f 0:1\nfunction,path\ng,0:2"), [("f".into(), "0:1".into()), ("g".into(), "0:2".into())]);
    }
}
