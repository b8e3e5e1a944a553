//! The functions of one source file, each with its instances.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::{Marks, Runs, add_runs, has_run};
use crate::demangle;

/// A definition in the source. A template or a generic function is one, however many instances it has.
pub(crate) struct Function<'o> {
    pub line: u32,
    /// Zero if it is not known.
    column: u32,
    /// Of all instances, inlined or not.
    pub calls: Runs,
    /// The last line that has its code.
    last_line: u32,
    instances: BTreeMap<Cow<'o, str>, Instance<'o>>,
    /// The calls of copies that have no symbol, by name.
    without_symbol: BTreeMap<&'o str, Runs>,
}

pub(crate) struct Instance<'o> {
    /// Mangled, if the compiler gave that.
    pub symbol: &'o str,
    pub calls: Runs,
    name: &'o str,
}

/// One copy of a function in a binary.
pub(super) struct Calls<'o> {
    /// As in the source, with the arguments of a template.
    pub name: &'o str,
    pub symbol: Option<&'o str>,
    pub count: Runs,
    /// The same code has been added under another symbol, since the linker folded two instances.
    pub is_repeat: bool,
}

#[derive(Default)]
pub(super) struct Functions<'o> {
    /// By name and line.
    defined: BTreeMap<(&'o str, u32), Function<'o>>,
    /// Inlined copies whose DWARF does not say where they are defined, each with one of its lines.
    unplaced: Vec<(u32, Calls<'o>)>,
}

impl<'o> Functions<'o> {
    pub fn add(&mut self, (line, column): (u32, u32), last_line: u32, calls: &Calls<'o>) {
        let function = self.defined.entry((without_arguments(calls.name), line)).or_insert_with(|| Function {
            line,
            column,
            calls: None,
            last_line,
            instances: BTreeMap::new(),
            without_symbol: BTreeMap::new(),
        });
        function.last_line = function.last_line.max(last_line);
        function.add(calls);
    }

    pub fn add_unplaced(&mut self, some_line: u32, calls: Calls<'o>) {
        self.unplaced.push((some_line, calls));
    }

    /// Finds the function and the instance of the copies that did not name them, and adds the `marks`.
    pub fn settle(&mut self, marks: &Marks) {
        for (line, calls) in std::mem::take(&mut self.unplaced) {
            let name = without_arguments(calls.name);
            if let Some((_, function)) = self.defined.range_mut((name, 0)..=(name, line)).next_back()
                && line <= function.last_line
            {
                function.add(&calls);
            }
        }
        for function in self.defined.values_mut() {
            for instance in function.instances.values_mut() {
                if let Some(calls) = function.without_symbol.remove(instance.name) {
                    add_runs(&mut instance.calls, calls);
                }
            }
            for (name, calls) in std::mem::take(&mut function.without_symbol) {
                function.instances.insert(name.into(), Instance { symbol: name, calls, name });
            }
            function.add_marked_entries(marks);
        }
    }

    /// By line.
    pub fn iter(&self) -> impl Iterator<Item = &Function<'o>> {
        let mut functions: Vec<_> = self.defined.values().collect();
        functions.sort_by_key(|function| function.line);
        functions.into_iter()
    }
}

impl<'o> Function<'o> {
    fn add(&mut self, calls: &Calls<'o>) {
        let new_calls = if calls.is_repeat { None } else { calls.count };
        add_runs(&mut self.calls, new_calls);
        let Some(symbol) = calls.symbol else {
            return add_runs(self.without_symbol.entry(calls.name).or_default(), new_calls);
        };
        let instance =
            self.instances.entry(identity(symbol)).or_insert(Instance { symbol, calls: None, name: calls.name });
        if !(calls.is_repeat && instance.symbol != symbol) {
            add_runs(&mut instance.calls, calls.count);
        }
        instance.symbol = instance.symbol.min(symbol);
    }

    fn add_marked_entries(&mut self, marks: &Marks) {
        let Some(&runs) = marks.get(&(self.line, self.column)) else { return };
        // A mark does not tell its instance. And in a function that a macro defines, each statement has the same.
        let is_exact = self.instances.len() == 1 && self.last_line > self.line;
        let calls = if is_exact { runs } else { u64::from(!has_run(self.calls)) };
        add_runs(&mut self.calls, Some(calls));
        if let Some(instance) = self.instances.values_mut().next() {
            add_runs(&mut instance.calls, Some(calls));
        }
    }

    pub fn instances(&self) -> impl Iterator<Item = &Instance<'o>> {
        self.instances.values()
    }

    /// That of its first instance.
    pub fn name(&self) -> Cow<'o, str> {
        self.instances().next().map(|instance| demangle(instance.symbol)).unwrap_or_default()
    }
}

/// What the symbols of one instance have in common. That of Rust has a hash that differs from one test program to the
/// next, and GCC calls a constructor or destructor `C4` or `D4` where it inlines it.
fn identity(symbol: &str) -> Cow<'_, str> {
    let is_rust = symbol.starts_with("_R") || symbol.rsplit_once("17h").is_some_and(|(_, hash)| hash.len() == 17);
    if is_rust { demangle(symbol) } else { symbol.replace("C4E", "C2E").replace("D4E", "D2E").into() }
}

/// `max` for `max<int>`. All operators of one line are one function.
pub(super) fn without_arguments(name: &str) -> &str {
    name.split('<').next().unwrap_or(name).trim_end()
}
