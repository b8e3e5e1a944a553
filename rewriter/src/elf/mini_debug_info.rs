//! The symbols that Fedora and others keep of a stripped file, compressed, in its `.gnu_debugdata`.

use object::{File, Object, ObjectSection};

use super::Image;
use super::format::{Format, Strings};
use super::symbols::{self, RawSymbol};

/// The symbol table of the MiniDebugInfo. Empty if there is none, or if it is damaged or of another build.
#[derive(Default)]
pub(super) struct MiniSymbols {
    table: Vec<u8>,
    names: Vec<u8>,
    /// How much higher the file's addresses are than those in the table.
    pub shift: u64,
}

impl MiniSymbols {
    pub fn read(image: &Image<'_>) -> Self {
        let read = || {
            let bytes = eelrs_map::mini_debug_info(image.bytes)?;
            let file = File::parse(&bytes[..]).ok()?;
            let contents = |name| Some(file.section_by_name(name)?.data().ok()?.to_vec());
            Some(Self { table: contents(".symtab")?, names: contents(".strtab")?, shift: 0 })
        };
        // Debuggers read it only where there is no full table.
        if image.static_symbols.is_empty() { read().unwrap_or_default() } else { Self::default() }
    }

    /// Those that have a name and an address. Their section numbers are not the file's.
    pub fn symbols(&self, format: Format) -> Vec<RawSymbol<'_>> {
        let mut symbols = symbols::decode(format, &self.table, &Strings::new(&self.names)).unwrap_or_default();
        symbols.retain(|symbol| symbol.is_address() && !symbol.name.is_empty());
        for symbol in &mut symbols {
            symbol.value = symbol.value.wrapping_add(self.shift);
        }
        symbols
    }
}
