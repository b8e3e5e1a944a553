//! What a tool of the user's adds to a file besides snippets.

use eelrs_arch::{Addr, NewAddr};
use eelrs_runtime::interface::{Config, ToolTable};
use rustc_hash::FxHashMap;

use super::Runtime;
use super::layout::Layout;
use crate::Result;
use crate::elf::{Module, NewSection, Places, Role};

const TABLE_ALIGNMENT: u64 = 8;

/// A tool's functions, and where its stubs come in.
pub struct Added<'a> {
    /// Its functions, constants and their data.
    pub module: &'a Module,
    /// The stub that takes the calls of each of these entries.
    pub diverted_entries: FxHashMap<Addr, u32>,
    /// The jumps of linkage stubs that go to a stub of the tool's instead.
    pub diverted_linkage: Vec<(Addr, u32)>,
    /// The stubs that the runtime calls at the start and at the exit.
    pub start_and_exit: [Option<u32>; 2],
}

impl Added<'_> {
    /// The bytes of its section.
    pub(super) fn size(&self) -> u64 {
        self.table_offset() + size_of::<ToolTable>() as u64 + self.module.data_size() + 4 * self.module.most_pointers()
    }

    fn table_offset(&self) -> u64 {
        self.module.fixed_size().next_multiple_of(TABLE_ALIGNMENT)
    }

    /// Its section, and the address of the [`ToolTable`] in that.
    pub(super) fn section(
        &self,
        layout: &Layout<'_>,
        runtime: &Runtime,
        config: &Config,
    ) -> Result<(NewSection, NewAddr)> {
        let (bias, format) = (layout.runtime_bias, layout.analysis.program.image.format());
        let (state, origin) = (runtime.state(bias), runtime.config(bias));
        let hook = &|hook| runtime.hook(hook, bias);
        let places = Places { fixed: layout.module, data: state + config.size().into(), state, origin, hook };
        let linked = self.module.link(&places)?;
        let [start, exit] = self.start_and_exit.map(|stub| stub.map_or(0, |stub| (origin - layout.stub(stub)) as u32));
        let mut bytes = linked.fixed;
        bytes.resize(self.table_offset() as usize, 0);
        for number in [start, exit, config.size(), linked.data.len() as u32, linked.pointers.len() as u32] {
            format.put(&mut bytes, 4, number);
        }
        bytes.extend(linked.data);
        for offset in linked.pointers {
            format.put(&mut bytes, 4, offset);
        }
        let section = NewSection::new(".eelrs.tool", Role::Code, layout.module, bytes);
        Ok((section, layout.module + self.table_offset()))
    }
}
