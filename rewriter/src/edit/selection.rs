//! Which routines move.

use std::ops::Range;

use eelrs_arch::{Addr, RegSet, Site, Snippet};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Edits, Executable, Gate, Routine};
use crate::Result;
use crate::analysis::{Callee, Doubt, RoutineId};
use crate::link::{self, Extras, Patches};
use crate::splice::{self, Spliced, Then};

/// What becomes of a routine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fate {
    /// It is copied. Its calls of other such routines stay in the new code.
    Moved,
    /// It is copied, but calls and is called by way of the original's addresses, like code that has not moved.
    Hooked,
    /// It stays as it is.
    Left(Doubt),
}

impl Fate {
    /// Whether the routine gets new code.
    pub fn is_copied(&self) -> bool {
        !matches!(self, Self::Left(_))
    }
}

/// The fate of each routine of an executable, and the jumps that will lead from the original to the copies.
#[derive(Clone)]
pub struct Selection<'e> {
    pub(crate) executable: &'e Executable<'e>,
    fates: Vec<Fate>,
    pub(crate) patches: Patches,
    /// Registers that no snippet may borrow, because the edits make them matter where the program does not.
    pub reserved: RegSet,
    /// The routines that may borrow them all the same.
    pub exempt: FxHashSet<RoutineId>,
    /// The stub that takes the calls which new code makes through each gate.
    pub diverted_imports: FxHashMap<Gate, u32>,
}

impl<'e> Selection<'e> {
    /// Grants each routine the fate that `wish` has for it, unless there is doubt about it or no room for its jumps.
    pub fn new(executable: &'e Executable<'e>, wish: impl Fn(Routine<'e>) -> Fate) -> Self {
        let grant = |routine: Routine<'e>| match (wish(routine), routine.doubt()) {
            (Fate::Moved, Some(doubt)) => Fate::Left(doubt.clone()),
            (Fate::Hooked, Some(_)) => Fate::Left(Doubt::NotSelected),
            (fate, _) => fate,
        };
        let (fates, (patches, reserved, exempt, diverted_imports)) =
            (executable.routines().map(grant).collect(), Default::default());
        let mut selection = Self { executable, fates, patches, reserved, exempt, diverted_imports };
        selection.leave_alone(Vec::new());
        selection
    }

    /// Takes routines out. That changes how others call them, so all have to be spliced again.
    pub fn leave_alone(&mut self, mut doubts: Vec<(RoutineId, Doubt)>) {
        loop {
            for (id, doubt) in doubts {
                let was_hooked = self.fates[id.index()] == Fate::Hooked;
                self.fates[id.index()] = Fate::Left(if was_hooked { Doubt::NotSelected } else { doubt });
            }
            match Patches::plan(&self.executable.analysis, &self.fates) {
                Ok(patches) => return self.patches = patches,
                Err(without_room) => doubts = without_room,
            }
        }
    }

    /// The executable.
    pub fn executable(&self) -> &'e Executable<'e> {
        self.executable
    }

    /// What becomes of the routine.
    pub fn fate(&self, id: RoutineId) -> &Fate {
        &self.fates[id.index()]
    }

    /// The routine that `callee` is, if calls of it from moved code stay in the new code.
    pub fn moved(&self, callee: Callee) -> Option<Routine<'e>> {
        self.executable.called(callee).filter(|routine| self.fates[routine.id().index()] == Fate::Moved)
    }

    pub(crate) fn is_moved_entry(&self, address: Addr) -> bool {
        self.moved(Callee::Routine(address)).is_some()
    }

    /// The new code of a routine that is copied. `per_thread` says that each thread has its own state area.
    pub fn splice(
        &self,
        routine: Routine<'_>,
        edits: &Edits<'_>,
        per_thread: bool,
    ) -> std::result::Result<Spliced, Doubt> {
        splice::routine(self, routine, edits, per_thread)
    }

    /// Code that belongs to no routine, and is entered like one. It has no unwind information.
    pub fn stub(
        &self,
        snippets: &[&Snippet],
        site: &Site<'_>,
        then: Then,
    ) -> std::result::Result<Spliced, &'static str> {
        splice::stub(&self.executable.analysis.program, snippets, site, then)
    }

    /// The original's bytes wherever the rewritten file will have others, by address.
    pub fn replaced(&self, trap_original: bool) -> Vec<(Addr, &'e [u8])> {
        let program = &self.executable.analysis.program;
        let bytes = |range: Range<Addr>| {
            (range.start, &program.image.bytes_at(range.start)[..(range.end - range.start) as usize])
        };
        self.patches.replaced(&*program.isa, trap_original).into_iter().map(bytes).collect()
    }

    /// The rewritten file. `code` has the new code of every routine that is copied, in the order that they are to have,
    /// and then any stubs.
    pub fn link(&self, code: Vec<Spliced>, extras: &Extras<'_>) -> Result<Vec<u8>> {
        link::file(self, code, extras)
    }
}
