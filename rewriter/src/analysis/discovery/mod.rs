//! Finding the routines of a program, with or without symbols.
//!
//! Symbols and unwind tables declare regions of code. Each is explored as a routine, and what that finds changes the
//! picture: a call into unclaimed code is a new routine, a jump can join a cold fragment to its routine or give
//! another routine a second entry, and a callee may turn out never to return. Routines that such news touches are
//! explored again until there is none. Last, unclaimed code that pointers lead to is tried.

pub(super) mod plausible;
mod regions;
mod returns;
pub(super) mod survey;
pub(super) mod tracker;
mod unclaimed;

use std::collections::BTreeMap;
use std::ops::Range;

use eelrs_arch::graph::{Destination, EdgeKind};
use eelrs_arch::{Addr, Flow};
use rayon::prelude::*;
use rustc_hash::FxHashSet;

use self::regions::Region;
pub(crate) use self::survey::Survey;
use self::unclaimed::Leads;
use super::flow::{self, Outline, Surroundings};
use super::{Body, Callee, Doubt, Program, Recovery};

/// A routine as discovery leaves it.
pub(crate) struct Found {
    /// Its regions, the one with its main entry first.
    pub(crate) fragments: Vec<Range<Addr>>,
    pub(crate) body: Body,
}

/// What is believed about one routine so far.
struct Candidate {
    /// Starts of its regions, the main one first. Empty once it has been joined to another.
    regions: Vec<Addr>,
    /// Further entries, each with the address of a transfer to it.
    side_entries: Vec<(Addr, Addr)>,
    /// `None` while it waits to be explored.
    body: Option<Body>,
    may_be_data: bool,
}

struct Discovery<'p> {
    program: &'p Program<'p>,
    survey: &'p Survey,
    recovery: Recovery,
    /// Each region by its start, with its candidate.
    regions: BTreeMap<Addr, (Region, usize)>,
    candidates: Vec<Candidate>,
    never_return: FxHashSet<Addr>,
}

/// The routines, sorted by their main entry, and the survey that helped to find them.
pub(crate) fn discover(program: &Program<'_>, recovery: Recovery) -> (Vec<Found>, Survey) {
    let mut declared = regions::declared(program);
    declared.par_iter_mut().for_each(|region| {
        region.is_cold |= !region.is_named && regions::starts_inside_a_frame(program, region);
    });
    let mut starts: Vec<Addr> = declared.iter().flat_map(|region| [region.range.start, region.range.end]).collect();
    starts.extend(program.image.called_by_loader());
    let (found, survey) = discover_from(program, recovery, &declared, &mut starts);

    // Data in the text puts the survey out of step, so that it misses what the code after that names and calls.
    let known = starts.len();
    let sound = found.iter().filter(|routine| routine.body.doubt.is_none());
    starts.extend(sound.map(|routine| routine.fragments[0].start).filter(|&start| !survey.is_boundary(start)));
    if starts.len() == known { (found, survey) } else { discover_from(program, recovery, &declared, &mut starts) }
}

/// `starts` are places where an instruction is known to start.
fn discover_from(
    program: &Program<'_>,
    recovery: Recovery,
    declared: &[Region],
    starts: &mut Vec<Addr>,
) -> (Vec<Found>, Survey) {
    starts.sort_unstable();
    starts.dedup();
    let survey = Survey::new(program, starts);
    let mut discovery = Discovery {
        program,
        survey: &survey,
        recovery,
        regions: BTreeMap::new(),
        candidates: Vec::new(),
        never_return: FxHashSet::default(),
    };
    for region in declared {
        discovery.add(region.clone());
    }
    for &entry in program.image.called_by_loader().iter().chain(&survey.entries) {
        discovery.note_transfer(entry, entry, true);
    }
    discovery.anticipate();
    discovery.settle();
    while Leads::IN_ORDER.into_iter().any(|leads| discovery.try_pointers(leads)) {
        discovery.settle();
    }
    discovery.admit_transfers_from_unknown_code();
    discovery.settle();
    discovery.list_code_after_dispatchers();
    discovery.settle();
    (discovery.finish(), survey)
}

impl Discovery<'_> {
    fn add(&mut self, region: Region) {
        let start = region.range.start;
        self.regions.insert(start, (region, self.candidates.len()));
        self.candidates.push(Candidate {
            regions: vec![start],
            side_entries: Vec::new(),
            body: None,
            may_be_data: false,
        });
    }

    fn region_at(&self, address: Addr) -> Option<&(Region, usize)> {
        let (_, found) = self.regions.range(..=address).next_back()?;
        found.0.range.contains(&address).then_some(found)
    }

    fn owner(&self, address: Addr) -> Option<usize> {
        self.region_at(address).map(|&(_, owner)| owner)
    }

    fn is_main_entry(&self, address: Addr) -> bool {
        self.regions.get(&address).is_some_and(|&(_, owner)| self.candidates[owner].regions[0] == address)
    }

    /// From `start` to the next region or the end of the code.
    fn room_at(&self, start: Addr) -> Range<Addr> {
        let next = self.regions.range(start + 1..).next().map(|(&next, _)| next);
        let end = self.program.code_around(start).map_or(start, |code| code.range.end);
        start..next.map_or(end, |next| next.min(end))
    }

    /// Makes a routine of the code at `start`, taking it from the region of unknown size that it may be in.
    fn open(&mut self, start: Addr) {
        let (range, mut inherited) = (self.room_at(start), Vec::new());
        if let Some((_, (region, owner))) = self.regions.range_mut(..start).next_back()
            && region.range.end > start
        {
            region.range.end = start;
            let candidate = &mut self.candidates[*owner];
            candidate.body.take_if(|body| body.end_within(&(start..range.end)).is_some());
            inherited.extend(candidate.side_entries.extract_if(.., |(entry, _)| range.contains(entry)));
        }
        self.add(Region { range, has_size: false, is_cold: false, is_named: false });
        // The routines that jump there are not explored again, and so would not tell.
        inherited.retain(|&(entry, _)| entry != start);
        self.candidates.last_mut().expect("one was just added").side_entries = inherited;
    }

    /// Learns from the survey the two kinds of news that would otherwise have most of the code explored twice: which cold
    /// fragment a routine jumps to, and that routines such as `fatal` never return.
    fn anticipate(&mut self) {
        let is_declared =
            |address| self.region_at(address).is_some_and(|(region, _)| region.has_size && !region.is_cold);
        let mut jumps = Vec::new();
        for (region, _) in self.regions.values().filter(|(region, _)| region.is_cold) {
            let transfers = self.survey.transfers_into(region.range.clone());
            if let Some(first) = transfers.first().filter(|first| is_declared(first.from))
                && transfers.iter().all(|it| !it.is_call && self.owner(it.from) == self.owner(first.from))
            {
                jumps.push(Exit {
                    from: first.from,
                    target: first.target,
                    is_call: false,
                    is_conditional: false,
                    is_case: false,
                });
            }
        }
        jumps.sort_unstable_by_key(|jump| jump.from);
        for jump in &jumps {
            self.try_join(jump);
        }

        let is_alone = |start: &Addr| {
            let (region, owner) = self.regions.get(start).filter(|(region, _)| region.has_size)?;
            let has_one_entry = self.survey.transfers_into(*start + 1..region.range.end).is_empty();
            (has_one_entry && self.candidates[*owner].regions == [*start]).then_some(*owner)
        };
        let dead_ends: Vec<usize> = self.survey.dead_ends.iter().filter_map(is_alone).collect();
        self.explore(&dead_ends);
        self.find_routines_that_never_return();
        // They are explored again in their turn, so that their calls and jumps are noted like all others.
        for index in dead_ends {
            self.candidates[index].body = None;
        }
    }

    /// Explores until there is no news.
    fn settle(&mut self) {
        let mut has_new_graphs = false;
        loop {
            let explored = self.explore_waiting();
            if explored.is_empty() && !(std::mem::take(&mut has_new_graphs) && self.find_routines_that_never_return()) {
                return;
            }
            has_new_graphs |= !explored.is_empty();
            let bodies = explored.par_iter().filter_map(|&index| self.candidates[index].body.as_ref());
            // A call of what is known to be a routine is no news, unless that may yet be joined to another.
            let is_named = |address| self.is_main_entry(address) && self.regions[&address].0.is_named;
            let may_be_news =
                |exit: &Exit| !(exit.is_call && (is_named(exit.target) || !self.program.is_text(exit.target)));
            let transfers: Vec<Exit> = bodies.flat_map_iter(transfers_out).filter(may_be_news).collect();
            // Joins come first, so that a cold fragment's jumps back are not taken for entries.
            for transfer in transfers.iter().filter(|transfer| !transfer.is_call) {
                self.try_join(transfer);
            }
            for transfer in transfers {
                self.note_transfer(transfer.from, transfer.target, transfer.is_call);
            }
        }
    }

    fn explore_waiting(&mut self) -> Vec<usize> {
        let is_waiting = |candidate: &Candidate| candidate.body.is_none() && !candidate.regions.is_empty();
        let waiting: Vec<usize> = (0..self.candidates.len()).filter(|&i| is_waiting(&self.candidates[i])).collect();
        self.explore(&waiting);
        waiting
    }

    fn explore(&mut self, candidates: &[usize]) {
        let bodies: Vec<Body> = candidates.par_iter().map(|&index| flow::explore(self, &self.outline(index))).collect();
        for (&index, body) in candidates.iter().zip(bodies) {
            self.candidates[index].body = Some(body);
        }
    }

    fn outline(&self, index: usize) -> Outline {
        let candidate = &self.candidates[index];
        let regions = || candidate.regions.iter().map(|start| &self.regions[start].0);
        let side_entries = candidate.side_entries.iter().map(|&(entry, _)| entry);
        let mut fragments: Vec<Range<Addr>> = regions().map(|region| region.range.clone()).collect();
        fragments.sort_unstable_by_key(|fragment| fragment.start);
        Outline {
            fragments,
            has_size: regions().all(|region| region.has_size),
            entries: std::iter::once(candidate.regions[0]).chain(side_entries).collect(),
        }
    }

    /// Makes sure that `target` is an entry of a routine, unless the transfer stays within one.
    fn note_transfer(&mut self, from: Addr, target: Addr, is_call: bool) {
        if !self.program.is_text(target) {
            return;
        }
        let Some((region, owner)) = self.region_at(target) else { return self.open(target) };
        let (candidate, owner) = (&self.candidates[*owner], *owner);
        if candidate.regions[0] == target || !is_call && self.owner(from) == Some(owner) {
            return;
        }
        let is_explored = |body: &Body| body.end_within(&region.range).is_some_and(|end| target < end);
        if !region.has_size
            && region.range.start != target
            && (is_call || !candidate.body.as_ref().is_some_and(is_explored))
        {
            return self.open(target);
        }
        let candidate = &mut self.candidates[owner];
        if !candidate.side_entries.iter().any(|&(entry, _)| entry == target) {
            candidate.side_entries.push((target, from));
            candidate.body = None;
        }
    }

    /// Joins the two ends of a jump into one routine if one of them is a fragment of the other.
    fn try_join(&mut self, jump: &Exit) {
        let (Some((from, source)), Some((to, target))) = (self.region_at(jump.from), self.region_at(jump.target))
        else {
            return;
        };
        let (source, target) = (*source, *target);
        let is_loose = |region: &Region, owner: usize| {
            let is_called = || self.survey.transfers_into(region.range.clone()).iter().any(|transfer| transfer.is_call);
            self.candidates[owner].regions[0] == region.range.start
                && region.has_size
                && !region.is_named
                && !is_called()
        };
        // Without a frame a cold fragment looks like a routine, but only its own routine leads to it.
        let is_private = |region: &Region, user: usize| {
            let transfers = self.survey.transfers_into(region.range.clone());
            transfers.iter().all(|transfer| self.owner(transfer.from) == Some(user))
        };
        let is_pointed_at = |region: &Region| !self.survey.pointers_to(region.range.start).is_empty();
        let lands_inside = jump.target != to.range.start;
        if source == target {
        } else if is_loose(to, target)
            && (to.is_cold || is_private(to, source) && (jump.is_case || jump.is_conditional && !is_pointed_at(to)))
        {
            self.join(source, target);
        } else if lands_inside
            && is_loose(from, source)
            && (from.is_cold || is_private(from, target) && !is_pointed_at(from))
        {
            self.join(target, source);
        }
    }

    fn join(&mut self, routine: usize, fragment: usize) {
        let regions = std::mem::take(&mut self.candidates[fragment].regions);
        let mut side_entries = std::mem::take(&mut self.candidates[fragment].side_entries);
        // Jumps to the start of the fragment from a third routine have to be noted again.
        for transfer in self.survey.transfers_into(regions[0]..regions[0] + 1) {
            side_entries.push((transfer.target, transfer.from));
        }
        for start in &regions {
            self.regions.entry(*start).and_modify(|(_, owner)| *owner = routine);
        }
        side_entries.append(&mut self.candidates[routine].side_entries);
        side_entries.retain(|&(_, from)| self.owner(from) != Some(routine));
        self.candidates[fragment].body = None;
        let routine = &mut self.candidates[routine];
        routine.regions.extend(regions);
        (routine.side_entries, routine.body) = (side_entries, None);
    }

    /// Returns whether that gave any routine reason to be explored again.
    fn find_routines_that_never_return(&mut self) -> bool {
        let bodies: Vec<_> = self.candidates.iter().map(|candidate| candidate.body.as_ref()).collect();
        let returns = returns::find(self.program, &bodies, |address| self.owner(address));
        let stuck = self.candidates.iter().zip(returns).filter(|(_, returns)| !returns);
        let known = self.never_return.len();
        self.never_return.extend(stuck.map(|(candidate, _)| candidate.regions[0]));
        if self.never_return.len() == known {
            return false;
        }
        let mut any = false;
        for candidate in &mut self.candidates {
            let goes_on_in_vain = |body: &mut Body| {
                body.calls().any(|(block, callee)| {
                    matches!(callee, Callee::Routine(callee) if self.never_return.contains(&callee))
                        && body.graph[body.graph.first_edge(block)].kind == EdgeKind::Next
                })
            };
            any |= candidate.body.take_if(goes_on_in_vain).is_some();
        }
        any
    }

    /// Code that no routine covers stays where it is, so the instructions that it jumps to have to be entries.
    fn admit_transfers_from_unknown_code(&mut self) {
        let to_one_place = self.survey.all_transfers().chunk_by(|a, b| a.target == b.target);
        let to_other_places: Vec<_> =
            to_one_place.filter(|transfers| !self.is_main_entry(transfers[0].target)).collect();
        for transfer in to_other_places.into_iter().flatten() {
            let body =
                |address| self.candidates[self.owner(address)?].body.as_ref().filter(|body| body.doubt.is_none());
            let is_known = |address| body(address).is_some_and(|body| body.instruction_at(address).is_some());
            if !is_known(transfer.from) && is_known(transfer.target) {
                self.note_transfer(transfer.from, transfer.target, false);
            }
        }
    }

    fn finish(mut self) -> Vec<Found> {
        for index in 0..self.candidates.len() {
            let candidate = &self.candidates[index];
            // What a pointer leads to just after a jump table is no part of that.
            let follows_table = || candidate.regions.first().is_some_and(|&start| self.follows_table(start));
            if candidate.may_be_data && (follows_table() || self.jumps_to_known_routine(index)) {
                self.candidates[index].may_be_data = false;
            }
        }
        let mut found = Vec::with_capacity(self.candidates.len());
        for candidate in self.candidates {
            let Some(mut body) = candidate.body else { continue };
            let extent = |start: &Addr| match &self.regions[start].0 {
                region if region.has_size => region.range.clone(),
                region => *start..body.end_within(&region.range).unwrap_or(*start).min(region.range.end),
            };
            let fragments = candidate.regions.iter().map(extent).collect();
            let is_called = || !self.survey.transfers_into(candidate.regions[0]..candidate.regions[0] + 1).is_empty();
            if candidate.may_be_data && !is_called() {
                body.doubt.get_or_insert(Doubt::MayBeData);
            }
            found.push(Found { fragments, body });
        }
        found.sort_unstable_by_key(|routine| routine.fragments[0].start);
        found
    }
}

impl Surroundings for Discovery<'_> {
    fn program(&self) -> &Program<'_> {
        self.program
    }

    fn survey(&self) -> &Survey {
        self.survey
    }

    fn recovery(&self) -> Recovery {
        self.recovery
    }

    fn never_returns(&self, routine: Addr) -> bool {
        self.never_return.contains(&routine)
    }

    fn starts_region(&self, address: Addr) -> bool {
        self.regions.contains_key(&address)
    }

    fn is_orphan(&self, address: Addr, outline: &Outline, table: &Range<Addr>) -> bool {
        let Some((region, _)) = self.region_at(address).filter(|(it, _)| it.has_size && !it.is_named) else {
            return false;
        };
        let is_own = |transfer: &survey::Transfer| !transfer.is_call && outline.contains(transfer.from);
        let is_entry =
            |it: &survey::Pointer| matches!(it.origin, survey::Origin::Data(place) if table.contains(&place));
        self.survey.transfers_into(region.range.clone()).iter().all(is_own)
            && self.survey.pointers_to(region.range.start).iter().all(is_entry)
    }

    fn is_cold(&self, address: Addr) -> bool {
        self.region_at(address).is_some_and(|(region, _)| region.is_cold)
    }
}

/// A call, or a jump that leaves its routine.
struct Exit {
    from: Addr,
    target: Addr,
    is_call: bool,
    is_conditional: bool,
    is_case: bool,
}

fn transfers_out(body: &Body) -> impl Iterator<Item = Exit> {
    let graph = &body.graph;
    let calls = graph.blocks().filter_map(|block| match body.callee(block) {
        // A call of the next instruction only reads the program counter.
        Callee::Routine(target) if target != graph.last(block).end() || graph.block_at(target).is_none() => {
            Some(Exit { from: graph.last(block).address, target, is_call: true, is_conditional: false, is_case: false })
        }
        _ => None,
    });
    let jumps = graph.edges().map(|edge| graph[edge]).filter_map(|edge| {
        let (Destination::Outside(target), last) = (edge.to, graph.last(edge.from)) else { return None };
        let is_conditional = edge.kind == EdgeKind::Taken && matches!(last.flow, Flow::Branch(_));
        Some(Exit { from: last.address, target, is_call: false, is_conditional, is_case: edge.kind == EdgeKind::Case })
    });
    let pads = body.foreign_pads.iter().chain(&body.foreign_cases).map(|&(from, target)| Exit {
        from,
        target,
        is_call: false,
        is_conditional: false,
        is_case: true,
    });
    let returns = body.handed_to.iter().map(|&(from, target)| Exit {
        from,
        target,
        is_call: false,
        is_conditional: false,
        is_case: false,
    });
    // What a doubtful routine seems to call may be the product of misread bytes.
    let is_sound = !matches!(body.doubt, Some(Doubt::Undecodable(_) | Doubt::UnknownExtension(..)));
    calls.chain(jumps).chain(pads).chain(returns).filter(move |exit| is_sound || exit.is_call)
}
