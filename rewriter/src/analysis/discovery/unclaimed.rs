//! Routines in the bytes that no symbol, unwind entry or direct transfer claims.

use eelrs_arch::{Addr, Traits};

use super::plausible::{self, Known};
use super::{Discovery, survey};
use crate::analysis::{Body, Callee, Dispatch};

/// Bytes that only a pointer leads to count as a routine if this many sound instructions follow, or a call.
const FEWEST_INSTRUCTIONS: usize = 4;
/// The same where the survey has met no instruction.
const FEWEST_OUT_OF_STEP: usize = 12;

/// Which pointers to unclaimed bytes are tried.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Leads {
    Entries,
    /// What looks like a label waits for its routine to be found and to claim it.
    Labels,
    /// The survey has met no instruction there, perhaps since data comes before it.
    OutOfStep,
}

impl Leads {
    pub(super) const IN_ORDER: [Self; 3] = [Self::Entries, Self::Labels, Self::OutOfStep];
}

impl Discovery<'_> {
    /// Whether no routine has, or could have, code at `address`.
    fn is_unclaimed(&self, address: Addr) -> bool {
        self.region_at(address).is_none_or(|(region, owner)| {
            let ends_before = |body: &Body| body.end_within(&region.range).is_some_and(|end| end <= address);
            !region.has_size && self.candidates[*owner].body.as_ref().is_some_and(ends_before)
        })
    }

    /// Makes routines of the unclaimed bytes that pointers lead to and that look like code. Returns whether it did.
    pub(super) fn try_pointers(&mut self, leads: Leads) -> bool {
        let (program, before) = (self.program, self.candidates.len());
        // From the top down, so that each one bounds the one before it.
        for pointers in self.survey.all_pointers().chunk_by(|a, b| a.target == b.target).rev() {
            let start = pointers[0].target;
            let is_data = || pointers.iter().any(|pointer| plausible::is_dereferenced(program, pointer));
            let is_in_step = self.survey.is_boundary(start);
            if is_in_step == (leads == Leads::OutOfStep) || !self.is_unclaimed(start) || is_data() {
                continue;
            }
            // A routine that builds an address further on only to jump there has a label at that place.
            let is_label = |pointer: &survey::Pointer| match pointer.origin {
                survey::Origin::Code(from) if from < start => {
                    self.regions.range(from..start).all(|(&other, _)| other == from)
                        && (plausible::builds_label(program, from) || plausible::builds_landing(program, from))
                }
                _ => false,
            };
            let is_inside = || plausible::continues_a_routine(program, start) || plausible::is_run_into(program, start);
            if leads == Leads::Entries && (pointers.iter().any(is_label) || is_inside()) {
                continue;
            }
            let is_routine = |address| self.regions.contains_key(&address);
            let evidence = plausible::as_code(program, start, &[self.room_at(start)], |_| Known::Nothing, is_routine);
            if let Some(evidence) = evidence.filter(|evidence| evidence.instructions > 0) {
                let is_sure = match is_in_step {
                    true => evidence.instructions >= FEWEST_INSTRUCTIONS || evidence.calls || evidence.returns,
                    false if !evidence.ends && !evidence.calls => continue,
                    false => evidence.calls || evidence.instructions >= FEWEST_OUT_OF_STEP,
                };
                self.open(start);
                self.candidates.last_mut().expect("one was just added").may_be_data = !is_sure;
            }
        }
        self.candidates.len() > before
    }

    /// Whether a jump table of the routine before `start` ends there, but for padding.
    pub(super) fn follows_table(&self, start: Addr) -> bool {
        let Some((_, &(_, owner))) = self.regions.range(..start).next_back() else { return false };
        let mut switches = self.candidates[owner].body.iter().flat_map(|body| body.switches.values());
        !self.survey.pointers_to(start).is_empty()
            && switches.any(|switch| self.after_padding(switch.bytes().end, start) == start)
    }

    /// Whether the candidate with this index jumps to a routine that something else leads to as well, or that starts
    /// just where another ends. That may have been found only after it, and is all that speaks for a thunk:
    /// `j target; addiu $4, 1`.
    pub(super) fn jumps_to_known_routine(&self, index: usize) -> bool {
        let is_known = |start: Addr| {
            let is_sure =
                self.is_main_entry(start) && self.owner(start).is_some_and(|it| !self.candidates[it].may_be_data);
            let mut transfers = self.survey.transfers_into(start..start + 1).iter();
            is_sure
                && (!self.survey.pointers_to(start).is_empty()
                    || transfers.any(|it| self.owner(it.from) != Some(index))
                    || self.follows_routine(start))
        };
        let mut callees = self.candidates[index].body.iter().flat_map(Body::tail_callees);
        callees.any(|callee| matches!(callee, Callee::Routine(start) if is_known(start)))
    }

    /// Whether the code of a routine ends at `start`, but for padding.
    fn follows_routine(&self, start: Addr) -> bool {
        let Some((_, (region, owner))) = self.regions.range(..start).next_back() else { return false };
        let before = &self.candidates[*owner];
        let end = before.body.as_ref().and_then(|body| body.end_within(&region.range));
        !before.may_be_data && end.is_some_and(|end| self.after_padding(end, start) == start)
    }

    fn after_padding(&self, mut address: Addr, limit: Addr) -> Addr {
        while address < limit
            && let Some(filler) = self.program.decode(address).filter(|it| it.traits.contains(Traits::PADDING))
        {
            address = filler.end();
        }
        address
    }

    /// A jump whose targets are not known may also lead to the unclaimed code after its routine. No more than that
    /// speaks for it being code, so it is only listed.
    pub(super) fn list_code_after_dispatchers(&mut self) {
        let dispatches =
            |owner: usize| self.candidates[owner].body.as_ref().is_some_and(|body| body.dispatch == Dispatch::Anywhere);
        let sized = self.regions.values().filter(|(region, owner)| region.has_size && dispatches(*owner));
        let ends: Vec<Addr> = sized.map(|(region, _)| region.range.end).collect();
        for end in ends {
            if self.region_at(end).is_some() || !self.program.is_text(end) {
                continue;
            }
            let room = self.room_at(end);
            let start = self.after_padding(end, room.end);
            let is_routine = |address| self.regions.contains_key(&address);
            let evidence = plausible::as_code(
                self.program,
                start,
                std::slice::from_ref(&(start..room.end)),
                |_| Known::Nothing,
                is_routine,
            );
            if self.survey.mentions_of(start) == 0 && evidence.is_some_and(|it| it.instructions > 0) {
                self.open(start);
                self.candidates.last_mut().expect("one was just added").may_be_data = true;
            }
        }
    }
}
