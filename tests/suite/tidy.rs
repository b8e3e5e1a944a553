//! Keeps instruction sets out of the code that serves them all.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

use crate::support::{files_in, repository};

const NEUTRAL_CRATES: [&str; 5] = ["src", "map/src", "profile/src", "rewriter/src", "runtime/src"];

/// The runtime's entries and system layer, the table of ELF relocations and that of the tracer, as prefixes of paths.
const EXEMPT: [&str; 4] =
    ["src/launch/host.rs", "runtime/src/entry", "runtime/src/system", "rewriter/src/elf/relocations"];

/// ELF's constants and the runtime's images are named after machines. Registers and decoders have no place even there.
const NAMES_MACHINES: [&str; 2] = ["rewriter/src/elf/", "runtime/src/lib.rs"];

/// Parts of the paths of unit tests, which need a machine to test on.
const TEST_CODE: [&str; 3] = ["/tests.rs", "/tests/", "/fixtures.rs"];

fn sources(directory: &Path) -> Vec<PathBuf> {
    let expand = |path: PathBuf| if path.is_dir() { sources(&path) } else { vec![path] };
    let files = files_in(directory).into_iter().flat_map(expand);
    files.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

/// Numbered lines without comments, which may give examples, and without inline unit tests.
fn code_lines(text: &str) -> Vec<(usize, &str)> {
    let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    (1..).zip(code.lines().map(|line| line.split("//").next().unwrap())).collect()
}

#[test]
fn neutral_code_names_no_instruction_set() {
    let any_word = |words: &str| Regex::new(&format!("(?i)(^|[^a-z0-9])({words})($|[^a-z0-9])")).unwrap();
    let instructions = any_word("iced|capstone|r[abcd]x|r[sd]i|r[sbi]p|e[abcd]x|[er]flags|[xyz]mm[0-9]*");
    let machines = any_word("x86|amd64|aarch64|arm64|mips[a-z0-9]*|sparc[a-z0-9]*");

    let mut offences = Vec::new();
    for file in NEUTRAL_CRATES.iter().flat_map(|directory| sources(&repository().join(directory))) {
        let name = file.strip_prefix(repository()).unwrap().to_str().unwrap();
        if EXEMPT.iter().any(|prefix| name.starts_with(prefix)) || TEST_CODE.iter().any(|part| name.contains(part)) {
            continue;
        }
        let text = fs::read_to_string(&file).unwrap();
        let names_machines = NAMES_MACHINES.iter().any(|prefix| name.starts_with(prefix));
        let offends = |line| instructions.is_match(line) || (machines.is_match(line) && !names_machines);
        let found = code_lines(&text).into_iter().filter(|(_, line)| offends(line));
        offences.extend(found.map(|(number, line)| format!("{name}:{number}: {}", line.trim())));
    }
    assert!(offences.is_empty(), "these lines belong in arch/:\n{}", offences.join("\n"));
}
