//! What can be told of the original program: its source lines, its instructions, and words for both.
//!
//! A rewritten file keeps the original's bytes at their addresses, and its debug sections.

mod call_table;
mod calls;
mod code;
mod decision;
mod dwarf;
mod exits;
mod files;
mod hints;
mod linkage;
mod source;
mod source_filter;
mod text;

use std::borrow::Cow;
use std::cell::{OnceCell, RefCell};
use std::path::PathBuf;

pub(crate) use call_table::{CallRow, Callee, call_table};
pub(crate) use calls::{Call, Route, Site, calls_by_block};
pub(crate) use code::Code;
pub(crate) use decision::Branch;
pub(crate) use dwarf::{Compiler, FunctionCopy, LineRow, Listing, Place};
use eelrs_arch::Instruction;
pub(crate) use exits::{Destination, Exit};
pub(crate) use files::SourceFile;
use rustc_hash::FxHashMap;
pub(crate) use source::{Reading, SourceFrame, SourceLine, SourceLines};

use crate::image::{Gaps, SourceMap};
use crate::map::{Arrival, Block, Routine};
use crate::model::{Frame, Object, Profile};

/// The original of one object. Each part is read when it is first needed.
pub(crate) struct Original<'a> {
    pub object: &'a Object,
    pub lines: SourceLines<'a>,
    code: OnceCell<Option<Code<'a>>>,
    /// The routine that is entered at each address.
    entries: OnceCell<FxHashMap<u64, usize>>,
    hints: RefCell<FxHashMap<usize, Option<String>>>,
}

impl<'a> Original<'a> {
    pub fn new(object: &'a Object) -> Self {
        let lines = SourceLines::new(object);
        Self { object, lines, code: OnceCell::new(), entries: OnceCell::new(), hints: RefCell::default() }
    }

    /// For a result that tells only of the routines that ran, and of their callers.
    pub fn of_what_ran(object: &'a Object) -> Self {
        let mut has_context = vec![false; object.map.routines.len()];
        for node in object.contexts.nodes() {
            if let Frame::Routine(routine) | Frame::AfterJumps(routine) = node.frame {
                has_context[routine] = true;
            }
        }
        let has_run = |&index: &usize| has_context[index] || object.has_counts(index);
        let ran = (0..has_context.len()).filter(has_run).map(|index| &object.map.routines[index]);
        Self { lines: SourceLines::within(object, ran), ..Self::new(object) }
    }

    /// Of each object of `profile`.
    pub fn all(profile: &'a Profile) -> Vec<Self> {
        profile.objects.iter().map(Self::new).collect()
    }

    pub fn code(&self) -> Option<&Code<'a>> {
        self.code.get_or_init(|| Code::new(self.object)).as_ref()
    }

    /// The instructions of `block`, where a branch and its delay slot are one. None if the code cannot be read.
    pub fn instructions(&self, block: &Block) -> Vec<Instruction> {
        let decode = |code: &Code<'_>| code.decode(block.address, block.address + block.size(), &mut Vec::new());
        self.code().map(decode).unwrap_or_default()
    }

    /// The address of the branch or call that ends `block`, or else of its last instruction.
    pub fn last_address(&self, block: &Block) -> u64 {
        let by_sizes = block.address + block.size() - u64::from(block.sizes.last().copied().unwrap_or(0));
        self.instructions(block).last().map_or(by_sizes, |last| last.address.0)
    }

    /// `file:line`, or else the address.
    pub fn place(&self, address: u64) -> String {
        self.lines.at(address).map_or_else(|| format!("{address:#x}"), SourceLine::brief)
    }

    /// The routine that has an entry at `address`.
    pub fn routine_at(&self, address: u64) -> Option<usize> {
        let index = || {
            let routines = self.object.map.routines.iter().enumerate();
            let entries = routines.flat_map(|(index, routine)| {
                let entered = routine.blocks.iter().filter(|block| block.arrivals.contains(&Arrival::Entry));
                entered.map(|block| block.address).chain([routine.address]).map(move |address| (address, index))
            });
            entries.collect()
        };
        self.entries.get_or_init(index).get(&address).copied()
    }

    pub fn name(&self, routine: usize) -> Cow<'a, str> {
        self.object.map.routines[routine].display_name()
    }

    /// The symbols at `address`, with the best first.
    pub fn symbols_at(&self, address: u64) -> &'a [String] {
        self.object.image.symbols(&self.object.path).at(address)
    }

    /// Where a result notes what it had to do without.
    pub fn gaps(&self) -> &'a Gaps {
        &self.object.image.gaps
    }

    /// All symbols of `routine`, with its own name first: its aliases, and the functions that were folded into it.
    pub fn symbols<'s>(&'s self, routine: &'s Routine) -> Vec<&'s str> {
        let listed = self.symbols_at(routine.address);
        let mut others: Vec<&str> = listed.iter().map(String::as_str).collect();
        // Some linkers keep no symbol for a static function that they fold.
        let folded = self.lines.readings(routine.address).count();
        if folded > others.len().max(1) {
            others.extend(self.lines.readings(routine.address).filter_map(Reading::entered_symbol));
        }
        others.sort_unstable();
        others.dedup();
        others.retain(|&symbol| Some(symbol) != routine.name.as_deref());
        routine.name.as_deref().into_iter().chain(others).collect()
    }

    /// What to pass for source lines, if there are none.
    pub fn missing_lines(&self) -> Option<String> {
        let advice = "if it was stripped, pass the unstripped file or its debug file with --debug-info";
        (!self.lines.exist()).then(|| format!("{} has no source lines: {advice}.", self.object.name()))
    }
}

impl Profile {
    /// What the results that were made so far lack of the source, one line each.
    pub fn source_warnings(&self) -> Vec<String> {
        let gaps: Vec<_> = self.objects.iter().map(|object| &object.image.gaps).collect();
        Gaps::warnings(&gaps)
    }
}

impl Object {
    /// Says where its debug information and its sources are, and names the routines that only those have a name for.
    pub(crate) fn find_sources(&mut self, debug_paths: &[PathBuf], source_map: &SourceMap) {
        self.image.debug_paths = debug_paths.into();
        self.image.source_map = source_map.clone();
        for routine in self.map.routines.iter_mut().filter(|routine| routine.name.is_none()) {
            routine.name = self.image.symbols(&self.path).at(routine.address).first().cloned();
        }
        let nameless = || self.map.routines.iter().enumerate().filter(|(_, routine)| routine.name.is_none());
        let lines = SourceLines::within(self, nameless().map(|(_, routine)| routine));
        let mut names = Vec::new();
        for (index, routine) in nameless() {
            let name = lines.readings(routine.address).next().and_then(Reading::entered_symbol);
            names.extend(name.map(|name| (index, name.to_owned())));
        }
        for (index, name) in names {
            self.map.routines[index].name = Some(name);
        }
    }
}
