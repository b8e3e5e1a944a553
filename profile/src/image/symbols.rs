//! All names of each routine, from wherever GDB finds them: the file, its debug file and its MiniDebugInfo.

use std::path::Path;

use object::{File, Object as _, ObjectSection, ObjectSymbol, SectionKind, SymbolKind};
use rustc_hash::FxHashMap;

use super::debug::DebugInfo;
use crate::map::{Location, SHIFT_SECTION, mini_debug_info};

/// The symbols in a binary's code, by their addresses in the original.
#[derive(Debug, Default)]
pub struct Symbols {
    by_address: FxHashMap<u64, Vec<String>>,
    /// Only the addresses that have several names.
    shared_by_name: FxHashMap<String, Vec<u64>>,
}

/// Of several symbols at one address, the least is the best name.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Ranked<'a> {
    is_label: bool,
    has_no_size: bool,
    is_local: bool,
    underscores: usize,
    length: usize,
    name: &'a [u8],
}

impl Symbols {
    /// Of the binary `image`, which is at `path`.
    pub fn find(image: &[u8], path: &Path) -> Self {
        Self::read(image, DebugInfo::find(image, path, &[]).as_ref())
    }

    pub(super) fn read(image: &[u8], debug_info: Option<&DebugInfo>) -> Self {
        let Ok(binary) = File::parse(image) else { return Self::default() };
        let shift = Location::find(&binary).map_or(0, |added| added.shift());
        let mini = mini_debug_info(image);
        let tables = [Some(image), debug_info.and_then(DebugInfo::separate_file), mini.as_deref()];

        let mut ranked = Vec::new();
        for (position, bytes) in tables.into_iter().enumerate() {
            let Some(Ok(file)) = bytes.map(File::parse) else { continue };
            // A debug file may have been split off the rewritten file.
            let is_shifted = position == 0 || file.section_by_name(SHIFT_SECTION).is_some();
            for symbol in file.dynamic_symbols().chain(file.symbols()) {
                if let Some(rank) = Ranked::of(&file, &symbol) {
                    ranked.push((symbol.address().wrapping_sub(if is_shifted { shift } else { 0 }), rank));
                }
            }
        }
        ranked.sort_unstable();

        let mut symbols = Self::default();
        for group in ranked.chunk_by(|a, b| a.0 == b.0) {
            // A label beside a function marks a place, such as the start of the text, and is no name for it.
            let best = &group[0].1;
            let others = group.iter().map(|(_, it)| it).filter(|it| !it.is_label && it.name != best.name);
            let mut names: Vec<_> = others.map(|it| it.name).collect();
            names.sort_unstable();
            names.dedup();
            names.insert(0, best.name);
            let names: Vec<String> = names.into_iter().map(|name| String::from_utf8_lossy(name).into()).collect();
            let address = group[0].0;
            if names.len() > 1 {
                for name in &names {
                    symbols.shared_by_name.entry(name.clone()).or_default().push(address);
                }
            }
            symbols.by_address.insert(address, names);
        }
        symbols
    }

    /// The mangled names at `address`, with the best first.
    pub fn at(&self, address: u64) -> &[String] {
        self.by_address.get(&address).map_or(&[], Vec::as_slice)
    }

    /// The addresses at which `name` is one of several.
    pub(crate) fn shared_addresses(&self, name: &str) -> &[u64] {
        self.shared_by_name.get(name).map_or(&[], Vec::as_slice)
    }
}

impl<'a> Ranked<'a> {
    fn of(file: &File<'a>, symbol: &object::Symbol<'a, '_>) -> Option<Self> {
        let section = file.section_by_index(symbol.section_index()?).ok()?;
        // In a debug file the code has no contents, and so looks like zeroed data.
        let may_be_code = matches!(section.kind(), SectionKind::Text | SectionKind::UninitializedData);
        let is_label = match symbol.kind() {
            SymbolKind::Text => false,
            SymbolKind::Label | SymbolKind::Unknown if may_be_code => true,
            _ => return None,
        };
        let name = symbol.name_bytes().ok()?.split(|&byte| byte == b'@').next().filter(|name| !name.is_empty())?;
        Some(Self {
            is_label,
            has_no_size: symbol.size() == 0,
            is_local: symbol.is_local(),
            underscores: name.iter().take_while(|&&byte| byte == b'_').count(),
            length: name.len(),
            name,
        })
    }
}
