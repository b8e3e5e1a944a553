//! Names of routines, and text that comes out of files we did not write.

use std::borrow::Cow;
use std::fmt::{self, Write};

use regex::Regex;

/// Longer symbols stay mangled.
const MAX_SYMBOL: usize = 4096;
/// Back-references let a short symbol expand exponentially, so demangling gives up after this many bytes.
const MAX_DEMANGLED: usize = 16 << 10;

/// The C++ or Rust name that `symbol` stands for, or else `symbol` itself.
pub fn demangle(symbol: &str) -> Cow<'_, str> {
    if symbol.len() > MAX_SYMBOL || !(symbol.starts_with("_Z") || symbol.starts_with("_R")) {
        return symbol.into();
    }
    let (mangled, version) = symbol.split_at(symbol.find('@').unwrap_or(symbol.len()));
    let mut name = BoundedText(String::new());
    // Rust's older scheme is a subset of C++'s, so it goes first.
    let written = match rustc_demangle::try_demangle(mangled) {
        Ok(rust) => write!(name, "{rust:#}").is_ok(),
        Err(_) => cpp_demangle::Symbol::new(mangled)
            .is_ok_and(|cpp| cpp.structured_demangle(&mut name, &cpp_demangle::DemangleOptions::new()).is_ok()),
    };
    if written { (name.0 + version).into() } else { symbol.into() }
}

struct BoundedText(String);

impl Write for BoundedText {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_DEMANGLED {
            return Err(fmt::Error);
        }
        self.0.write_str(text)
    }
}

/// What users call a routine: its demangled symbol, or `sub_` and its address if it has none.
pub fn routine_name(symbol: Option<&str>, address: u64) -> Cow<'_, str> {
    symbol.map_or_else(|| format!("sub_{address:x}").into(), demangle)
}

/// Whether `pattern` matches anywhere in a routine's mangled or demangled name.
pub fn name_matches(pattern: &Regex, symbol: Option<&str>, address: u64) -> bool {
    symbol.is_some_and(|symbol| pattern.is_match(symbol)) || pattern.is_match(&routine_name(symbol, address))
}

/// `text` with escapes for the characters that could steer a terminal, break a line or reorder what is shown.
pub fn printable(text: &str) -> Cow<'_, str> {
    fn is_unsafe(c: char) -> bool {
        c.is_control()
            || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    }
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut escaped = String::new();
    for c in text.chars() {
        if is_unsafe(c) { escaped.extend(c.escape_default()) } else { escaped.push(c) }
    }
    escaped.into()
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
    fn demangles_cpp_and_rust() {
        assert_eq!(demangle("_ZN5space3fooEii"), "space::foo(int, int)");
        assert_eq!(demangle("_Z3foov@@V1"), "foo()@@V1");
        assert_eq!(demangle("_ZN4core3fmt5write17h0123456789abcdefE"), "core::fmt::write");
        assert_eq!(demangle("_RNvC5crate4main"), "crate::main");
    }

    #[test]
    fn leaves_other_names_alone() {
        for name in ["main", "i", "_Z", "_Reset", ""] {
            assert_eq!(demangle(name), name);
        }
    }

    #[test]
    fn gives_up_on_deep_and_explosive_symbols() {
        let deep = format!("_Z1f{}i", "P".repeat(3000));
        // Each parameter is a template of the one before it, twice.
        let doublings = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ".chars().map(|n| format!("S_IS{n}_S{n}_E"));
        let explosive = format!("_Z1f1AIiiE{}", doublings.collect::<String>());
        for symbol in [deep, explosive] {
            assert_eq!(demangle(&symbol), symbol);
        }
    }

    #[test]
    fn patterns_match_either_spelling_or_the_address() {
        let matches = |pattern, symbol| name_matches(&Regex::new(pattern).unwrap(), symbol, 0x1139);
        assert!(matches("space::foo", Some("_ZN5space3fooEii")));
        assert!(matches("^_ZN5space", Some("_ZN5space3fooEii")));
        assert!(matches("^sub_1139$", None));
        assert!(!matches("1139", Some("main")));
    }

    #[test]
    fn escapes_what_would_steer_a_terminal() {
        assert_eq!(printable("a\x1b[2J\n\u{9b}\u{202e}é"), r"a\u{1b}[2J\n\u{9b}\u{202e}é");
    }
}
