//! Which words of the stack probes may use. As with registers, a word is free only where the file shows it to be:
//! one that a routine never touches may still belong to its callee or to its caller.

mod growth;
mod homes;
mod padding;
mod pointers;
mod red_zone;
mod sharing;
mod usage;

use std::sync::OnceLock;

pub(crate) use self::growth::{AddedWords, FrameWord};
pub(crate) use self::red_zone::{RedZone, RedZoneUse, StackMove};
use self::sharing::{Accesses, Sharing};
use super::{Analysis, Callee, Library, Program, RoutineFrames, RoutineId, RoutineMap, Routines, Survey};
use eelrs_arch::graph::BlockMap;

/// A longer chain of tail calls is taken to end in a routine with arguments on the stack.
const MAX_TAIL_CALLEES: usize = 16;

/// What the routines of a program know of each other's stack.
pub(crate) struct Stacks {
    /// For each routine, whether it or a caller keeps values where the convention lets a callee write.
    is_crowded: RoutineMap<bool>,
    /// For each routine, who uses its red zone.
    red_zone_users: RoutineMap<(Accesses, Sharing)>,
    /// For each routine that has its red zone to itself, what it does with that.
    own_red_zones: RoutineMap<OnceLock<RedZone>>,
    /// For each routine, whether its own code may touch the words above its return address.
    has_arguments: RoutineMap<OnceLock<bool>>,
    neighbours: growth::Neighbours,
}

impl Stacks {
    pub(super) fn new(program: &Program<'_>, survey: &Survey, routines: &Routines) -> Self {
        let crowds = |id: RoutineId| {
            let body = &routines[id].body;
            red_zone::outlasts_calls(program, body) || homes::are_withheld(program, body)
        };
        let mut is_crowded = routines.par_map(crowds);
        let mut pending: Vec<RoutineId> = routines.ids().filter(|&id| is_crowded[id]).collect();
        let mut callees: Vec<Callee> = pending.drain(..).flat_map(|id| routines.callees(id)).collect();
        let mut has_reached_pointers = false;
        while let Some(callee) = callees.pop() {
            pending.extend(routines.called(callee));
            if callee == Callee::Unknown && !has_reached_pointers {
                has_reached_pointers = true;
                let entries = survey.all_pointers().iter().filter_map(|pointer| routines.entry(pointer.target));
                pending.extend(entries.map(|(id, _)| id));
            }
            for id in pending.drain(..) {
                if !is_crowded[id] {
                    is_crowded[id] = true;
                    callees.extend(routines[id].body.tail_callees());
                }
            }
        }
        Self {
            is_crowded,
            red_zone_users: sharing::of_all(program, survey, routines),
            own_red_zones: routines.map_of(OnceLock::new()),
            has_arguments: routines.map_of(OnceLock::new()),
            neighbours: growth::Neighbours::new(routines),
        }
    }
}

impl Analysis<'_> {
    /// For each block that ends in a call, the offset from the stack pointer there of a word that neither the routine
    /// nor the callee uses. `None` unless every use of the frame can be seen.
    pub(crate) fn spare_words(&self, id: RoutineId, frames: &RoutineFrames<'_>) -> Option<BlockMap<Option<i32>>> {
        let (program, body) = (&self.program, &self.routines[id].body);
        if !usage::is_all_seen(body) || self.stacks.is_crowded[id] {
            None
        } else if program.abi().convention.argument_homes > 0 {
            homes::unused(program, &body.graph)
        } else {
            padding::spare_words(program, body, frames, |callee| self.may_use_stack_arguments(callee))
        }
    }

    /// What the routine may keep below the stack pointer.
    pub(crate) fn red_zone(&self, id: RoutineId) -> RedZone {
        // Where there are homes for arguments, it is those that a routine crowds.
        let is_crowded = self.stacks.is_crowded[id] && self.program.abi().convention.argument_homes == 0;
        let (accesses, sharing) = self.stacks.red_zone_users[id];
        let (used, stack_home) = if is_crowded || sharing == Sharing::HandedOver {
            (RedZoneUse::Always, None)
        } else if sharing == Sharing::OtherPieces {
            (RedZoneUse::WithinRoutine, None)
        } else {
            return *self.stacks.own_red_zones[id].get_or_init(|| self.own_red_zone(id, accesses));
        };
        RedZone { used, stack_home }
    }

    fn own_red_zone(&self, id: RoutineId, accesses: Accesses) -> RedZone {
        let (program, routine) = (&self.program, &self.routines[id]);
        let only_points = !accesses.may_load && !accesses.may_store;
        if !accesses.may_reach_below || only_points && pointers::stay_in_frame(program, &routine.body) {
            let stack_home = program.abi().registers.stack_home.map(|home| home.offsets[0]);
            return RedZone { used: RedZoneUse::Never, stack_home };
        }
        RedZone { used: RedZoneUse::WithinRoutine, stack_home: red_zone::unused_word(program, routine) }
    }

    /// Whether `callee` may touch a word of its caller's frame that the caller has not written for it.
    fn may_use_stack_arguments(&self, callee: Callee) -> bool {
        let (mut pending, mut seen) = (vec![callee], Vec::new());
        while let Some(callee) = pending.pop() {
            if matches!(callee, Callee::Import(import) if import != Library::Foreign) || seen.contains(&callee) {
                continue;
            }
            let Some(id) = self.routines.called(callee) else { return true };
            let (routine, body) = (&self.routines[id], &self.routines[id].body);
            let has_arguments = self.stacks.has_arguments[id].get_or_init(|| {
                usage::may_have_arguments(&self.program, body, &RoutineFrames::of(&self.program, routine))
            });
            seen.push(callee);
            if *has_arguments || seen.len() > MAX_TAIL_CALLEES {
                return true;
            }
            pending.extend(body.tail_callees());
        }
        false
    }
}
