//! The rules of `--depfile`, as Make, Ninja and CMake read them.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use crate::cli::output::is_in_place;

/// A rule for each input and its output, which also depends on the `others`.
pub(super) fn rules<'a>(jobs: impl Iterator<Item = (&'a PathBuf, &'a PathBuf)>, others: &[&Path]) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    for (input, output) in jobs {
        append(&mut text, output)?;
        text.push(b':');
        for source in (!is_in_place(input, output)).then_some(input.as_path()).iter().chain(others) {
            text.push(b' ');
            append(&mut text, source)?;
        }
        text.push(b'\n');
    }
    // Without these, Make would stop once such a file is no longer used, and gone.
    for other in others {
        append(&mut text, other)?;
        text.extend(b":\n");
    }
    Ok(text)
}

fn append(text: &mut Vec<u8>, path: &Path) -> Result<()> {
    for &byte in path.as_os_str().as_bytes() {
        match byte {
            b'\n' | b'\r' | b'\t' | b';' | b'=' | b'|' => {
                bail!(
                    "{}: a Makefile rule cannot hold this name; rename the file, or do without --depfile",
                    path.display()
                )
            }
            b'$' => text.push(b'$'),
            b' ' | b'#' | b':' => {
                let backslashes = text.iter().rev().take_while(|&&byte| byte == b'\\').count();
                text.extend(std::iter::repeat_n(b'\\', backslashes + 1));
            }
            _ => {}
        }
        text.push(byte);
    }
    Ok(())
}
