//! The debug file of an output, which takes the place of its input's.

use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use eelrs_profile::output::resolved;
use eelrs_rewriter::elf::Output;

use crate::cli::output;

/// Not `.debug`, which after a rewrite in place would be the name of the input's.
const SUFFIX: &str = ".eelrs.debug";

/// Where it goes.
pub struct Successor {
    pub path: PathBuf,
}

impl Successor {
    /// `None` if the `output` is a stream, and so has nothing beside it.
    pub fn of(output: &Path) -> Option<Self> {
        if output::is_stdout(output) || fs::metadata(output).is_ok_and(|file| !file.is_file()) {
            return None;
        }
        let mut path = OsString::from(resolved(output));
        path.push(SUFFIX);
        Some(Self { path: path.into() })
    }

    pub fn name(&self) -> &[u8] {
        self.path.file_name().unwrap_or_default().as_bytes()
    }

    /// Only those can read it who can read its `predecessor`.
    pub fn write(&self, contents: &Output, predecessor: &Metadata) -> Result<()> {
        output::replace(&self.path, Some(predecessor), |out| Ok(contents.write_to(out)?))
    }
}
