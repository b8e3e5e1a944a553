//! The layout of the state and of its areas, and how probes find their way in them.

use eelrs_arch::assembler::Target;
use eelrs_arch::snippet::{Arithmetic, Local, Location, Operand, Place, Route};
use eelrs_arch::{Reg, Relation, Snippet};
use eelrs_runtime::interface::{
    AREA_HEAD, AreaWord, CACHE_MULTIPLIER, CHUNK, Config, GUARD, SALT_MASK, SALT_MULTIPLIER, Service, StateBase,
    Variable, cache_salt, room_for_calls, site_bits,
};

use super::threads;
use crate::analysis::Library;
use crate::elf::{Image, Kind};
use crate::selection::{Selection, Treatment};
use crate::{Error, Result};

const COUNTER_SIZE: u32 = 8;
const CACHE_LINE: u64 = 64;
/// An area stays within what a 32-bit displacement reaches, with room for the program itself.
const MAX_SIZE: u64 = 1 << 30;

/// An area has room for the calls of about as many contexts as programs of its size make. Others take longer to count.
const CODE_FOR_EACH_LINK: u64 = 16;
const LEAST_LINKS: u64 = 1024;

/// See [`State::helpers_below`].
const SELDOM: f32 = 0.002;
const SELDOM_IN_LARGE_CODE: f32 = 0.1;

/// What probes need of the state.
#[derive(Default)]
pub(crate) struct Needs {
    pub counters: u64,
    pub arrays: u64,
    pub has_records: bool,
    /// Records are the rule, rather than for the paths of a few large routines.
    pub counts_in_records: bool,
    /// The logarithm of the bytes in the largest node, if contexts are counted.
    pub node_bits: Option<u32>,
    /// The numbers of paths wait in frame slots.
    pub keeps_numbers: bool,
    /// Those of computed gotos do, unless each thread has its own area.
    pub has_gotos: bool,
    /// Threads are to share one area, even if each could have its own.
    pub is_shared: bool,
    /// The snippets are a user's, and may read the thread pointer.
    pub is_tool: bool,
    /// The settings of metrics and traces.
    pub config: Config,
}

pub(crate) struct State {
    pub(crate) config: Config,
    /// Bytes in a word.
    pub(crate) word: u8,
    /// See [`Tuning::adds_to_memory`](eelrs_arch::Tuning::adds_to_memory).
    pub(crate) adds_to_memory: bool,
    /// See [`Tuning::packs_slots`](eelrs_arch::Tuning::packs_slots).
    pub(crate) packs_slots: bool,
    /// Several threads are expected to write to the same marks.
    pub(crate) shares_marks: bool,
    /// The offset of the lowest byte in a counter.
    lowest_byte: i32,
    stack_pointer: Reg,
    pub(super) route: Option<Route>,
    pub(super) is_tool: bool,
    /// Blocks that are guessed to run less often than this, in one call of their routine, call [helpers](super::helpers).
    pub(crate) helpers_below: f32,
    /// The file imports a routine that [waits](Library::wait_of).
    pub(super) may_wait: bool,
    /// Some routine switches stacks.
    pub(super) has_switches: bool,
}

/// The words of a record, after its count.
#[derive(Clone, Copy)]
pub(crate) enum Field {
    A,
    B,
    Value,
}

impl State {
    pub(crate) fn new(selection: &Selection<'_>, needs: &Needs, page_size: u32) -> Result<Self> {
        let executable = selection.executable();
        let (image, abi) = (executable.image(), executable.abi());
        let moved = || executable.routines().filter(|routine| *selection.treatment(routine.id()) == Treatment::Moved);
        let code_size: u64 = moved().map(|routine| routine.size()).sum();
        // A larger program makes more records, and a smaller cache touches fewer pages.
        let code_bits = code_size.max(1).ilog2();
        let cache_bits = match needs.has_records || needs.node_bits.is_some() {
            false => 0,
            true => code_bits.saturating_sub(if needs.counts_in_records { 4 } else { 8 }).clamp(8, 17),
        };
        let cells = if cache_bits == 0 { 0 } else { 1 << cache_bits } + needs.arrays;
        let counters = (u64::from(AREA_HEAD) + cells * u64::from(abi.word)).next_multiple_of(CACHE_LINE);
        let calls = (counters + needs.counters * u64::from(COUNTER_SIZE)).next_multiple_of(CACHE_LINE);
        let (base, thread_words) = if needs.is_shared { Default::default() } else { threads::choose_base(selection) };
        let counts_calls = needs.node_bits.is_some() && abi.tuning.packs_slots && base != StateBase::Shared;
        let chunks = (code_size / CODE_FOR_EACH_LINK).max(LEAST_LINKS) as usize / CHUNK;
        let area = (calls + if counts_calls { room_for_calls(chunks) as u64 } else { 0 }).next_multiple_of(CACHE_LINE);
        if area > MAX_SIZE {
            return Err(Error::Unsupported(
                "its counters would take more than 1 GiB; select routines with --only".into(),
            ));
        }

        let mut config = Config {
            page: page_size,
            counters: counters as u32,
            calls: calls as u32,
            area: area as u32,
            cache_bits,
            base,
            thread_words,
            thread_anchor: abi.threads.pointer,
            salt: if image.kind == Kind::SharedObject { salt_of(executable.hash(), needs) } else { 0 },
            node_bits: needs.node_bits.unwrap_or(0),
            ..needs.config
        };
        let has_slots = needs.keeps_numbers || config.has_contexts() || needs.has_gotos && !config.is_per_thread();
        let mentions = |name| image.imports().any(|it| it.name == name) || image.symbol_address(name).is_some();
        let flags = [
            (has_slots, Config::SLOTS),
            (sets_thread_pointer(image), Config::STATIC),
            (image.kind == Kind::SharedObject, Config::LIBRARY),
            (image.is_c_library(), Config::RUNS_LAST),
            (mentions("mlockall") && !image.is_c_library(), Config::LOCKS_MEMORY),
        ];
        for (_, flag) in flags.into_iter().filter(|&(is_set, _)| is_set) {
            config.flags |= flag;
        }
        let seldom = if executable.analysis.has_large_code() { SELDOM_IN_LARGE_CODE } else { SELDOM };
        let has_helpers = abi.tuning.has_helpers
            && !needs.is_tool
            && !needs.counts_in_records
            && config.trace_words == 0
            && config.is_per_thread()
            && needs.arrays < 1 << 24;
        let mut state = Self {
            config,
            word: abi.word,
            adds_to_memory: abi.tuning.adds_to_memory,
            packs_slots: abi.tuning.packs_slots,
            shares_marks: config.has(Config::MARKS) && !config.is_per_thread() && threads::expects_threads(executable),
            lowest_byte: if image.format().big_endian { COUNTER_SIZE as i32 - 1 } else { 0 },
            stack_pointer: abi.registers.stack_pointer,
            route: None,
            is_tool: needs.is_tool,
            helpers_below: if has_helpers { seldom } else { 0.0 },
            may_wait: image.imports().any(|import| Library::wait_of(import.name).is_some()),
            has_switches: has_slots && executable.analysis.routines.any(|id| executable.routine(id).has_switch()),
        };
        // A library cannot know what the program does about signals.
        let may_handle_signals = image.kind == Kind::SharedObject || executable.may_install_handlers();
        state.route = state.find_route(!may_handle_signals);
        Ok(state)
    }

    pub(crate) fn is_per_thread(&self) -> bool {
        self.config.is_per_thread()
    }

    /// The way to the running thread's area, if each has its own.
    pub(crate) fn route(&self) -> Option<&Route> {
        self.route.as_ref()
    }

    pub(crate) fn is_bare(&self) -> bool {
        self.config.has(Config::BARE)
    }

    pub(crate) fn has_metrics(&self) -> bool {
        self.config.channels != 0
    }

    pub(crate) fn site_bits(&self) -> u32 {
        site_bits(self.word)
    }

    /// The word that the program's stack pointer points to.
    pub(crate) fn top_of_stack(&self) -> Location {
        Location::at(Local::Register(self.stack_pointer), 0)
    }

    pub(super) fn guard(&self) -> Location {
        Location::fixed(Target::State(GUARD))
    }

    pub(crate) fn variable(&self, variable: Variable) -> Location {
        Location::fixed(Target::State(self.config.page + variable as u32 * u32::from(self.word)))
    }

    fn in_area(&self, offset: u32) -> Location {
        match self.route {
            Some(_) => Location::area(offset),
            None => Location::fixed(Target::State(self.config.first_area() + offset)),
        }
    }

    pub(crate) fn area_word(&self, word: AreaWord) -> Location {
        self.in_area(word as u32 * u32::from(self.word))
    }

    pub(crate) fn counter(&self, index: u32) -> Location {
        self.in_area(self.config.counters + index * COUNTER_SIZE)
    }

    /// The byte to set in a counter that is only a mark.
    pub(crate) fn mark(&self, index: u32) -> Location {
        self.counter(index).plus(self.lowest_byte)
    }

    /// The start of the room for the counts of calls, if areas have that.
    pub(crate) fn calls(&self) -> Option<Location> {
        (self.config.calls < self.config.area).then(|| self.in_area(self.config.calls))
    }

    /// The cell that points to the array with this index, once it has been made.
    pub(crate) fn array_cell(&self, index: u32) -> Location {
        let cache = if self.config.cache_bits == 0 { 0 } else { 1 << self.config.cache_bits };
        self.in_area(AREA_HEAD + (cache + index) * u32::from(self.word))
    }

    pub(crate) fn field(&self, record: Local, field: Field) -> Location {
        Location::at(record, COUNTER_SIZE as i32 + field as i32 * i32::from(self.word))
    }

    /// Finds the record with the key `(a, b)`, and returns the scratch register that points to it.
    pub(crate) fn record(&self, s: &mut Snippet, a: Local, b: u32) -> Local {
        let (record, miss) = (s.scratch(), s.place());
        s.add(record, a, i64::from(cache_salt(b)));
        self.search_cache(s, record, (a, i64::from(b).into()), miss);
        s.seldom(miss, |s| s.call(Service::Record as u8, a, i64::from(b), Some(record)));
        record
    }

    /// The same, where `b` is in a register.
    pub(crate) fn any_record(&self, s: &mut Snippet, [a, b]: [Local; 2]) -> Local {
        let (record, miss) = (s.scratch(), s.place());
        s.compute(record, b, Arithmetic::Multiply, i64::from(SALT_MULTIPLIER as i32));
        s.compute(record, record, Arithmetic::And, i64::from(SALT_MASK));
        s.add(record, record, a);
        self.search_cache(s, record, (a, b.into()), miss);
        s.seldom(miss, |s| s.call(Service::Record as u8, a, b, Some(record)));
        record
    }

    /// Likewise the record of path `number`, of the `paths` of the end with the key `b`, in the node of `cell`, which is at
    /// site 0. That register is overwritten.
    pub(crate) fn record_in_context(
        &self,
        s: &mut Snippet,
        cell: Local,
        number: Operand,
        (b, paths): (u32, u64),
    ) -> Local {
        if paths <= 1 << self.site_bits() {
            s.add(cell, cell, number);
            return self.record(s, cell, b);
        }
        let (record, miss) = (s.scratch(), s.place());
        s.sum(record, cell, number, i64::from(cache_salt(b)));
        self.search_cache(s, record, (cell, i64::from(b).into()), miss);
        s.branch_if(number, Relation::NotEqual, self.field(record, Field::Value), miss);
        s.seldom(miss, |s| s.call(Service::PathInContext as u8, number, i64::from(b), Some(record)));
        record
    }

    /// `record` starts as what is to be hashed.
    fn search_cache(&self, s: &mut Snippet, record: Local, (a, b): (Local, Operand), miss: Place) {
        let word_bits = 8 * u32::from(self.word);
        s.compute(record, record, Arithmetic::Multiply, (CACHE_MULTIPLIER >> (64 - word_bits) | 1) as i64);
        s.compute(record, record, Arithmetic::ShiftRight, i64::from(word_bits - self.config.cache_bits));
        s.set(record, self.in_area(AREA_HEAD).element(record, self.word));
        s.branch_if(record, Relation::Equal, 0, miss);
        s.branch_if(a, Relation::NotEqual, self.field(record, Field::A), miss);
        match b {
            Operand::Constant(_) => s.branch_if(self.field(record, Field::B), Relation::NotEqual, b, miss),
            _ => s.branch_if(b, Relation::NotEqual, self.field(record, Field::B), miss),
        }
    }
}

/// Whether the file is a static program or a dynamic loader.
pub(super) fn sets_thread_pointer(image: &Image<'_>) -> bool {
    !image.has_interpreter && image.kind != Kind::SharedObject || image.is_loader()
}

/// Keeps the links of a library apart from those of any other file, and from those of another rewrite of the same.
fn salt_of(original: [u8; 16], needs: &Needs) -> u32 {
    let differences = [needs.counters, needs.arrays, needs.config.channels.into(), needs.config.trace_words.into()];
    xxhash_rust::xxh3::xxh3_64(&[&original, differences.map(u64::to_le_bytes).as_flattened()].concat()) as u32
}
