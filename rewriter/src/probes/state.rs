//! The layout of the state area, and how probes find their way in it.

use eelrs_arch::snippet::{Arithmetic, Local, Location, Operand, Place};
use eelrs_arch::{Relation, Snippet, Traits};
use eelrs_runtime::interface::{self, CACHE_MULTIPLIER, Config, Service, Variable, cache_salt, site_bits};

use crate::analysis::Executable;
use crate::elf::{Image, Kind};
use crate::selection::{Selection, Treatment};
use crate::{Error, Result};

const COUNTER_SIZE: u32 = 8;
/// The state area stays within what a 32-bit displacement reaches, with room for the program itself.
const MAX_SIZE: u64 = 1 << 30;
/// Imports with which a program can start threads that share a thread pointer, or take the shard register.
const NEEDS_SHARED_COUNTERS: [&str; 3] = ["clone", "__clone", "arch_prctl"];

/// What probes need of the state area.
#[derive(Default)]
pub(crate) struct Needs {
    pub counters: u64,
    pub arrays: u64,
    pub has_records: bool,
    pub has_contexts: bool,
    /// The numbers of paths wait in frame slots.
    pub keeps_numbers: bool,
    /// Those of computed gotos do, unless each thread has its own area.
    pub has_gotos: bool,
    /// Threads are to share one area, even if each could have its own.
    pub is_shared: bool,
    /// The settings of metrics and traces.
    pub config: Config,
}

pub(crate) struct State {
    pub(crate) config: Config,
    /// Bytes in a word.
    pub(crate) word: u8,
}

/// The words of a record, after its count.
#[derive(Clone, Copy)]
pub(crate) enum Field {
    A,
    B,
    Value,
    /// Only a thread's record has these two.
    WatchedAddress,
    WatchedValue,
}

impl State {
    pub(crate) fn new(selection: &Selection<'_>, needs: &Needs, page_size: u32) -> Result<Self> {
        let (executable, page) = (selection.executable(), u64::from(page_size));
        let word = executable.abi().word;
        let moved = || executable.routines().filter(|routine| *selection.treatment(routine.id()) == Treatment::Moved);
        // A larger program makes more records, and a smaller cache touches fewer pages.
        let code_bits = moved().map(|routine| routine.size()).sum::<u64>().max(1).ilog2();
        let cache_bits =
            if needs.has_contexts || needs.has_records { code_bits.saturating_sub(4).clamp(8, 17) } else { 0 };
        let is_per_thread = !needs.is_shared && can_have_shards(executable);
        let keeps_numbers = needs.keeps_numbers || needs.has_gotos && !is_per_thread;
        let slot_words = 2 * (u32::from(keeps_numbers) + u32::from(needs.has_contexts));

        let cells = 2 * page;
        let cell_count = if cache_bits == 0 { 0 } else { 1 << cache_bits } + needs.arrays;
        let counters = cells + (cell_count * u64::from(word)).next_multiple_of(page);
        let size = counters + (needs.counters * u64::from(COUNTER_SIZE)).next_multiple_of(page);
        if size > MAX_SIZE {
            return Err(Error::Unsupported(
                "its counters would take more than 1 GiB; select routines with --only".into(),
            ));
        }
        let flags = [
            (is_per_thread, Config::PER_THREAD),
            (sets_thread_pointer(executable.image()), Config::STATIC),
            (executable.image().kind == Kind::SharedObject, Config::LIBRARY),
        ];
        let config = Config {
            variables: page_size,
            cells: cells as u32,
            counters: counters as u32,
            size: size as u32,
            cache_bits,
            site_bits: if needs.has_contexts { site_bits(word) } else { 0 },
            slot_scale: slot_words * u32::from(word) / 8,
            flags: flags
                .into_iter()
                .filter(|&(is_set, _)| is_set)
                .fold(needs.config.flags, |all, (_, flag)| all | flag),
            ..needs.config
        };
        Ok(Self { config, word })
    }

    pub(crate) fn is_per_thread(&self) -> bool {
        self.config.flags & Config::PER_THREAD != 0
    }

    pub(crate) fn has_metrics(&self) -> bool {
        self.config.channels != 0
    }

    /// Whether code can run before there is a thread pointer to read.
    pub(crate) fn is_static(&self) -> bool {
        self.config.flags & Config::STATIC != 0
    }

    pub(crate) fn offset_of(&self, variable: Variable) -> u32 {
        self.config.variables + variable as u32 * u32::from(self.word)
    }

    pub(crate) fn variable(&self, variable: Variable) -> Location {
        Location::shard(self.offset_of(variable))
    }

    pub(crate) fn counter(&self, index: u32) -> Location {
        Location::shard(self.config.counters + index * COUNTER_SIZE)
    }

    /// The cell that points to the array with this index, once it has been made.
    pub(crate) fn array_cell(&self, index: u32) -> Location {
        let cache = if self.config.cache_bits == 0 { 0 } else { 1 << self.config.cache_bits };
        Location::shard(self.config.cells + (cache + index) * u32::from(self.word))
    }

    pub(crate) fn field(&self, record: Local, field: Field) -> Location {
        Location::at(record, COUNTER_SIZE as i32 + field as i32 * i32::from(self.word))
    }

    /// Finds the record with the key `(a, b)`, and returns the scratch register that points to it.
    pub(crate) fn record(&self, s: &mut Snippet, a: Local, b: u32) -> Local {
        let (record, miss) = (s.scratch(), s.place());
        self.search_cache(s, record, (a, b), miss);
        s.seldom(miss, |s| s.call(Service::Record as u8, a, i64::from(b), Some(record)));
        record
    }

    /// Likewise the record of path `number`, of the `paths` of the end with the key `b`, in the context of `cell`. That
    /// register is overwritten.
    pub(crate) fn record_in_context(
        &self,
        s: &mut Snippet,
        cell: Local,
        number: Operand,
        (b, paths): (u32, u64),
    ) -> Local {
        let sites = 1i64 << self.config.site_bits;
        s.compute(cell, cell, Arithmetic::And, -sites);
        if paths <= sites as u64 {
            s.add(cell, cell, number);
            return self.record(s, cell, b);
        }
        let (record, miss) = (s.scratch(), s.place());
        s.add(record, cell, number);
        self.search_cache_by(s, record, record, (cell, b), miss);
        s.branch_if(number, Relation::NotEqual, self.field(record, Field::Value), miss);
        s.seldom(miss, |s| s.call(Service::PathInContext as u8, number, i64::from(b), Some(record)));
        record
    }

    /// Points `record` to that of the thread with this `pointer`. It is for code that is already out of the way.
    pub(crate) fn thread_record(&self, s: &mut Snippet, pointer: Local, record: Local) {
        let (key, miss, found) = (interface::Kind::Thread.key(0), s.place(), s.place());
        self.search_cache(s, record, (pointer, key), miss);
        s.jump(found);
        s.bind(miss);
        s.call(Service::Record as u8, pointer, i64::from(key), Some(record));
        s.bind(found);
    }

    fn search_cache(&self, s: &mut Snippet, record: Local, key: (Local, u32), miss: Place) {
        self.search_cache_by(s, record, key.0, key, miss);
    }

    fn search_cache_by(&self, s: &mut Snippet, record: Local, hashed: Local, (a, b): (Local, u32), miss: Place) {
        let word_bits = 8 * u32::from(self.word);
        s.add(record, hashed, i64::from(cache_salt(b)));
        s.compute(record, record, Arithmetic::Multiply, (CACHE_MULTIPLIER >> (64 - word_bits) | 1) as i64);
        s.compute(record, record, Arithmetic::ShiftRight, i64::from(word_bits - self.config.cache_bits));
        s.set(record, Location::shard(self.config.cells).element(record, self.word));
        s.branch_if(record, Relation::Equal, 0, miss);
        s.branch_if(a, Relation::NotEqual, self.field(record, Field::A), miss);
        s.branch_if(self.field(record, Field::B), Relation::NotEqual, i64::from(b), miss);
    }
}

/// Whether the file is a static program or a dynamic loader.
fn sets_thread_pointer(image: &Image<'_>) -> bool {
    let stands_alone = image.entry.0 != 0 && image.dynamic(object::elf::DT_NEEDED.0).is_none();
    !image.has_interpreter && (image.kind != Kind::SharedObject || stands_alone)
}

/// One register cannot serve several objects, nor eelrs and the program.
fn can_have_shards(executable: &Executable<'_>) -> bool {
    let mut sound = executable.routines().filter(|routine| routine.doubt().is_none());
    executable.abi().registers.has_shard_register
        && executable.image().kind != Kind::SharedObject
        && !executable.image().imports().any(|import| NEEDS_SHARED_COUNTERS.contains(&import.name))
        && !sound.any(|routine| routine.body().traits.contains(Traits::USES_SHARD_REGISTER))
}
