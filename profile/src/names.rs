//! Choosing routines by name, and fitting text from binaries into pages.

pub(crate) use eelrs_map::lasting_name;
use eelrs_map::routine_name;
use regex::Regex;

/// Whether `pattern` matches anywhere in a routine's mangled or demangled name.
pub fn name_matches(pattern: &Regex, symbol: Option<&str>, address: u64) -> bool {
    symbol.is_some_and(|symbol| pattern.is_match(symbol)) || pattern.is_match(&routine_name(symbol, address))
}

/// `text` without the two code points that are printable, but no characters in XML.
pub(crate) fn fit_for_xml(text: &str) -> String {
    text.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

/// The first `length` characters of `text`.
pub(crate) fn shortened(text: &str, length: usize) -> String {
    text.char_indices().nth(length).map_or_else(|| text.into(), |(end, _)| format!("{}…", &text[..end]))
}

/// `text`, [shortened], with single spaces between its words.
pub(crate) fn on_one_line(text: &str, length: usize) -> String {
    shortened(&text.split_whitespace().collect::<Vec<_>>().join(" "), length)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_either_spelling_or_the_address() {
        let matches = |pattern, symbol| name_matches(&Regex::new(pattern).unwrap(), symbol, 0x1139);
        assert!(matches("space::foo", Some("_ZN5space3fooEii")));
        assert!(matches("^_ZN5space", Some("_ZN5space3fooEii")));
        assert!(matches("^sub_1139$", None));
        assert!(!matches("1139", Some("main")));
    }
}
