//! `eelrs link`.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use eelrs_profile::load::{is_rewritten, map_file};
use object::read::elf::FileHeader;
use object::{Endianness, elf};

use super::output;
use super::rewrite::RewriteOptions;
use crate::launch::process::{self, HeldSignals};

/// Response files may name others, down to this depth.
const DEEPEST_RESPONSE: usize = 16;

const EXAMPLES: &str = "\
Examples:
  eelrs link --mode paths -- cc main.o util.o -o app
  make CC='eelrs link --quiet -- cc'

A command that only compiles, or that fails, is passed through with its exit status.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The compiler or linker, and its arguments
    #[arg(value_name = "LINKER", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    options: RewriteOptions,
}

impl Args {
    pub fn execute(self) -> Result<ExitCode> {
        self.options.check()?;
        let (linker, arguments) = self.command.split_first().expect("the linker is a required argument");
        let outputs = outputs_of(&linker_words(arguments.to_vec(), DEEPEST_RESPONSE));
        let before: Vec<_> = outputs.iter().map(|output| stamp(output)).collect();
        let status = HeldSignals::new().run(Command::new(linker).args(arguments));
        let status =
            status.with_context(|| format!("{}: cannot run this linker; check its name and PATH", linker.display()))?;
        let is_written = |&(output, before): &(&PathBuf, _)| stamp(output).is_some_and(|after| Some(after) != before);
        if let Some((output, _)) = outputs.iter().zip(before).rfind(is_written)
            && status.success()
            && needs_rewriting(output)
        {
            // To a linker, `-` is a file.
            let output = if output::is_stdout(output) { &Path::new(".").join(output) } else { output };
            // A build would take the plain file for up to date.
            self.options.rewrite_to(output, output, || Ok(())).inspect_err(|_| _ = fs::remove_file(output))?;
        }
        Ok(process::exit_like(status))
    }
}

/// What changes when a regular file is written.
fn stamp(path: &Path) -> Option<(u64, u64, i64, i64)> {
    let file = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
    Some((file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
}

/// The files that a compiler driver or linker may write, given these words. The likeliest is last.
fn outputs_of(words: &[OsString]) -> Vec<PathBuf> {
    let mut words = words.iter().map(|word| word.as_bytes());
    let mut outputs = Vec::new();
    let mut is_certain = false;
    while let Some(word) = words.next() {
        if word == b"-o" || word == b"--output" {
            outputs.extend(words.next());
            is_certain = true;
        } else if let Some(name) = word.strip_prefix(b"--output=") {
            outputs.push(name);
            is_certain = true;
        } else if let Some(name) = word.strip_prefix(b"-o") {
            // This may as well be an option such as `-orphan-handling=place`.
            outputs.push(name);
        }
    }
    if !is_certain {
        outputs.insert(0, b"a.out");
    }
    outputs.into_iter().map(|name| OsStr::from_bytes(name).into()).collect()
}

/// The arguments, with what a driver passes on to the linker unwrapped, and the words of each `@FILE` that can be read.
fn linker_words(arguments: Vec<OsString>, depth: usize) -> Vec<OsString> {
    let mut words = Vec::new();
    for argument in &arguments {
        let unwrapped = match argument.as_bytes() {
            b"-Xlinker" | b"--for-linker" => Vec::new(),
            [b'-', b'W', b'l', b',', list @ ..] => list.split(|&byte| byte == b',').collect(),
            word => vec![word.strip_prefix(b"--for-linker=").unwrap_or(word)],
        };
        for word in unwrapped {
            let file = word.strip_prefix(b"@").map(|name| Path::new(OsStr::from_bytes(name)));
            match file.filter(|file| depth > 0 && file.is_file()).and_then(|file| fs::read(file).ok()) {
                Some(text) => words.extend(linker_words(response_words(&text), depth - 1)),
                None => words.push(OsStr::from_bytes(word).into()),
            }
        }
    }
    words
}

/// As GCC splits a response file: at white space, but not within quotes or after a backslash.
fn response_words(text: &[u8]) -> Vec<OsString> {
    let mut words = Vec::new();
    let mut word = None::<Vec<u8>>;
    let mut quote = None;
    let mut bytes = text.iter().copied();
    while let Some(byte) = bytes.next() {
        match (byte, quote) {
            (b'\\', _) => word.get_or_insert_default().extend(bytes.next()),
            (_, Some(open)) if byte == open => quote = None,
            (b'"' | b'\'', None) => quote = Some(byte),
            (_, None) if byte.is_ascii_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(byte),
        }
    }
    words.into_iter().chain(word).map(OsString::from_vec).collect()
}

/// Whether it is a program or a shared library, rather than an object or text, and no inner wrapper has rewritten it.
fn needs_rewriting(path: &Path) -> bool {
    map_file(path).is_ok_and(|bytes| is_linked_elf(&bytes)) && !is_rewritten(path)
}

/// Only the file header decides, so that damage further on is reported by the rewriter instead of passed over.
fn is_linked_elf(bytes: &[u8]) -> bool {
    fn is_linked<Header: FileHeader>(bytes: &[u8]) -> object::Result<bool> {
        let header = Header::parse(bytes)?;
        Ok([elf::ET_EXEC, elf::ET_DYN].contains(&header.e_type(header.endian()?)))
    }
    let narrow = is_linked::<elf::FileHeader32<Endianness>>(bytes);
    narrow.or_else(|_| is_linked::<elf::FileHeader64<Endianness>>(bytes)).unwrap_or(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outputs_are_found_in_any_spelling() {
        let output = |line: &str| outputs_of(&linker_words(response_words(line.as_bytes()), 0)).pop().unwrap();
        assert_eq!(output("a.o -O2"), Path::new("a.out"));
        assert_eq!(output("-o first -osecond"), Path::new("second"));
        assert_eq!(output("--output=a\\ b -lm"), Path::new("a b"));
        assert_eq!(output("-Wl,-z,now,-o,'x y'\n"), Path::new("x y"));
        assert_eq!(output("-Xlinker -o -Xlinker app"), Path::new("app"));
        assert_eq!(output("--for-linker=-o --for-linker app"), Path::new("app"));
    }

    #[test]
    fn programs_and_libraries_are_recognised_in_each_class_and_byte_order() {
        for class in [1, 2] {
            for (order, low_byte) in [(1, 16), (2, 17)] {
                let mut header = [0; 64];
                header[..7].copy_from_slice(&[0x7f, b'E', b'L', b'F', class, order, 1]);
                // An object, a program, a library and a core.
                for (file_type, is_linked) in [(1, false), (2, true), (3, true), (4, false)] {
                    header[low_byte] = file_type;
                    assert_eq!(is_linked_elf(&header), is_linked, "class {class}, order {order}, type {file_type}");
                }
            }
        }
        assert!(!is_linked_elf(b""));
        assert!(!is_linked_elf(&[b'#'; 64]));
    }
}
