//! Routines that share one red zone, since they jump into each other.
//!
//! Assembly without symbols is cut into routines wherever other code jumps to, so a value may be stored in one and
//! loaded in the next:
//!
//! ```text
//!     movdqa %xmm1, -24(%rsp)
//! renormalise:
//!     movzwl -24(%rsp,%rax), %esi
//! ```

use eelrs_arch::graph::Entrances;
use eelrs_arch::{Addr, Traits};

use super::usage::offsets_from;
use crate::analysis::{Body, Callee, Program, RoutineId, RoutineMap, Routines, Survey};

/// More routines than this that jump into each other are taken to use the red zone.
const MAX_PIECES: usize = 32;

/// What a routine's own code does below the stack pointer.
#[derive(Clone, Copy, Default)]
pub(super) struct Accesses {
    /// It touches something there, or makes a pointer that could.
    pub(super) may_reach_below: bool,
    pub(super) may_store: bool,
    pub(super) may_load: bool,
}

/// Who else may use a routine's red zone.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sharing {
    Nobody,
    /// The code at the other end of a jump into the middle of a routine, which has the same frame.
    OtherPieces,
    /// Values may come to it or leave it there, even by a jump to an entry.
    HandedOver,
}

impl Accesses {
    fn of(program: &Program<'_>, body: &Body) -> Self {
        let mut accesses = Self::default();
        for instruction in body.graph.all_instructions().iter().filter(|it| it.traits.contains(Traits::BELOW_STACK)) {
            accesses.may_reach_below = true;
            if offsets_from(program, instruction, program.abi().registers.stack_pointer)
                .iter()
                .any(|&offset| offset < 0)
            {
                // An instruction that only takes an address may lead to either.
                let kind = instruction.traits & (Traits::LOADS | Traits::STORES);
                accesses.may_store |= kind != Traits::LOADS;
                accesses.may_load |= kind != Traits::STORES;
            }
        }
        accesses
    }
}

/// For each routine, its own accesses and who else may have some.
pub(super) fn of_all(program: &Program<'_>, survey: &Survey, routines: &Routines) -> RoutineMap<(Accesses, Sharing)> {
    let accesses = routines.par_map(|id| Accesses::of(program, &routines[id].body));
    let handed_over = handed_over(routines, &accesses);
    let sharing = |id: RoutineId| {
        if handed_over[id] {
            Sharing::HandedOver
        } else if other_pieces_may_use_it(survey, routines, &accesses, id) {
            Sharing::OtherPieces
        } else {
            Sharing::Nobody
        }
    };
    routines.par_map(|id| (accesses[id], sharing(id)))
}

/// For each routine, whether it lies on a chain of jumps from a store to a load.
fn handed_over(routines: &Routines, accesses: &RoutineMap<Accesses>) -> RoutineMap<bool> {
    let jumps_of = |id: RoutineId| routines[id].body.tail_callees().filter_map(|it| routines.called(it));

    let mut follows_store: RoutineMap<bool> = accesses.values().map(|it| it.may_store).collect();
    routines.settle_downwards(|id, again| {
        if follows_store[id] {
            again.extend(jumps_of(id).filter(|&next| !std::mem::replace(&mut follows_store[next], true)));
        }
    });
    let mut leads_to_load: RoutineMap<bool> = accesses.values().map(|it| it.may_load).collect();
    routines.settle_upwards(|id| {
        let is_news = !leads_to_load[id] && jumps_of(id).any(|next| leads_to_load[next]);
        leads_to_load[id] |= is_news;
        is_news
    });

    let mut handed_over = routines.map_of(false);
    for id in routines.ids().filter(|&id| follows_store[id]) {
        for next in jumps_of(id).filter(|&next| leads_to_load[next]) {
            handed_over[id] = true;
            handed_over[next] = true;
        }
    }
    handed_over
}

fn other_pieces_may_use_it(
    survey: &Survey,
    routines: &Routines,
    accesses: &RoutineMap<Accesses>,
    id: RoutineId,
) -> bool {
    let (mut pieces, mut next) = (vec![id], 0);
    while let Some(&piece) = pieces.get(next) {
        next += 1;
        let may_use_it = routines[piece].body.is_opaque() || accesses[piece].may_reach_below;
        if piece != id && may_use_it || pieces.len() > MAX_PIECES {
            return true;
        }
        for address in other_ends(survey, routines, piece) {
            let Some(other) = routines.holding(address) else { return true };
            if !pieces.contains(&other) {
                pieces.push(other);
            }
        }
    }
    false
}

/// The far ends of the jumps into the middle of this routine, and of its own into the middle of others.
fn other_ends(survey: &Survey, routines: &Routines, id: RoutineId) -> Vec<Addr> {
    let (main_entry, body) = (routines[id].fragments[0].start, &routines[id].body);
    let mut ends = Vec::new();
    for entry in body.graph.entered_by(Entrances::CALL).map(|block| body.graph.address(block)) {
        if entry != main_entry {
            let jumps = survey.transfers_into(entry..entry + 1).iter().filter(|transfer| !transfer.is_call);
            ends.extend(jumps.map(|jump| jump.from));
        }
    }
    for callee in body.tail_callees() {
        if let (Callee::Routine(target), Some(other)) = (callee, routines.called(callee))
            && routines[other].fragments[0].start != target
        {
            ends.push(target);
        }
    }
    ends
}
