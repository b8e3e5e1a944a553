//! The text of a source file, if it is still the file that was compiled.
//!
//! A checksum in the DWARF settles that, but GCC writes none. There a file counts as changed if it is newer than the
//! binary, as in GDB, or if its functions are no longer where the DWARF has them.

use std::fs;
use std::path::Path;

use md5::{Digest, Md5};

use super::dwarf::{Index, NamePlace};
use super::files::{Checksum, SourceFile};
use crate::file::map_file;
use crate::model::Object;

/// Larger files are not taken for source code.
const MAX_SOURCE_SIZE: usize = 64 << 20;
/// A function's name is looked for this many lines from its place.
const MAX_SHIFT: usize = 2000;
const MAX_QUALIFIER_LINES: usize = 4;

/// The lines of `file`. None if it is gone, or has changed since the code at `address` was built.
pub(super) fn read(object: &Object, index: &Index<'_>, file: &SourceFile, address: u64) -> Vec<String> {
    let Some(bytes) = map_file(file.path()).ok().filter(|bytes| bytes.len() <= MAX_SOURCE_SIZE) else {
        return Vec::new();
    };
    let has_changed = match index.files.checksum(file) {
        Checksum::Md5(md5) => Md5::digest(&bytes[..])[..] != md5,
        Checksum::Conflicting => true,
        // A source map usually leads to a copy, whose time says nothing.
        Checksum::Unknown => {
            !file.is_mapped && is_newer(file.path(), &object.path)
                || have_moved(&index.name_places(address, file), &bytes)
        }
    };
    if has_changed {
        object.image.gaps.changed_source(file.path());
        return Vec::new();
    }
    String::from_utf8_lossy(&bytes).lines().map(String::from).collect()
}

fn is_newer(source: &Path, binary: &Path) -> bool {
    let time = |path| fs::metadata(path).and_then(|metadata| metadata.modified());
    matches!((time(source), time(binary)), (Ok(source), Ok(binary)) if source > binary)
}

/// Whether a name is in its column on another line than its own, and no later name is in place.
///
/// A name that is nowhere proves nothing, since macros make up names.
fn have_moved(places: &[NamePlace<'_>], text: &[u8]) -> bool {
    let lines: Vec<_> = text.split(|&byte| byte == b'\n').collect();
    for place in places.iter().rev() {
        // The instances of a template have their arguments in their names.
        let name = place.name.split('<').next().unwrap_or_default().as_bytes();
        let has_name = |line: &&[u8]| is_declared_at(line, place.column as usize - 1, name);
        let own = place.line as usize - 1;
        let Some(own_line) = lines.get(own) else { return true };
        // Compilers differ on the column of `ns::Type<T>::name`, and a lambda's `operator()` is not written at all.
        if name.starts_with(b"operator") {
            continue;
        }
        let is_on = |line: &[u8]| (0..line.len()).any(|column| is_declared_at(line, column, name));
        // A member of a template is declared where its class is written, which may take some lines up to the `::`.
        let mut below = lines[own..].windows(2).take(MAX_QUALIFIER_LINES);
        if is_on(own_line) || below.any(|pair| pair[0].trim_ascii_end().ends_with(b"::") && is_on(pair[1])) {
            return false;
        }
        if lines.iter().take(own + MAX_SHIFT).skip(own.saturating_sub(MAX_SHIFT)).any(has_name) {
            return true;
        }
    }
    false
}

/// Whether `line` has the word `name` at `column`, with or without qualifiers such as `Type::`.
fn is_declared_at(line: &[u8], column: usize, name: &[u8]) -> bool {
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    let Some((before, mut rest)) = line.split_at_checked(column) else { return false };
    if before.last().is_some_and(is_word) {
        return false;
    }
    while let Some(next) = rest[rest.iter().take_while(|byte| is_word(byte)).count()..].strip_prefix(b"::") {
        rest = next;
    }
    rest.strip_prefix(name).is_some_and(|after| !after.first().is_some_and(is_word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn functions_have_moved_if_their_names_are_on_other_lines() {
        let places = [("first", 1, 5), ("made_up", 2, 1), ("last<int>", 3, 5), ("made_up_too", 4, 1)];
        let places = places.map(|(name, line, column)| NamePlace { name, line, column });
        let moved = |text: &str| have_moved(&places, text.as_bytes());
        assert!(!moved("int first() {}\nDEFINE(up)\nint last() {}\nDEFINE(up_too)\n// more\n"));
        assert!(moved("int first() {}\n// new\nDEFINE(up)\nint last() {}\nDEFINE(up_too)\n"));
        assert!(moved("int first() {}\n"));
    }

    #[test]
    fn the_column_of_a_member_may_be_that_of_its_class() {
        let moved = |text: &str| have_moved(&[NamePlace { name: "go", line: 2, column: 5 }], text.as_bytes());
        assert!(!moved("/*  go does it */\nint S::go() {}\n"));
        assert!(!moved("/*  go does it */\nint S<T, 1>::go() {}\n"));
        assert!(!moved("    go();\n    S<T,\n      1>::\n    go() {}\n"));
        assert!(moved("\n\nint S::go() {}\n"));
    }
}
