//! How probes find the words of their thread, and through those its area.

use eelrs_arch::snippet::{Arithmetic, Base, Local, Location, Operand, Route};
use eelrs_arch::{Relation, Snippet, SystemCall, Traits};
use eelrs_runtime::interface::{ALIAS_CACHE, ALIAS_SHIFT, Alias, Config, Service, StateBase, ThreadWord, Variable};
use memchr::memmem;

use super::state::{State, sets_thread_pointer};
use crate::analysis::{Callee, Executable, Routine};
use crate::elf::Kind;
use crate::selection::Selection;

/// The imports that start a thread with any thread pointer.
pub(super) const CLONES: [&str; 2] = ["clone", "__clone"];

/// The words of the running thread, within one snippet.
#[derive(Clone, Copy)]
pub(crate) struct Thread {
    start: Location,
    /// Bytes in a word.
    pub(super) word: u8,
}

impl Thread {
    pub(crate) fn word(self, word: ThreadWord) -> Location {
        self.start.plus(word as i32 * i32::from(self.word))
    }
}

/// Whether `routine` asks the kernel for a thread.
pub(super) fn clones(routine: Routine<'_>) -> bool {
    routine.calls().any(|(_, callee)| callee == Callee::System(Some(SystemCall::Clone)))
}

/// Whether the file's code is likely to run in several threads. A wrong answer costs only speed.
pub(super) fn expects_threads(executable: &Executable<'_>) -> bool {
    const STARTERS: [&str; 4] = ["pthread_create", "thrd_create", "_M_start_thread", "clone"];
    let (image, program) = (executable.image(), &executable.analysis.program);
    image.kind == Kind::SharedObject
        || program.has_foreign_imports()
        || image.imports().any(|import| STARTERS.iter().any(|starter| import.name.contains(starter)))
        || executable.routines().any(clones)
}

/// The fastest base that is safe for a file, and its distance from the thread pointer.
pub(super) fn choose_base(selection: &Selection<'_>) -> (StateBase, i32) {
    let executable = selection.executable();
    let (image, room) = (executable.image(), executable.abi().threads);
    let mut sound = executable.routines().filter(|routine| routine.doubt().is_none());
    let claims_segment = sound.any(|routine| routine.body().traits.contains(Traits::CLAIMS_SEGMENT));

    if sets_thread_pointer(image) {
        // A loader's process has other files, any of which may want the segment.
        let asks_for = |claim: &&[u8]| {
            let mut code =
                image.code().iter().map(|code| (image.bytes_at(code.range.start), code.range.end - code.range.start));
            code.any(|(bytes, size)| memmem::find(&bytes[..bytes.len().min(size as usize)], claim).is_some())
        };
        let is_free = room.segment_claims.is_some_and(|claims| !claims_segment && !claims.iter().any(asks_for));
        let can_be_used = is_free && image.kind != Kind::SharedObject && copies_all_that_clone(selection);
        return (if can_be_used { StateBase::Segment } else { StateBase::Shared }, 0);
    }

    let sets_pointer = claims_segment || image.imports().any(|it| it.name == "arch_prctl" || CLONES.contains(&it.name));
    if !image.is_c_library() && (sets_pointer || executable.routines().any(clones)) {
        return (StateBase::Shared, 0);
    }
    let is_for_glibc =
        image.imports().any(|import| import.version.is_some_and(|version| version.starts_with("GLIBC_")));
    let has_known_loader = image
        .interpreter()
        .is_none_or(|path| ["ld-linux", "ld-musl"].iter().any(|it| memmem::find(path, it.as_bytes()).is_some()));
    match room.room_in_glibc {
        Some(distance) if is_for_glibc => (StateBase::ControlBlock, distance),
        _ if is_for_glibc || room.is_word_in_musl && has_known_loader => {
            (StateBase::BehindControlBlock, room.word_in_glibc)
        }
        _ => (StateBase::Shared, 0),
    }
}

fn copies_all_that_clone(selection: &Selection<'_>) -> bool {
    selection.executable().routines().all(|routine| selection.treatment(routine.id()).is_copied() || !clones(routine))
}

impl State {
    /// Whether no thread can start unnoticed. A new one inherits the segment, so that has to be set where it starts.
    pub(crate) fn sees_all_threads(&self, selection: &Selection<'_>) -> bool {
        self.config.base != StateBase::Segment || copies_all_that_clone(selection)
    }

    /// Where the control block has the words, or the pointer to them.
    pub(super) fn in_control_block(&self) -> Location {
        Location::from(Base::Thread, self.config.thread_words)
    }

    pub(super) fn words_at(&self, start: Location) -> Thread {
        Thread { start, word: self.word }
    }

    pub(super) fn find_route(&self, is_undisturbed: bool) -> Option<Route> {
        let is_library = self.config.has(Config::LIBRARY);
        let word = if is_library { ThreadWord::Arena } else { ThreadWord::ProgramArea } as i32 * i32::from(self.word);
        let (start, then) = match self.config.base {
            StateBase::Shared => return None,
            StateBase::ControlBlock => (self.in_control_block().plus(word), None),
            StateBase::BehindControlBlock => (self.in_control_block(), Some(word)),
            StateBase::Segment => (Location::from(Base::Segment, word), None),
        };
        Some(Route { start, then, last: is_library.then(|| self.variable(Variable::AreaPlace)), is_undisturbed })
    }

    /// Finds the words of the running thread.
    pub(crate) fn thread(&self, s: &mut Snippet) -> Thread {
        let (words, pointer) = match self.config.base {
            StateBase::ControlBlock => return self.words_at(self.in_control_block()),
            StateBase::Segment => return self.words_at(Location::from(Base::Segment, 0)),
            StateBase::BehindControlBlock => (s.scratch(), self.in_control_block()),
            StateBase::Shared => {
                let alias = self.alias(s);
                (alias, self.field_of_alias(alias, Alias::Words))
            }
        };
        s.set(words, pointer);
        self.words_at(Location::at(words, 0))
    }

    pub(super) fn field_of_alias(&self, alias: Local, field: Alias) -> Location {
        Location::at(alias, field as i32 * i32::from(self.word))
    }

    /// A register that points to the running thread's alias.
    pub(super) fn alias(&self, s: &mut Snippet) -> Local {
        let (key, alias, by_stack, miss) = (s.scratch(), s.scratch(), s.place(), s.place());
        s.branch_if(self.variable(Variable::ThreadPointerReady), Relation::Equal, 0, by_stack);
        s.set(key, Operand::ThreadPointer);
        s.seldom(by_stack, |s| s.compute(key, Operand::StackPointer, Arithmetic::Or, (1 << ALIAS_SHIFT) - 1));
        s.compute(alias, key, Arithmetic::ShiftRight, i64::from(ALIAS_SHIFT));
        s.compute(alias, alias, Arithmetic::And, ALIAS_CACHE as i64 - 1);
        s.set(alias, self.variable(Variable::Aliases).element(alias, self.word));
        s.branch_if(alias, Relation::Equal, 0, miss);
        s.branch_if(key, Relation::NotEqual, self.field_of_alias(alias, Alias::Key), miss);
        s.seldom(miss, |s| s.call(Service::Alias as u8, key, 0, Some(alias)));
        alias
    }
}
