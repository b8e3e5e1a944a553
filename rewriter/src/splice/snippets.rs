//! Splicing snippets in: what is dead at each place, and where the variables are.

use eelrs_arch::graph::{BlockId, EdgeId, Entrance};
use eelrs_arch::snippet::StillJunk;
use eelrs_arch::{Addr, Flow, Instruction, Reg, RegSet, Site, Snippet, Traits};
use smallvec::SmallVec;

use super::Splicer;
use super::anchors::{self, Anchor};
use super::homes::{self, needed_before};
use super::layout::BEFORE_CALL;
use crate::analysis::{Doubt, RedZoneUse};

const STARVES: &str = "a probe could keep an atomic update from ever succeeding";

/// A place where snippets run one after the other.
#[derive(Clone, Copy)]
pub(super) struct Position<'a> {
    pub(super) address: Addr,
    pub(super) live: RegSet,
    /// The block whose instructions are nearest.
    pub(super) block: BlockId,
    pub(super) uses_red_zone: bool,
    pub(super) transfer: Option<&'a Instruction>,
    pub(super) anchor: Option<Anchor>,
    /// An atomic update is under way.
    pub(super) is_reserved: bool,
}

/// A variable on its way through the snippets of one place.
#[derive(Clone, Copy)]
struct Passage {
    /// Its home before them, and after.
    homes: [Option<Reg>; 2],
    is_needed_after: bool,
}

type Passages = SmallVec<[Passage; 2]>;

impl<'a> Splicer<'a> {
    /// The snippets that come before instruction `index` of `block`, where `live` is live.
    pub(super) fn snippets_inside(&mut self, block: BlockId, index: usize, live: RegSet) -> Result<(), Doubt> {
        let (edits, instructions) = (self.edits, self.graph.instructions(block));
        let here = edits.from(block, index).take_while(|&(position, _)| position == index).map(|(_, snippet)| snippet);
        let passage = |homes: &homes::Homes| {
            let later = edits.from(block, index + 1).map(|(_, snippet)| snippet);
            let is_needed_after = needed_before(later, homes.variable, homes.needed_at_end(block));
            Passage { homes: [homes.in_block[block]; 2], is_needed_after }
        };
        let instruction = &instructions[index];
        let is_at_frame_edge = instruction.flow.is_routine_call() || instruction.flow == Flow::Return;
        let place = Position {
            address: instruction.address,
            live,
            block,
            uses_red_zone: self.uses_red_zone_unless(is_at_frame_edge),
            transfer: Some(instruction).filter(|instruction| instruction.flow != Flow::Next),
            anchor: self.anchor(block),
            is_reserved: self.facts.is_reserved_before(block, index),
        };
        self.snippets(&here.collect::<SmallVec<[_; 4]>>(), self.homes.iter().map(passage).collect(), place)
    }

    pub(super) fn has_code(&self, edge: EdgeId) -> bool {
        let moves = |passage: &Passage| passage.is_needed_after && passage.homes[0] != passage.homes[1];
        let [before, after] = self.anchors_along(edge);
        !self.edits.on_edges[edge].is_empty()
            || self.shrinks_on(edge)
            || self.starts_with_jump_mark(edge)
            || after.is_some() && after != before
            || self.passages_along(edge).iter().any(moves)
    }

    pub(super) fn snippets_on_edge(&mut self, edge: EdgeId) -> Result<(), Doubt> {
        let from = self.graph[edge].from;
        let last = self.graph.last(from);
        self.unwind_after(from, edge);
        if self.starts_with_jump_mark(edge) {
            self.out.bytes(self.isa.jump_mark());
        }
        let [before, after] = self.anchors_along(edge);
        let place = Position {
            address: last.address,
            live: self.facts.live_on_edge(edge),
            block: from,
            uses_red_zone: self.uses_red_zone_unless(last.flow.is_routine_call()),
            transfer: None,
            anchor: before.or(after),
            is_reserved: self.facts.is_reserved_on(edge),
        };
        let (snippets, passages): (SmallVec<[_; 4]>, _) =
            (self.edits.on_edges[edge].iter().collect(), self.passages_along(edge));
        let homes = |side: usize| passages.iter().filter_map(|passage| passage.homes[side]).collect::<RegSet>();
        let (guards, snippets) =
            snippets.split_at(if before.is_none() { self.guards_among(&snippets, after) } else { 0 });
        if !guards.is_empty() {
            let stay = |it: &Passage| Passage { homes: [it.homes[0]; 2], is_needed_after: it.homes[0].is_some() };
            self.snippets(guards, passages.iter().map(stay).collect(), Position { anchor: None, ..place })?;
        }
        self.cast_anchor(after.filter(|_| before.is_none()), Position { live: place.live | homes(0), ..place })?;
        self.snippets(snippets, passages.clone(), place)?;
        self.cast_anchor(
            after.filter(|_| before.is_some() && before != after),
            Position { live: place.live | homes(1), ..place },
        )
    }

    /// How many of `snippets` have to run before `anchor` can be made.
    fn guards_among(&self, snippets: &[&Snippet], anchor: Option<Anchor>) -> usize {
        let last = snippets.iter().rposition(|snippet| snippet.moves_area());
        last.filter(|_| anchor.is_some() && self.route.is_some()).map_or(0, |last| last + 1)
    }

    pub(super) fn anchor(&self, block: BlockId) -> Option<Anchor> {
        *self.anchors.get(block)?
    }

    /// The anchor that `edge` starts with, and the one that it has to end with.
    fn anchors_along(&self, edge: EdgeId) -> [Option<Anchor>; 2] {
        let before = self.anchor(self.graph[edge].from).filter(|_| self.allocator.carries_anchor(edge));
        [before, self.graph[edge].target().and_then(|target| self.anchor(target))]
    }

    fn cast_anchor(&mut self, anchor: Option<Anchor>, place: Position<'a>) -> Result<(), Doubt> {
        anchor.map_or(Ok(()), |anchor| {
            let cast = anchors::cast(anchor, self.route, self.program.abi());
            self.snippets(&[&cast], Passages::new(), Position { anchor: None, ..place })
        })
    }

    fn passages_along(&self, edge: EdgeId) -> Passages {
        let (graph, snippets) = (self.graph, &self.edits.on_edges[edge]);
        let passage = |homes: &homes::Homes| {
            let is_needed_after = homes.needed_after(graph, edge);
            let is_needed_before = needed_before(snippets.iter(), homes.variable, is_needed_after);
            let before = homes.in_block[graph[edge].from].filter(|_| is_needed_before);
            let after = graph[edge].target().filter(|_| is_needed_after).and_then(|to| homes.in_block[to]);
            Passage { homes: [before, after], is_needed_after }
        };
        self.homes.iter().map(passage).collect()
    }

    pub(super) fn snippets_on_entrance(&mut self, block: BlockId, entrance: Entrance) -> Result<(), Doubt> {
        let passage = |homes: &homes::Homes| {
            let is_needed_after = !BEFORE_CALL.contains(&entrance) && homes.needed_at_start(block);
            Passage { homes: [None, homes.in_block[block].filter(|_| is_needed_after)], is_needed_after }
        };
        let address = self.graph.address(block);
        let is_fresh_frame = matches!(entrance, Entrance::Outside | Entrance::Unprepared | Entrance::Call)
            && address == self.routine.address()
            // Without an unwind entry, this may be a label that a computed jump leads to.
            && self.frames.table_at(address).is_some()
            && self.routine.analysis.survey.transfers_into(address..address + 1).iter().all(|it| it.is_call);
        let place = Position {
            address,
            live: self.facts.live_at_start(block),
            block,
            uses_red_zone: self.uses_red_zone_unless(is_fresh_frame),
            transfer: None,
            anchor: self.anchor(block).filter(|_| !BEFORE_CALL.contains(&entrance)),
            is_reserved: false,
        };
        let snippets: SmallVec<[_; 4]> = self.edits.at_entrance(block, entrance).iter().collect();
        let (guards, snippets) = snippets.split_at(self.guards_among(&snippets, place.anchor));
        if !guards.is_empty() {
            self.snippets(guards, Passages::new(), Position { anchor: None, ..place })?;
        }
        self.cast_anchor(place.anchor, place)?;
        self.snippets(snippets, self.homes.iter().map(passage).collect(), place)
    }

    /// What a snippet of the splicer's own may overwrite before the last instruction of `block`, if `live` is live.
    pub(super) fn dead_before_last(&self, block: BlockId, live: RegSet) -> RegSet {
        let needed = self.homes.iter().filter(|homes| homes.needed_at_end(block));
        let anchor = self.anchor(block).map(|(register, _)| register);
        self.borrowable - live - needed.filter_map(|homes| homes.in_block[block]).chain(anchor).collect::<RegSet>()
    }

    /// A snippet of the splicer's own, which has no variables, before the last instruction of `block`.
    pub(super) fn own_snippet(&mut self, block: BlockId, snippet: &Snippet, dead: RegSet) -> Result<(), Doubt> {
        self.without_variables(snippet, Position { live: self.borrowable - dead, ..self.before_last(block) })
    }

    /// Snippets without variables, just before the call that ends `block`.
    pub(super) fn before_call(&mut self, block: BlockId, snippets: &[Snippet]) -> Result<(), Doubt> {
        let live = self.facts.live_within(block);
        self.beside_call(block, snippets, live[live.len() - 2])
    }

    /// The same just after it.
    pub(super) fn after_call(&mut self, block: BlockId, snippets: &[Snippet]) -> Result<(), Doubt> {
        self.beside_call(block, snippets, self.facts.live_on_edge(self.graph.first_edge(block)))
    }

    fn beside_call(&mut self, block: BlockId, snippets: &[Snippet], live: RegSet) -> Result<(), Doubt> {
        let (live, uses_red_zone) = (!self.dead_before_last(block, live), self.uses_red_zone_unless(true));
        let place = Position { live, uses_red_zone, transfer: None, ..self.before_last(block) };
        snippets.iter().try_for_each(|snippet| self.without_variables(snippet, place))
    }

    /// The place before the last instruction of `block`, with all registers live.
    pub(super) fn before_last(&self, block: BlockId) -> Position<'a> {
        let last = self.graph.last(block);
        Position {
            address: last.address,
            live: RegSet::ALL,
            block,
            uses_red_zone: self.uses_red_zone(),
            transfer: Some(last),
            anchor: None,
            is_reserved: false,
        }
    }

    /// The homes of the variables have to be among what is live at `place`.
    pub(super) fn without_variables(&mut self, snippet: &Snippet, place: Position<'a>) -> Result<(), Doubt> {
        self.snippets(&[snippet], Passages::new(), place)
    }

    /// Whether the program may keep values below the stack pointer.
    pub(super) fn uses_red_zone(&self) -> bool {
        self.red_zone.used != RedZoneUse::Never
    }

    /// The same, at a place that may be where one frame ends and another starts.
    fn uses_red_zone_unless(&self, is_at_frame_edge: bool) -> bool {
        if is_at_frame_edge { self.red_zone.used == RedZoneUse::Always } else { self.uses_red_zone() }
    }

    pub(super) fn surroundings(&self, block: BlockId) -> Traits {
        self.traits[block]
    }

    fn poison(&mut self, mut site: Site<'_>, already: StillJunk) {
        if already.stack {
            site.dead -= already.registers | self.stack_home;
            site.below_stack_in_use = true;
        } else if let Some(source) = (site.dead & already.registers).first() {
            // The junk for the stack has to come from somewhere.
            site.dead -= already.registers - source;
        }
        self.isa.poison(&mut self.out, &site);
    }

    fn snippets(&mut self, snippets: &[&Snippet], passages: Passages, place: Position<'a>) -> Result<(), Doubt> {
        let surroundings = self.surroundings(place.block);
        let anchor = place.anchor.map_or(RegSet::NONE, |(register, _)| register.into());
        let stack_home = if place.is_reserved { RegSet::NONE } else { self.stack_home };
        let free = (self.borrowable - place.live - anchor) | stack_home;
        let mut taken: RegSet = passages.iter().flat_map(|passage| passage.homes).flatten().collect();
        let mut current: SmallVec<[Option<Reg>; 2]> = SmallVec::new();
        for (homes, passage) in self.homes.iter().zip(&passages) {
            // A variable that starts and ends here needs a home all the same.
            let is_mentioned = || snippets.iter().any(|snippet| snippet.mentions(homes.variable));
            let home = match passage.homes {
                [None, None] if is_mentioned() => {
                    let home = homes::best((free & homes.candidates) - taken, self.program.abi());
                    Some(home.ok_or(Doubt::Edit(place.address, "no register is free"))?)
                }
                [before, after] => before.or(after),
            };
            taken |= home.into_iter().collect::<RegSet>();
            current.push(home);
        }
        let is_only_poison = !snippets.is_empty() && snippets.iter().all(|snippet| snippet.is_poison());
        let moves = passages.iter().any(|passage| passage.homes[0] != passage.homes[1]);
        if place.is_reserved && taken.overlaps(self.stack_home) && (moves || !is_only_poison) {
            return Err(Doubt::Edit(place.address, STARVES));
        }
        for (position, snippet) in snippets.iter().enumerate() {
            let (mut dead, mut spent_variables) = (free, 0);
            for (number, (homes, passage)) in self.homes.iter().zip(&passages).enumerate() {
                let later = snippets[position + 1..].iter().copied();
                let is_needed_after = needed_before(later, homes.variable, passage.is_needed_after);
                if !snippet.needs(homes.variable, is_needed_after) {
                    current[number] = passage.homes[1].or(current[number]);
                }
                match current[number] {
                    Some(home) if is_needed_after => dead -= home,
                    _ => spent_variables |= 1 << number,
                }
            }
            // Without a register to spare, the snippet may have to save one.
            let may_use_memory = || snippet.uses_memory() || !dead.overlaps(self.program.abi().registers.scratch);
            if place.is_reserved && may_use_memory() && !snippet.is_poison() {
                return Err(Doubt::Edit(place.address, STARVES));
            }
            let site = Site {
                dead,
                pinned: self.pinned,
                variables: &current,
                spent_variables,
                below_stack_in_use: place.uses_red_zone,
                surroundings,
                route: self.route,
                anchor: place.anchor,
                transfer: place.transfer.map(|transfer| (transfer, self.program.bytes(transfer))),
            };
            if let Some(already) = snippet.still_junk() {
                self.poison(site, already);
            } else {
                self.isa.snippet(&mut self.out, snippet, &site).map_err(|reason| Doubt::Edit(place.address, reason))?;
            }
        }
        for (passage, current) in passages.iter().zip(current) {
            if let (Some(from), Some(to), true) = (current, passage.homes[1], passage.is_needed_after)
                && from != to
            {
                self.isa.move_variable(&mut self.out, to, from, surroundings);
            }
        }
        Ok(())
    }
}
