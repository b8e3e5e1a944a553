//! Which registers and flags hold a value that may still be read.
//!
//! The conventions alone give wrong answers: compilers keep values in a caller's scratch registers across calls of
//! routines that they know not to touch them, and hand-written code has conventions of its own. So each routine gets a
//! summary of what it reads and what it lets through, callees first, and then learns from its callers what they read
//! after it returns. The conventions stand in only for code that cannot be seen.

use std::borrow::Cow;

use eelrs_arch::graph::{BlockId, Destination, EdgeId, Entrances, Graph};
use eelrs_arch::{Flow, Instruction, RegSet, Traits};
use rayon::prelude::*;

use super::discovery::survey::Origin;
use super::garbage::Garbage;
use super::{Body, Callee, Dispatch, Library, Program, RoutineFrames, RoutineId, Routines, Survey, Windows};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Summary {
    /// Live at an entry, whatever the caller does afterwards.
    reads: RegSet,
    /// Live at an entry if all are live after the return.
    passes: RegSet,
    /// Live after some return.
    after_return: RegSet,
    /// Live after a return to a caller that names the routine, and so may know what it leaves alone.
    after_direct_return: RegSet,
}

/// What a run of instructions reads before it writes it, and what it replaces.
#[derive(Clone, Copy, Default)]
struct Transfer {
    reads: RegSet,
    kills: RegSet,
}

/// What the routines of a program know of each other.
pub(crate) struct Summaries {
    routines: Vec<Summary>,
    /// What is read by code that computed jumps may reach, and that need not follow the conventions: handlers of a
    /// threaded interpreter that are routines of their own.
    strays: RegSet,
    /// For each routine, the computed jumps that cannot be tail calls, since it still has its frame there.
    inner_jumps: Vec<Vec<BlockId>>,
    garbage: Garbage,
    /// For each routine, what each block does; nothing if it renames registers.
    transfers: Vec<Vec<Option<Transfer>>>,
    /// For each routine, what is live at the start of each block and at any label, once all is settled.
    settled: Vec<(Vec<RegSet>, RegSet)>,
    /// For each routine, the registers that it cannot be keeping anything in across a call through a pointer.
    lost: Vec<RegSet>,
    windows: Vec<Windows>,
}

/// The liveness of one routine.
pub(crate) struct Liveness<'a> {
    program: &'a Program<'a>,
    routines: &'a Routines,
    summaries: &'a Summaries,
    body: &'a Body,
    inner_jumps: &'a [BlockId],
    garbage: &'a [RegSet],
    lost: RegSet,
    windows: &'a Windows,
    after_return: RegSet,
    at_start: Cow<'a, [RegSet]>,
    at_labels: RegSet,
}

impl Summaries {
    pub(crate) fn new(program: &Program<'_>, survey: &Survey, routines: &Routines) -> Self {
        let abi = program.abi();
        let is_pointed_at = |id: RoutineId| !survey.pointers_to(routines[id].fragments[0].start).is_empty();
        let windows: Vec<Windows> = routines.par_ids().map(|id| Windows::of(abi, &routines[id].body)).collect();
        let is_stray = |&id: &RoutineId| {
            let (routine, start) = (&routines[id], routines[id].fragments[0].start);
            let has_computed_jump = || routine.body.graph.blocks().any(|block| routine.body.is_computed(block));
            let starts_in_frame = || RoutineFrames::of(program, routine).has_frame_at(start) == Some(true);
            // A routine that opens a window is no handler of another's.
            is_pointed_at(id)
                && windows[id.index()].own.is_empty()
                && routine.body.doubt.is_none()
                && (has_computed_jump() || starts_in_frame())
        };
        let strays = routines.par_ids().filter(is_stray).map(|id| first_reads(program, &routines[id].body.graph));
        let conventional = Summary { after_return: abi.results | abi.preserved, ..Summary::default() };
        let doubtful = if keeps_spare(program, routines) { RegSet::NONE } else { abi.spare };
        let lost = |id: RoutineId| {
            let instructions = routines[id].body.graph.all_instructions().iter();
            abi.never_preserved | instructions.fold(doubtful, |unset, instruction| unset - instruction.writes)
        };
        let mut summaries = Self {
            routines: vec![conventional; routines.len()],
            strays: strays.reduce(RegSet::default, |a, b| a | b)
                - (abi.spare & abi.never_preserved)
                - abi.link_register.into_iter().collect::<RegSet>(),
            inner_jumps: routines.par_ids().map(|id| inner_jumps(program, routines, id)).collect(),
            garbage: Garbage::new(program, routines),
            transfers: routines.par_ids().map(|id| transfers(&routines[id].body.graph)).collect(),
            settled: vec![Default::default(); routines.len()],
            lost: routines.par_ids().map(lost).collect(),
            windows,
        };
        routines.settle_upwards(|id| summaries.summarise(program, routines, id));

        for transfer in survey.all_transfers() {
            let caller = routines.holding(transfer.from).map(|caller| &routines[caller].body);
            // What a sound routine never reaches is dead code, such as follows a call that cannot return.
            let is_dead = |body: &Body| !body.may_leak && body.dispatch == Dispatch::None;
            let is_seen = caller.is_some_and(|body| {
                // The call of a thunk is no transfer in the graph.
                !body.is_opaque()
                    && body.instruction_at(transfer.from).map_or(is_dead(body), |it| it.flow != Flow::Next)
            });
            if let (false, Some((callee, _))) = (is_seen, routines.entry(transfer.target)) {
                let summary = &mut summaries.routines[callee.index()];
                summary.after_direct_return |= anything(program, caller);
                summary.after_return |= summary.after_direct_return;
            }
        }
        let pointed_at: Vec<RoutineId> = routines.ids().filter(|&id| is_pointed_at(id)).collect();
        let (mut kept_by_pointees, named) = (RegSet::NONE, named_by(program, survey, routines));
        routines.settle_downwards(|id, again| {
            let liveness = summaries.solve(program, routines, id, None);
            let (demands, kept) = liveness.demands(&named[id.index()]);
            summaries.settled[id.index()] = (liveness.at_start.into_owned(), liveness.at_labels);
            demands.iter().for_each(|&(callee, live)| summaries.routines[callee.index()].after_direct_return |= live);
            let kept = kept - summaries.lost[id.index()];
            let news = kept - kept_by_pointees;
            kept_by_pointees |= kept;
            let through_pointers = pointed_at.iter().take_while(|_| !news.is_empty()).map(|&callee| (callee, news));
            for (callee, live) in demands.into_iter().chain(through_pointers) {
                let known = &mut summaries.routines[callee.index()].after_return;
                if !(live - *known).is_empty() {
                    *known |= live;
                    again.push(callee);
                }
            }
        });
        summaries.transfers = Vec::new();
        summaries
    }

    /// Returns whether the summary changed.
    fn summarise(&mut self, program: &Program<'_>, routines: &Routines, id: RoutineId) -> bool {
        let (body, old) = (&routines[id].body, self.routines[id.index()]);
        let [reads, passes] = if body.is_opaque() {
            [anything(program, Some(body)), RegSet::ALL]
        } else {
            [RegSet::NONE, RegSet::ALL].map(|after| self.solve(program, routines, id, Some(after)).at_entries())
        };
        self.routines[id.index()] = Summary { reads, passes, ..old };
        self.routines[id.index()] != old
    }

    /// What callers may read once the routine has returned.
    pub(crate) fn after_return(&self, id: RoutineId) -> RegSet {
        self.routines[id.index()].after_return
    }

    pub(crate) fn after_direct_return(&self, id: RoutineId) -> RegSet {
        self.routines[id.index()].after_direct_return
    }

    pub(crate) fn windows(&self, id: RoutineId) -> &Windows {
        &self.windows[id.index()]
    }

    pub(crate) fn liveness<'a>(
        &'a self,
        program: &'a Program<'a>,
        routines: &'a Routines,
        id: RoutineId,
    ) -> Liveness<'a> {
        let (at_start, at_labels) = &self.settled[id.index()];
        Liveness { at_start: at_start.into(), at_labels: *at_labels, ..self.unsolved(program, routines, id, None) }
    }

    fn solve<'a>(
        &'a self,
        program: &'a Program<'a>,
        routines: &'a Routines,
        id: RoutineId,
        after_return: Option<RegSet>,
    ) -> Liveness<'a> {
        let mut liveness = self.unsolved(program, routines, id, after_return);
        liveness.solve(&self.transfers[id.index()]);
        liveness
    }

    fn unsolved<'a>(
        &'a self,
        program: &'a Program<'a>,
        routines: &'a Routines,
        id: RoutineId,
        after_return: Option<RegSet>,
    ) -> Liveness<'a> {
        let body = &routines[id].body;
        Liveness {
            program,
            routines,
            summaries: self,
            body,
            inner_jumps: &self.inner_jumps[id.index()],
            garbage: self.garbage.of(id),
            lost: self.lost[id.index()],
            windows: &self.windows[id.index()],
            after_return: after_return.unwrap_or(self.routines[id.index()].after_return) - self.garbage.left_by(id),
            at_start: Cow::default(),
            at_labels: RegSet::NONE,
        }
    }
}

/// For each routine, those whose address its code loads, on machines where even a known callee is called through a
/// register. Such a call may have eluded the analysis, and the compiler may count on what its callee leaves alone.
fn named_by(program: &Program<'_>, survey: &Survey, routines: &Routines) -> Vec<Vec<RoutineId>> {
    let mut named = vec![Vec::new(); routines.len()];
    for pointer in survey.all_pointers().iter().filter(|_| program.abi().entry_register.is_some()) {
        if let (Origin::Code(from), Some((callee, _))) = (pointer.origin, routines.entry(pointer.target))
            && let Some(caller) = routines.holding(from)
        {
            named[caller.index()].push(callee);
        }
    }
    for id in routines.ids() {
        let likely = routines[id].body.likely_callees.iter().filter_map(|&address| routines.entry(address));
        named[id.index()].extend(likely.map(|(callee, _)| callee));
    }
    named.iter_mut().for_each(Vec::dedup);
    named
}

/// What code that cannot be followed may read. It is trusted with the spare registers unless it is seen to use them.
fn anything(program: &Program<'_>, body: Option<&Body>) -> RegSet {
    let seen = body.into_iter().flat_map(|body| body.graph.all_instructions());
    let uses_spare = seen.into_iter().any(|it| (it.reads | it.writes).overlaps(program.abi().spare));
    if uses_spare { RegSet::ALL } else { RegSet::ALL - program.abi().spare }
}

fn transfers(graph: &Graph) -> Vec<Option<Transfer>> {
    let step = |later: Transfer, it: &Instruction| {
        let transfer = Transfer { reads: (later.reads - it.kills) | it.reads, kills: later.kills | it.kills };
        (!it.traits.intersects(Traits::RENAMES)).then_some(transfer)
    };
    graph.blocks().map(|block| graph.instructions(block).iter().try_rfold(Transfer::default(), step)).collect()
}

/// Whether the program has routines of a convention that preserves the spare registers. Wherever such a routine calls
/// one of the usual kind, it saves them all on entry.
fn keeps_spare(program: &Program<'_>, routines: &Routines) -> bool {
    let saves_all = |id: RoutineId| {
        let graph = &routines[id].body.graph;
        let mut unsaved = program.abi().spare;
        let mut written = RegSet::NONE;
        for instruction in graph.all_instructions() {
            if instruction.traits.contains(Traits::STORES) && instruction.reads.iter().count() <= 2 {
                unsaved -= instruction.reads - written;
            }
            written |= instruction.writes;
        }
        unsaved.is_empty()
    };
    routines.par_ids().any(saves_all)
}

/// What the entry blocks read before they write it.
fn first_reads(program: &Program<'_>, graph: &Graph) -> RegSet {
    let reads = |block| graph.instructions(block).iter().rev().fold(RegSet::NONE, |live, it| before(program, it, live));
    graph.entered_by(Entrances::CALL).map(reads).fold(RegSet::NONE, |a, b| a | b)
}

fn inner_jumps(program: &Program<'_>, routines: &Routines, id: RoutineId) -> Vec<BlockId> {
    let body = &routines[id].body;
    if body.dispatch != Dispatch::Labels {
        return Vec::new();
    }
    let frames = RoutineFrames::of(program, &routines[id]);
    body.graph.blocks().filter(|&block| body.is_computed(block) && frames.keeps_frame(body.graph.last(block))).collect()
}

fn before(program: &Program<'_>, instruction: &Instruction, live: RegSet) -> RegSet {
    if instruction.traits.intersects(Traits::RENAMES) {
        program.isa.live_before(instruction, live)
    } else {
        (live - instruction.kills) | instruction.reads
    }
}

impl Liveness<'_> {
    fn solve(&mut self, transfers: &[Option<Transfer>]) {
        let graph = &self.body.graph;
        self.at_start = vec![RegSet::NONE; graph.len()].into();
        let (mut pending, mut is_pending): (Vec<BlockId>, _) = (graph.blocks().collect(), vec![true; graph.len()]);
        while let Some(block) = pending.pop() {
            is_pending[block.index()] = false;
            let live = match (transfers[block.index()], self.after_last(block)) {
                (Some(Transfer { reads, kills }), live) => (live - kills) | reads,
                (None, live) => graph.instructions(block).iter().rfold(live, |live, it| before(self.program, it, live)),
            };
            if live == std::mem::replace(&mut self.at_start.to_mut()[block.index()], live) {
                continue;
            }
            let is_news_for_jumps =
                graph[block].entrances.contains(Entrances::LABEL) && !(live - self.at_labels).is_empty();
            let everything = graph.blocks().take_while(|_| is_news_for_jumps);
            if is_news_for_jumps {
                self.at_labels |= live;
            }
            let affected = everything.chain(graph.predecessors(block));
            pending.extend(affected.filter(|block| !std::mem::replace(&mut is_pending[block.index()], true)));
        }
    }

    pub(crate) fn at_start(&self, block: BlockId) -> RegSet {
        self.at_start[block.index()] | (self.windows.own - self.windows.at_start(block))
    }

    /// What is live before each instruction of `block`, and last on the edges that leave it.
    pub(crate) fn within(&self, block: BlockId) -> Vec<RegSet> {
        let instructions = self.body.graph.instructions(block);
        let mut points = vec![self.at_end(block); instructions.len() + 1];
        let mut live = self.after_last(block);
        for (point, instruction) in points.iter_mut().zip(instructions).rev() {
            live = before(self.program, instruction, live);
            *point = live;
        }
        // Wherever the window may not be open, its registers are the caller's.
        let open = self.windows.within(&self.body.graph, block);
        points.iter_mut().zip(open).for_each(|(live, open)| *live |= self.windows.own - open);
        points
    }

    /// The registers of the routine's own window throughout `block`, unless its callee works on that window too.
    pub(crate) fn lasting(&self, block: BlockId) -> RegSet {
        self.windows.at_start(block) & self.hidden_from(self.body.callee(block), block)
    }

    /// The registers at the end of `block` that `callee` cannot see.
    fn hidden_from(&self, callee: Callee, block: BlockId) -> RegSet {
        let borrows = || self.routines.called(callee).is_some_and(|id| self.summaries.windows(id).borrows);
        if self.windows.own.is_empty() || borrows() { RegSet::NONE } else { self.windows.at_end(block) }
    }

    pub(crate) fn on_edge(&self, edge: EdgeId) -> RegSet {
        self.beyond(edge) | (self.windows.own - self.windows.at_end(self.body.graph[edge].from))
    }

    fn beyond(&self, edge: EdgeId) -> RegSet {
        let (abi, from) = (self.program.abi(), self.body.graph[edge].from);
        let own = self.windows.at_end(from);
        match (self.body.graph[edge].to, self.body.tail_callee(self.program, edge)) {
            (Destination::Block(block), _) => self.at_start(block),
            (Destination::Return, _) => self.after_return,
            (Destination::Computed, Some(Callee::Unknown)) => {
                let as_label =
                    self.at_labels | ((self.summaries.strays | abi.preserved) - (own & self.windows.unnamed));
                let is_inner = self.inner_jumps.binary_search(&from).is_ok();
                if is_inner {
                    as_label
                } else {
                    as_label
                        | (abi.rare_arguments & self.set_near(from))
                        | self.call(from, Callee::Unknown, self.after_return)
                }
            }
            // Code out there may be a piece of this routine that jumps back to a label.
            (_, Some(callee)) => self.call(from, callee, self.after_return) | self.at_labels,
            // A signal handler may look at the registers, or throw.
            (_, None) if self.body.graph.last(from).flow == Flow::Trap => {
                abi.arguments | (abi.preserved - (own & self.windows.unnamed))
            }
            (_, None) => abi.preserved - own,
        }
    }

    fn at_end(&self, block: BlockId) -> RegSet {
        self.body.graph.edges_from(block).fold(RegSet::NONE, |live, edge| live | self.beyond(edge))
    }

    /// What is live once the last instruction of `block` has run: for a call, at the callee's entry.
    fn after_last(&self, block: BlockId) -> RegSet {
        let (graph, live) = (&self.body.graph, self.at_end(block));
        if !matches!(graph.last(block).flow, Flow::Call(_) | Flow::IndirectCall) {
            return live;
        }
        let callee = self.body.callee(block);
        let rare = if matches!(callee, Callee::Routine(_)) { RegSet::NONE } else { self.program.abi().rare_arguments };
        // No call passes anything in these, whatever a callee seems to read.
        let abi = self.program.abi();
        let idle = (abi.spare & abi.never_preserved) - abi.rare_arguments - live;
        (self.call(block, callee, live) - idle) | if rare.is_empty() { rare } else { rare & self.set_near(block) }
    }

    /// What is set shortly before the end of `block`, on every way there.
    fn set_near(&self, block: BlockId) -> RegSet {
        let graph = &self.body.graph;
        let set_in =
            |block| graph.instructions(block).iter().fold(RegSet::NONE, |set, instruction| set | instruction.kills);
        let before = graph.predecessors(block).map(set_in).reduce(|a, b| a & b);
        set_in(block) | before.filter(|_| graph[block].entrances.is_empty()).unwrap_or_default()
    }

    /// What is live as `block` goes to `callee`, if `after` is live at the return from there.
    fn call(&self, block: BlockId, callee: Callee, after: RegSet) -> RegSet {
        let (abi, garbage) = (self.program.abi(), self.garbage[block.index()]);
        let conventional = (abi.arguments - garbage) | abi.preserved;
        let hidden = self.hidden_from(callee, block);
        let live = match callee {
            Callee::Routine(_) => match self.routines.called(callee).map(|id| self.summaries.routines[id.index()]) {
                Some(summary) => (summary.reads - garbage) | (after & summary.passes),
                None => (anything(self.program, None) - garbage) | after,
            },
            Callee::Import(Library::Hook) => conventional | abi.rare_arguments | after,
            Callee::Unknown if self.program.image.has_tls_descriptors() => conventional | after,
            Callee::Unknown | Callee::Import(Library::Foreign) => conventional | (after - self.lost),
            Callee::Import(_) => conventional,
            Callee::System(_) => after,
        };
        (live - hidden) | (after & hidden)
    }

    fn at_entries(&self) -> RegSet {
        self.body.graph.entered_by(Entrances::CALL).fold(RegSet::NONE, |live, block| live | self.at_start(block))
    }

    /// What this routine needs each callee to keep, and what it needs kept across calls through pointers beyond the
    /// usual convention.
    fn demands(&self, named: &[RoutineId]) -> (Vec<(RoutineId, RegSet)>, RegSet) {
        let (mut demands, mut across_pointers) = (Vec::new(), RegSet::NONE);
        for (block, callee) in self.body.calls() {
            demands.extend(self.routines.called(callee).map(|id| (id, self.at_end(block))));
            if callee == Callee::Unknown {
                across_pointers |= self.at_end(block);
            }
        }
        let leaves_by_pointer = self.body.graph.blocks().any(|block| self.body.is_computed(block));
        let kept = across_pointers | if leaves_by_pointer { self.after_return } else { RegSet::NONE };
        demands.extend(named.iter().map(|&callee| (callee, kept & self.program.abi().sometimes_preserved)));
        let tail_callees = self.body.graph.edges().filter_map(|edge| self.body.tail_callee(self.program, edge));
        demands.extend(tail_callees.filter_map(|callee| Some((self.routines.called(callee)?, self.after_return))));
        if self.program.abi().entry_register.is_some() {
            return (demands, RegSet::NONE);
        }
        // What is live all the way from the entry is no value of this routine's.
        (demands, (across_pointers & self.program.abi().sometimes_preserved) - self.at_entries())
    }
}
