//! What has become of the input's own bytes.

use std::collections::BTreeMap;
use std::ops::Range;

use eelrs_arch::graph::{BlockId, Entrances, Graph};
use eelrs_arch::{Addr, NewAddr, Traits};
use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::{Checked, Claim, Files, fault};
use crate::analysis::{Callee, Origin, Program, RoutineId};
use crate::ranges;

impl Files<'_> {
    /// The addresses in `range` at which the files differ.
    fn changes(&self, range: Range<Addr>) -> impl Iterator<Item = Addr> {
        let [old, new] = [&self.input().image, &self.output.image].map(|image| image.bytes_at(range.start));
        let offsets = 0..old.len().min((range.end - range.start) as usize);
        let is_same = new.get(offsets.clone()) == old.get(offsets.clone());
        let differs = move |&offset: &usize| new.get(offset) != old.get(offset);
        offsets.take_while(move |_| !is_same).filter(differs).map(move |offset| range.start + offset as u64)
    }

    /// Whether something else has taken the place of the first instruction of `block` that does anything.
    fn is_patched(&self, graph: &Graph, block: BlockId) -> bool {
        let first = graph.instructions(block)[0];
        let start = if first.traits.contains(Traits::LANDING) { first.end() } else { first.address };
        let end = self.input().decode(start).map_or(start, |instruction| instruction.end());
        // A far jump of several instructions may start with the very one that it replaces.
        let flow = |program: &Program<'_>| {
            let instruction = program.decode(start)?;
            Some(self.explainer.operations(&instruction, program.bytes(&instruction)).last()?.instruction.flow)
        };
        let is_pointed_at = !self.analysis.survey.pointers_to(first.address).is_empty();
        let second = graph.instructions(block).iter().find(|second| is_pointed_at && second.address == end);
        let end = second.map_or(end, |second| second.end());
        self.changes(start..end).next().is_some() || flow(&self.output) != flow(self.input())
    }
}

/// The pointers to code that now lead elsewhere, by their place. Only those to labels may.
pub(super) fn redirected_pointers(files: &Files<'_>) -> Checked<BTreeMap<Addr, Claim>> {
    let (routines, mut redirected) = (&files.analysis.routines, BTreeMap::new());
    for pointer in files.analysis.survey.all_pointers() {
        let Origin::Data(place) = pointer.origin else { continue };
        let is_label =
            |old| routines.holding(old).is_some_and(|id| routines[id].body.labels.binary_search(&old).is_ok());
        match [&files.input().image, &files.output.image].map(|image| image.pointer_at(place)) {
            [old, new] if old == new => {}
            [Some(old), Some(new)] if is_label(old) && routines.entry(old).is_none() => {
                redirected.insert(place, Claim { new: new.into(), old });
            }
            _ => return fault(place, "a pointer to code has another value"),
        }
    }
    Ok(redirected)
}

/// Checks the other data, the permissions, and the unwind information of the code that stays.
pub(super) fn check_unchanged(files: &Files<'_>, redirected: &BTreeMap<Addr, Claim>) -> Checked {
    let (input, output) = (&files.input().image, &files.output.image);
    let read_code = files.analysis.survey.read_code.iter().cloned();
    let is_pointer =
        |at: Addr| redirected.range(..=at).next_back().is_some_and(|(&place, _)| at - place < input.word.into());
    let hooks = input.marks().into_iter().map(|mark| mark.distance).collect::<Vec<_>>();
    let is_hook = |at: Addr| ranges::contain(&hooks, at);
    if let Some(address) =
        input.data().chain(read_code).flat_map(|range| files.changes(range)).find(|&at| !is_pointer(at) && !is_hook(at))
    {
        return fault(address, "the program's data has changed");
    }
    let original = input.segments()[0].address..input.end();
    for segment in output.segments() {
        let is_same =
            |old: &&crate::elf::Segment| (old.writable, old.executable) == (segment.writable, segment.executable);
        let mut alike = input.segments().iter().filter(is_same);
        let is_sound = match original.contains(&segment.address) {
            true => alike.any(|old| old.address == segment.address),
            false => !(segment.writable && segment.executable),
        };
        if !is_sound {
            return fault(segment.address, "a segment has the wrong permissions");
        }
    }
    if input.protections() != output.protections() {
        return fault(NewAddr(0), "the protection of the stack or of relocated data has changed");
    }
    let (old, new) = (&files.input().frames, &files.output.frames);
    for frame in old.all() {
        let is_kept = |kept: &crate::unwind::Frame| kept.range == frame.range && old.is_same_kind(frame, new, kept);
        if !new.covering(frame.range.start).is_some_and(is_kept) {
            return fault(frame.range.start, "the unwind information of the original is lost");
        }
    }
    Ok(())
}

/// The entries and labels that have a patch, which has to do what they did.
pub(super) fn patched_entrances(files: &Files<'_>) -> Checked<Vec<Claim>> {
    let routines = &files.analysis.routines;
    let sites = routines.par_ids().filter(|&id| routines[id].body.doubt.is_none()).flat_map_iter(|id| {
        let body = &routines[id].body;
        let is_site = move |&block: &BlockId| {
            body.graph[block].entrances.contains(Entrances::CALL)
                || body.labels.binary_search(&body.graph.address(block)).is_ok()
        };
        let patched = body.graph.blocks().filter(is_site).filter(|&block| files.is_patched(&body.graph, block));
        patched.map(|block| body.graph.instructions(block)[0])
    });
    let claim = |first: eelrs_arch::Instruction| {
        let is_marked = || files.output.decode(first.address).is_some_and(|it| it.traits.contains(Traits::LANDING));
        if first.traits.contains(Traits::LANDING) && files.changes(first.address..first.end()).next().is_some()
            || first.traits.contains(Traits::IMPLIES_LANDING) && !is_marked()
        {
            return fault(first.address, "the mark of a legal target is gone");
        }
        Ok(Claim { new: first.address.into(), old: first.address })
    };
    sites.collect::<Vec<_>>().into_iter().map(claim).collect()
}

/// Checks that only padding and routines that nothing enters any more have been overwritten.
pub(super) fn check_replaced(files: &Files<'_>, has_new_code: impl Fn(RoutineId) -> bool + Sync) -> Checked {
    let (program, routines) = (files.input(), &files.analysis.routines);
    let has_changed = |id: RoutineId| {
        let mut instructions = routines[id].body.graph.all_instructions().iter();
        instructions
            .any(|it| !it.traits.contains(Traits::PADDING) && files.changes(it.address..it.end()).next().is_some())
    };
    let (replaced, kept): (Vec<_>, Vec<_>) = routines.par_ids().partition(|&id| has_changed(id));
    let still_runs = kept.into_iter().filter(|&id| !has_new_code(id));
    let callees = still_runs.flat_map(|id| routines.callees(id));
    let entered: FxHashSet<Addr> =
        callees.filter_map(|callee| if let Callee::Routine(address) = callee { Some(address) } else { None }).collect();

    let mut instructions: Vec<Range<Addr>> = Vec::new();
    for id in replaced {
        let (body, address) = (&routines[id].body, routines[id].fragments[0].start);
        if body.doubt.is_some() {
            return fault(address, "a routine that had to be left alone has changed");
        }
        for entry in body.graph.entered_by(Entrances::CALL).filter(|&entry| !files.is_patched(&body.graph, entry)) {
            let address = body.graph.address(entry);
            if entered.contains(&address) || !files.analysis.survey.pointers_to(address).is_empty() {
                return fault(address, "the original is still entered here, though it has been overwritten");
            }
        }
        for instruction in body.graph.all_instructions().iter().filter(|it| !body.guessed.contains(&it.address)) {
            match instructions.last_mut() {
                Some(last) if last.end == instruction.address => last.end = instruction.end(),
                _ => instructions.push(instruction.address..instruction.end()),
            }
        }
    }
    instructions.sort_unstable_by_key(|range| range.start);
    let mut instructions = instructions.into_iter().peekable();
    let mut start = Addr(0);
    for code in program.image.code() {
        start = start.max(code.range.start);
        while let Some(next) = instructions.next_if(|next| next.start < code.range.end) {
            check_only_padding_changed(files, start..next.start.max(start))?;
            start = start.max(next.end);
        }
        check_only_padding_changed(files, start..code.range.end.max(start))?;
    }
    Ok(())
}

fn check_only_padding_changed(files: &Files<'_>, gap: Range<Addr>) -> Checked {
    let (program, survey) = (files.input(), &files.analysis.survey);
    let mut sound = gap.start;
    for changed in files.changes(gap) {
        if changed < sound {
            continue;
        }
        // The longest instruction of any machine.
        let mut starts = (0..16).map(|back| changed.offset(-back));
        let start = starts.find(|&start| start == sound || survey.is_boundary(start));
        match start.and_then(|start| program.decode(start)) {
            Some(filler) if filler.traits.contains(Traits::PADDING) && changed < filler.end() => sound = filler.end(),
            _ => return fault(changed, "bytes have changed that are neither padding nor the code of a copied routine"),
        }
    }
    Ok(())
}
