//! What a file's debug information says about its code.

use std::path::{Path, PathBuf};

use eelrs_profile::tool;

use crate::{Error, Result};

/// The source lines of a program or library, from its DWARF or from its debug file.
///
/// ```
/// let sources = eelrs::Sources::open(std::env::current_exe()?)?;
/// for frame in sources.at(0x1234) {
///     println!("{} at {}:{}", frame.function, frame.file.display(), frame.line);
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Sources(tool::Sources);

/// A line, and the function that it is in.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SourceFrame {
    /// Its demangled name. Empty if only lines are known.
    pub function: String,
    /// The path as the compiler saw it.
    pub file: PathBuf,
    /// Counting from 1.
    pub line: u32,
}

impl Sources {
    /// Those of the original or of the rewritten file. Either way they go by the original's addresses.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        tool::Sources::open(path.as_ref()).map(Self).map_err(Error::new)
    }

    /// Where the instruction at `address` comes from, and then each call through which it has been inlined. Empty if
    /// that is not known.
    pub fn at(&self, address: u64) -> Vec<SourceFrame> {
        let frame = |(symbol, file, line): (&str, &Path, u32)| SourceFrame {
            function: demangle(symbol),
            file: file.into(),
            line,
        };
        self.0.at(address).into_iter().map(frame).collect()
    }
}

/// The name that a symbol of C++ or Rust stands for. Any other comes back as it is.
pub fn demangle(symbol: &str) -> String {
    eelrs_profile::map::demangle(symbol).into_owned()
}

impl std::fmt::Debug for Sources {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Sources").finish_non_exhaustive()
    }
}
