//! `eelrs link`.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};

use super::process;
use super::rewrite::RewriteOptions;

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
        let outputs = outputs_of(&expanded(arguments.to_vec(), DEEPEST_RESPONSE));
        let stamp = |path| {
            fs::metadata(path).ok().filter(fs::Metadata::is_file).map(|it| (it.ino(), it.ctime(), it.ctime_nsec()))
        };
        let before: Vec<_> = outputs.iter().map(stamp).collect();
        let status = process::run(Command::new(linker).args(arguments));
        let status =
            status.with_context(|| format!("{}: cannot run this linker; check its name and PATH", linker.display()))?;
        let is_new =
            |&(output, before): &(_, _)| stamp(output).is_some_and(|after| Some(after) != before) && is_linked(output);
        if let Some((output, _)) = outputs.iter().zip(before).rfind(is_new).filter(|_| status.success()) {
            // A build would take the plain file for up to date.
            self.options.rewrite_to(output, output, || Ok(())).inspect_err(|_| _ = fs::remove_file(output))?;
        }
        Ok(process::exit_like(status))
    }
}

/// The files that a compiler driver or linker with these arguments may write. Other options start with `-o` too.
fn outputs_of(arguments: &[OsString]) -> Vec<PathBuf> {
    let split = |argument: &[u8]| {
        argument.strip_prefix(b"-Wl,").map(|it| it.split(|&byte| byte == b',').map(<[u8]>::to_vec).collect())
    };
    let words = arguments.iter().map(|argument| argument.as_bytes());
    let mut words =
        words.flat_map(|word| split(word).unwrap_or_else(|| vec![word.to_vec()])).filter(|word| word != b"-Xlinker");
    let mut outputs = Vec::new();
    while let Some(word) = words.next() {
        match word.strip_prefix(b"--output=").or(word.strip_prefix(b"-o")) {
            _ if word == b"-o" || word == b"--output" => outputs.extend(words.next()),
            Some(name) => outputs.push(name.to_vec()),
            None => {}
        }
    }
    let default = outputs.is_empty().then(|| b"a.out".to_vec());
    outputs.into_iter().chain(default).map(|name| OsString::from_vec(name).into()).collect()
}

/// Replaces each `@FILE` that can be read by the words in it.
fn expanded(arguments: Vec<OsString>, depth: usize) -> Vec<OsString> {
    let expand = |argument: OsString| {
        let file = argument.as_bytes().strip_prefix(b"@").map(|name| Path::new(OsStr::from_bytes(name)));
        let text = file.filter(|file| depth > 0 && file.is_file()).and_then(|file| fs::read(file).ok());
        text.map_or(vec![argument], |text| expanded(response_words(&text), depth - 1))
    };
    arguments.into_iter().flat_map(expand).collect()
}

/// As GCC splits a response file: at white space, but not within quotes or after a backslash.
fn response_words(text: &[u8]) -> Vec<OsString> {
    let (mut words, mut word, mut quote, mut bytes) = (Vec::new(), None::<Vec<u8>>, None, text.iter().copied());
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

/// Whether it is a program or a shared library, rather than an object or text.
fn is_linked(path: &Path) -> bool {
    let mut header = [0; 18];
    let is_read = File::open(path).and_then(|mut file| file.read_exact(&mut header)).is_ok();
    // `e_type`, in either byte order.
    is_read && header.starts_with(b"\x7fELF") && matches!(header[16..], [2 | 3, 0] | [0, 2 | 3])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outputs_are_found_in_any_spelling() {
        let output = |line: &str| outputs_of(&response_words(line.as_bytes())).pop().unwrap();
        assert_eq!(output("a.o -O2"), Path::new("a.out"));
        assert_eq!(output("-o first -osecond"), Path::new("second"));
        assert_eq!(output("--output=a\\ b -lm"), Path::new("a b"));
        assert_eq!(output("-Wl,-z,now,-o,'x y'\n"), Path::new("x y"));
    }
}
