//! The names that some distributions keep of a stripped file.

use std::io::Read;

use object::{File, Object as _, ObjectSection};

use super::{build_id, build_ids};

/// MiniDebugInfo holds only a symbol table, and that of a browser takes a fifth of this.
const MAX_MINI_DEBUG_INFO: u64 = 512 << 20;

/// The ELF file that Fedora and others pack into `.gnu_debugdata`, with the symbols that `strip` took from `image`.
pub fn mini_debug_info(image: &[u8]) -> Option<Vec<u8>> {
    let binary = File::parse(image).ok()?;
    let packed = binary.section_by_name(".gnu_debugdata")?.data().ok()?;
    let mut bytes = Vec::new();
    lzma_rust2::XzReader::new(packed, false).take(MAX_MINI_DEBUG_INFO).read_to_end(&mut bytes).ok()?;
    let file = File::parse(&bytes[..]).ok()?;
    let ids = build_ids(&binary);
    let is_of_another_build = build_id(&file).is_some_and(|own| !ids.is_empty() && ids.iter().all(|id| id != own));
    (file.architecture() == binary.architecture() && !is_of_another_build).then_some(bytes)
}
