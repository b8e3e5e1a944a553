//! A rewritten file, from disk or from a merged profile, and the files with its symbols and debug information.

mod debug;
mod gaps;
mod paths;
mod symbols;

use std::borrow::Cow;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use flate2::Compression;
use flate2::read::ZlibDecoder;
use flate2::write::ZlibEncoder;
use memmap2::Mmap;

use crate::map::{IDENTITY_OFFSET, Location};
pub(crate) use debug::{DebugInfo, Reader, hexadecimal, is_debug_file_of};
pub use debug::{SYSTEM_DEBUG_DIRECTORY, has_line_tables, separate_debug_file};
pub(crate) use gaps::Gaps;
pub use paths::SourceMap;
pub(crate) use paths::{path_of, tidy};
pub use symbols::Symbols;

/// A rewritten file. Nothing is inflated or looked for until it is asked for.
#[derive(Debug, Default)]
pub(crate) struct Image {
    stored: Stored,
    /// Debug files, and directories of them, to try before the usual places.
    pub debug_paths: Vec<PathBuf>,
    pub source_map: SourceMap,
    pub gaps: Gaps,
    debug_info: OnceLock<Option<DebugInfo>>,
    symbols: OnceLock<Symbols>,
}

#[derive(Debug, Default)]
enum Stored {
    #[default]
    Absent,
    Mapped(Mmap),
    Packed {
        packed: Vec<u8>,
        size: u64,
        inflated: OnceLock<Vec<u8>>,
    },
}

impl Image {
    pub fn mapped(file: Mmap) -> Self {
        Self { stored: Stored::Mapped(file), ..Self::default() }
    }

    /// From the result of [`Self::pack`], and the [size](Self::size) before it.
    pub fn packed(packed: &[u8], size: u64) -> Self {
        Self { stored: Stored::Packed { packed: packed.into(), size, inflated: OnceLock::new() }, ..Self::default() }
    }

    pub fn size(&self) -> u64 {
        match &self.stored {
            Stored::Absent => 0,
            Stored::Mapped(file) => file.len() as u64,
            Stored::Packed { size, .. } => *size,
        }
    }

    pub fn bytes(&self) -> &[u8] {
        match &self.stored {
            Stored::Absent => &[],
            Stored::Mapped(file) => file,
            Stored::Packed { packed, size, inflated } => inflated.get_or_init(|| {
                let mut bytes = Vec::new();
                ZlibDecoder::new(&packed[..]).take(*size).read_to_end(&mut bytes).map(|_| bytes).unwrap_or_default()
            }),
        }
    }

    /// The file, compressed, with zeros for the instrumented code: that is most of it, and no report reads it.
    pub fn pack(&self) -> io::Result<Cow<'_, [u8]>> {
        if let Stored::Packed { packed, .. } = &self.stored {
            return Ok(packed.into());
        }
        let bytes = self.bytes();
        let added = added_code(bytes).unwrap_or(0..0);
        let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(&bytes[..added.start])?;
        io::copy(&mut io::repeat(0).take(added.len() as u64), &mut encoder)?;
        encoder.write_all(&bytes[added.end..])?;
        Ok(encoder.finish()?.into())
    }

    /// Its DWARF, given where the file is.
    pub fn debug_info(&self, path: &Path) -> Option<&DebugInfo> {
        self.debug_info.get_or_init(|| DebugInfo::find(self.bytes(), path, &self.debug_paths)).as_ref()
    }

    /// Its symbols, given where the file is.
    pub fn symbols(&self, path: &Path) -> &Symbols {
        self.symbols.get_or_init(|| Symbols::read(self.bytes(), self.debug_info(path)))
    }
}

fn added_code(bytes: &[u8]) -> Option<Range<usize>> {
    let location = Location::find(&object::File::parse(bytes).ok()?).ok()?;
    // Headers, and tables of the original that had to make room for those, come before the map. Its header stays, since
    // the shift and the original's build id are found by that.
    let start = (location.start + IDENTITY_OFFSET + size_of::<u128>()).min(location.segment.len());
    Some(location.segment_offset + start..location.segment_offset + location.segment.len())
}
