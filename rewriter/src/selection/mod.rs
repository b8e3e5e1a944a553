//! Which routines move, and the jumps that will lead to their copies.

mod labels;
mod patches;

use std::ops::Range;

use eelrs_arch::{Addr, RegSet};
use rustc_hash::FxHashMap;

pub(crate) use self::patches::Patches;
use crate::analysis::{Callee, Doubt, Executable, Gate, Routine, RoutineId, RoutineMap};

/// What becomes of a routine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Treatment {
    /// It is copied. Its calls of other such routines stay in the new code.
    Moved,
    /// It is copied, but calls and is called by way of the original's addresses, like code that has not moved.
    Hooked,
    /// It stays as it is.
    Left(Doubt),
}

impl Treatment {
    /// Whether the routine gets new code.
    pub fn is_copied(&self) -> bool {
        !matches!(self, Self::Left(_))
    }
}

/// The treatment of each routine of an executable, and the jumps that will lead from the original to the copies.
#[derive(Clone)]
pub struct Selection<'e> {
    pub(crate) executable: &'e Executable<'e>,
    treatments: RoutineMap<Treatment>,
    pub(crate) patches: Patches,
    /// For some routines, registers that no snippet may borrow: edits make them matter where the program does not.
    pub reserved: FxHashMap<RoutineId, RegSet>,
    /// The stub that takes the calls which new code makes through each gate.
    pub diverted_imports: FxHashMap<Gate, u32>,
}

impl<'e> Selection<'e> {
    /// Grants each routine the treatment that `wish` has for it, unless there is doubt about it or no room for its jumps.
    pub fn new(executable: &'e Executable<'e>, wish: impl Fn(Routine<'e>) -> Treatment) -> Self {
        let grant = |routine: Routine<'e>| match (wish(routine), routine.doubt()) {
            (Treatment::Moved, Some(doubt)) => Treatment::Left(doubt.clone()),
            (Treatment::Hooked, Some(_)) => Treatment::Left(Doubt::NotSelected),
            (treatment, _) => treatment,
        };
        let mut selection = Self {
            executable,
            treatments: executable.routines().map(grant).collect(),
            patches: Patches::default(),
            reserved: FxHashMap::default(),
            diverted_imports: FxHashMap::default(),
        };
        selection.leave_alone(Vec::new());
        selection
    }

    /// Takes routines out. That changes how others call them, and may cost further ones the room for their jumps.
    pub fn leave_alone(&mut self, mut doubts: Vec<(RoutineId, Doubt)>) {
        loop {
            for (id, doubt) in doubts {
                let was_hooked = self.treatments[id] == Treatment::Hooked;
                self.treatments[id] = Treatment::Left(if was_hooked { Doubt::NotSelected } else { doubt });
            }
            match Patches::plan(&self.executable.analysis, &self.treatments) {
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
    pub fn treatment(&self, id: RoutineId) -> &Treatment {
        &self.treatments[id]
    }

    /// The routine that `callee` is, if calls of it from moved code stay in the new code.
    pub fn moved(&self, callee: Callee) -> Option<Routine<'e>> {
        self.executable.called(callee).filter(|routine| self.treatments[routine.id()] == Treatment::Moved)
    }

    pub(crate) fn is_moved_entry(&self, address: Addr) -> bool {
        self.moved(Callee::Routine(address)).is_some()
    }

    /// The original's bytes wherever the rewritten file will have others, by address.
    pub fn replaced(&self, trap_original: bool) -> Vec<(Addr, &'e [u8])> {
        let program = &self.executable.analysis.program;
        let bytes = |range: Range<Addr>| {
            (range.start, &program.image.bytes_at(range.start)[..(range.end - range.start) as usize])
        };
        self.patches.replaced(&*program.isa, trap_original).into_iter().map(bytes).collect()
    }
}
