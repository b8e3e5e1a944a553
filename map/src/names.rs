//! Names of routines, and text that comes out of files we did not write.

use std::borrow::Cow;
use std::fmt::{self, Write};

use cpp_demangle::DemangleOptions;

/// Starts the symbol of the guard before a copy, which only calls from outside the new code run. With a suffix, GDB
/// would take it for a clone, and stop there too.
pub const GUARD_PREFIX: &str = "eelrs_guard.";

/// Longer symbols stay mangled.
const MAX_SYMBOL: usize = 4096;
/// Back-references let a short symbol expand exponentially, so demangling gives up after this many bytes.
const MAX_DEMANGLED: usize = 16 << 10;
/// A name that cannot be read as a whole is cut at no more places than this.
const MAX_CUTS: usize = 32;

/// The C++ or Rust name that `symbol` stands for, or else `symbol` itself.
pub fn demangle(symbol: &str) -> Cow<'_, str> {
    if symbol.len() > MAX_SYMBOL || !(symbol.starts_with("_Z") || symbol.starts_with("_R")) {
        return symbol.into();
    }
    let (mangled, version) = symbol.split_at(symbol.find('@').unwrap_or(symbol.len()));
    // Rust's older scheme is a subset of C++'s, so it goes first.
    let name = match rustc_demangle::try_demangle(mangled) {
        Ok(rust) => {
            let mut name = BoundedText(String::new());
            write!(name, "{rust:#}").ok().map(|()| name.0)
        }
        Err(_) => demangle_cpp(mangled, DemangleOptions::new()).or_else(|| abridge_cpp(mangled)),
    };
    name.map_or(symbol.into(), |name| (name + version).into())
}

fn demangle_cpp(mangled: &str, options: DemangleOptions) -> Option<String> {
    let mut name = BoundedText(String::new());
    cpp_demangle::Symbol::new(mangled).ok()?.structured_demangle(&mut name, &options).ok()?;
    Some(name.0)
}

/// As much as can be read of a C++ name, with `…` for the rest.
///
/// No crate reads the constraints that Clang has mangled since version 18, nor some expressions of GCC's. They stand
/// behind the function's own name, so the symbol is cut before them:
///
/// | symbol | cut | name |
/// |---|---|---|
/// | `_Z4halfIiEiT_QrqXplfp_Li1EE` | before the requires-clause, `Q` | `int half<int>(int) requires …` |
/// | `_ZN1a5twiceITkSt8integraliEET_S1_` | before the arguments, `I` | `a::twice<…>` |
fn abridge_cpp(mangled: &str) -> Option<String> {
    // A function that something is local to comes first: `_ZZ` FUNCTION `E` NAME.
    let function = mangled.strip_prefix("_Z")?.trim_start_matches('Z');
    let is_local = function.len() + "_Z".len() < mangled.len();
    let suffix = mangled.find('.').map_or(String::new(), |dot| format!(" [clone {}]", &mangled[dot..]));
    let before = |end: usize| format!("_Z{}", &function[..end]);

    if !is_local {
        for (end, _) in function.match_indices('Q').take(MAX_CUTS) {
            if let Some(name) = demangle_cpp(&before(end), DemangleOptions::new()).filter(|name| name.contains('(')) {
                return Some(format!("{name} requires …{suffix}"));
            }
        }
    }
    // `M` comes before a lambda in the initialiser of a variable.
    let cuts: Vec<_> = function.match_indices(['I', 'M']).take(MAX_CUTS).collect();
    // `E` closes a qualified name, and `v` stands for no parameters.
    let closings = if function.starts_with('N') { &["v", "Ev"][..] } else { &["v"] };
    let without_result = DemangleOptions::new().no_return_type();
    for &(end, letter) in cuts.iter().rev() {
        for cut in closings.iter().map(|closing| before(end) + closing) {
            let Some(name) = demangle_cpp(&cut, without_result.no_params()) else { continue };
            let is_in_name = demangle_cpp(&cut, without_result).is_some_and(|it| it.starts_with(&format!("{name}()")));
            let rest = match letter {
                "I" if is_in_name && !name.ends_with('>') => "<…>",
                "M" if is_in_name => "::…",
                _ => "(…)",
            };
            return Some(format!("{name}{rest}{}{suffix}", if is_local { "::…" } else { "" }));
        }
    }
    None
}

/// `symbol` without what differs between builds of one source: the hashes of Rust, and the numbers of clones.
///
/// `f.constprop.1` and `f.llvm.8305` become `f.constprop` and `f.llvm`.
pub fn lasting_name(symbol: &str) -> String {
    let is_number = |part: &&str| part.bytes().all(|byte| byte.is_ascii_digit());
    match rustc_demangle::try_demangle(symbol) {
        Ok(_) => demangle(symbol).into(),
        Err(_) => symbol.split('.').filter(|part| !is_number(part)).collect::<Vec<_>>().join("."),
    }
}

/// The function that `symbol` is a clone or a part of, as users call it.
pub fn base_name(mut symbol: &str) -> Cow<'_, str> {
    const SUFFIXES: [&str; 11] = [
        "__uniq",
        "argelim",
        "argprom",
        "clone",
        "cold",
        "constprop",
        "isra",
        "llvm",
        "lto_priv",
        "part",
        "specialized",
    ];
    while let Some((rest, last)) = symbol.rsplit_once('.')
        && !rest.is_empty()
        && (SUFFIXES.contains(&last) || last.bytes().all(|byte| byte.is_ascii_digit()))
    {
        symbol = rest;
    }
    demangle(symbol)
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
        assert_eq!(demangle(&deep), deep);
        assert_eq!(demangle(&explosive), "f(…)");
    }

    #[test]
    fn abridges_what_has_constraints() {
        for (symbol, name) in [
            ("_Z4halfIiEiT_QrqXplfp_Li1EE", "int half<int>(int) requires …"),
            ("_ZN1a5twiceITkSt8integraliEET_S1_", "a::twice<…>"),
            ("_Z5twiceITkSt8integraliET_S0_.cold", "twice<…> [clone .cold]"),
            ("_ZZ5twiceITkSt8integraliET_S0_ENKUlvE_clEv", "twice<…>::…"),
            ("_ZNSt4pairIPilEC2IS0_iQcl16_S_constructibleITL0__TL0_0_EEEEOT_OT0_", "std::pair<int*, long>::pair<…>"),
            ("_ZSt4swapIiENSt9enable_ifIXsrSt6__and_IJSt6__not_IT_EEE5valueEvE4typeERS3_S8_", "std::swap<…>"),
        ] {
            assert_eq!(demangle(symbol), name);
        }
    }

    #[test]
    fn lasting_names_have_no_hashes_or_numbers() {
        for (symbol, name) in [
            ("_ZN1a5judge17h0123456789abcdefE.llvm.42", "a::judge"),
            ("_RNvCs1234_1a5judge", "a::judge"),
            ("_Z1fi.constprop.1.isra.0", "_Z1fi.constprop.isra"),
            ("sha256", "sha256"),
        ] {
            assert_eq!(lasting_name(symbol), name);
        }
    }

    #[test]
    fn clones_and_parts_have_the_name_of_their_function() {
        for (symbol, name) in [
            ("_ZN1a5judge17h0123456789abcdefE.llvm.42", "a::judge"),
            ("_Z1fi.constprop.1.isra.0.cold", "f(int)"),
            ("parse.lto_priv.0.part.2", "parse"),
            ("std.fmt.format", "std.fmt.format"),
        ] {
            assert_eq!(base_name(symbol), name);
        }
    }

    #[test]
    fn escapes_what_would_steer_a_terminal() {
        assert_eq!(printable("a\x1b[2J\n\u{9b}\u{202e}é"), r"a\u{1b}[2J\n\u{9b}\u{202e}é");
    }
}
