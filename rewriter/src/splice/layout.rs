//! The order of the new code.
//!
//! Blocks keep the compiler's order. The code of an edge goes where it costs no jump, if there is such a place: after
//! its source if control falls along it, or else just before its target. What is left becomes stubs, which are put at
//! the next place that control does not fall into.

use std::ops::Range;

use eelrs_arch::assembler::{Assembler, Label, Origin, Target};
use eelrs_arch::graph::{BlockId, Destination, EdgeId, EdgeKind, Entrance, Entrances};
use eelrs_arch::{Addr, DelaySlot, Flow, Instruction, RegSet, Snippet, Traits};
use rustc_hash::FxHashMap;

use super::jumps::Carrier;
use super::snippets::Position;
use super::{Piece, Splicer};
use crate::analysis::{Callee, Doubt, Gate};
use crate::edit::KeyedCounter;

const ROUTINE_ALIGNMENT: u8 = 16;
/// The entrances that lead on to [`Entrance::Call`], in their order. They have no variables, anchor or grown frame yet.
pub(super) const BEFORE_CALL: [Entrance; 2] = [Entrance::Outside, Entrance::Unprepared];

/// Code that is only ever jumped to, and that ends in a jump.
pub(super) enum Stub {
    Edge(EdgeId),
    Entrance(BlockId, Entrance),
    /// Lets a translated jump land, and gives a register that it has borrowed its value back.
    Arrival {
        label: Label,
        block: BlockId,
        borrowed: Option<Carrier>,
        target: Addr,
        then: Target,
    },
    /// Counts a jump that is about to read beyond the known end of its table, and leaves that `load` to the original.
    Escape {
        label: Label,
        block: BlockId,
        load: Addr,
        live: RegSet,
        counter: KeyedCounter,
    },
    /// Makes a [bound call](super::bound_calls) after all.
    UnboundCall {
        label: Label,
        block: BlockId,
        back: Label,
    },
}

impl Splicer<'_> {
    pub(super) fn lay_out(&mut self) -> Result<(), Doubt> {
        self.in_line = self.graph.blocks().map(|block| self.choose_in_line(block)).collect();
        self.choose_preludes();
        let mut blocks_of = vec![Vec::new(); self.routine.fragments().len()];
        for block in self.graph.blocks() {
            if let Some(fragment) = self.fragment_of(self.graph.address(block)) {
                blocks_of[fragment].push(block);
            }
        }
        let landings: FxHashMap<Addr, BlockId> =
            self.graph.entered_by(Entrances::LANDING_PAD).map(|block| (self.graph.address(block), block)).collect();
        for (index, fragment) in self.routine.fragments().iter().enumerate() {
            let (start, end) = (self.out.label(), self.out.label());
            if index == 0 {
                self.out.align(ROUTINE_ALIGNMENT);
            }
            self.out.bind(start);
            let blocks = self.fragment_of(fragment.start).map_or(&[][..], |rank| &blocks_of[rank]);
            let pads = self.fragment(fragment, blocks, &landings)?;
            self.out.flush_cold();
            self.out.bind(end);
            self.draft.pieces.push(Piece { original: fragment.clone(), start, end, pads });
        }
        for block in self.graph.entered_by(Entrances::CALL | Entrances::LABEL) {
            let (address, is_entry) =
                (self.graph.address(block), self.graph[block].entrances.contains(Entrances::CALL));
            let label = self.entrance_label(block, if is_entry { Entrance::Outside } else { Entrance::Label });
            self.draft.ways_in.push((address, label));
            if is_entry {
                let label = self.entrance_label(block, Entrance::Call);
                self.draft.entries.push((address, label));
            }
            if !self.edits.at_entrance(block, Entrance::Unprepared).is_empty() {
                let label = self.entrance_label(block, Entrance::Unprepared);
                self.draft.unprepared.push((address, label));
            }
        }
        Ok(())
    }

    pub(super) fn fragment_of(&self, address: Addr) -> Option<usize> {
        self.frames.fragment_at(address)
    }

    /// Returns the landing pads that the fragment uses.
    fn fragment(
        &mut self,
        fragment: &Range<Addr>,
        blocks: &[BlockId],
        landings: &FxHashMap<Addr, BlockId>,
    ) -> Result<Vec<(Addr, Label)>, Doubt> {
        let graph = self.graph;
        let pads: Vec<Addr> =
            self.frames.table_at(fragment.start).into_iter().flat_map(|it| it.landing_pads()).collect();
        self.unwind_like(fragment.start);
        // To the unwinder, a landing pad at the very start is none. And GDB steps through the first probe of a function
        // only if its line starts earlier.
        let is_first = fragment.start == self.routine.address();
        if !is_first && !pads.is_empty() || is_first && self.keeps_every_line() {
            self.out.bytes(self.isa.trap());
        }
        let mut falls_in = false;
        for (index, &block) in blocks.iter().enumerate() {
            self.approaches(block, falls_in)?;
            falls_in = self.block(block, blocks.get(index + 1).copied())?;
            if !falls_in {
                self.flush_stubs()?;
            }
        }
        self.waiting.append(&mut self.late);
        self.flush_stubs()?;
        let mut users = FxHashMap::default();
        for call in blocks.iter().map(|&block| graph.last(block).address).filter(|_| !pads.is_empty()) {
            if let Some(pad) = self.frames.landing_pad(call) {
                users.entry(pad).or_insert(call);
            }
        }
        let mut landing = Vec::with_capacity(pads.len());
        for pad in pads {
            let block = *landings.get(&pad).ok_or(Doubt::Undecodable(pad))?;
            let mut label = self.entrance_label(block, Entrance::LandingPad);
            if !fragment.contains(&pad) {
                // A table of call sites only reaches code of its own fragment.
                let far = label;
                let starts = blocks.iter().map(|&block| graph.address(block));
                let mut models = users.get(&pad).copied().into_iter().chain(starts);
                let Some(model) = models.find(|&model| self.frames.unwinds_alike(model, pad)) else {
                    return Err(Doubt::Unwind(format!("a landing pad has another frame than its calls, at {pad}")));
                };
                self.unwind_like(model);
                label = self.out.label();
                self.out.bind(label);
                self.keep_landing_mark(block);
                self.isa.jump(&mut self.out, Target::Label(far));
            }
            landing.push((pad, label));
        }
        Ok(landing)
    }

    /// The block that comes just before `block` in the new code.
    fn previous(&self, block: BlockId) -> Option<BlockId> {
        let previous = BlockId(block.0.checked_sub(1)?);
        let [a, b] = [previous, block].map(|block| self.fragment_of(self.graph.address(block)));
        (a == b).then_some(previous)
    }

    /// The edge that leaves `block` without a branch: that to the next block, if the branch can be turned round.
    fn choose_in_line(&self, block: BlockId) -> Option<EdgeId> {
        let (graph, last) = (self.graph, self.graph.last(block));
        let (first, edge) = (graph.edges_from(block).next()?, graph.edges_from(block).next_back()?);
        let follows = |edge: EdgeId| graph[edge].target().is_some_and(|target| self.previous(target) == Some(block));
        let can_invert =
            || self.isa.invert(&mut Assembler::default(), last, self.program.bytes(last), Target::Label(Label(0)));
        let is_branch = matches!(last.flow, Flow::Branch(_)) && !self.edits.deleted.contains(&last.address);
        if is_branch && follows(first) && !follows(edge) && can_invert() {
            return Some(first);
        }
        (graph[edge].kind == EdgeKind::Next || graph[edge].to == Destination::Nowhere || self.is_bare_jump(last))
            .then_some(edge)
    }

    /// Gives the place before each block to the edge that it saves the most jumps.
    fn choose_preludes(&mut self) {
        let (graph, weights) = (self.graph, self.allocator.weights);
        for block in graph.blocks() {
            let (previous, fragment) = (self.previous(block), self.fragment_of(graph.address(block)));
            let falls_in = |&edge: &EdgeId| self.is_in_line(edge) && Some(graph[edge].from) == previous;
            let needs_stub = |&edge: &EdgeId| {
                let last = graph.last(graph[edge].from);
                let is_taken = !self.is_in_line(edge) && !self.edits.deleted.contains(&last.address);
                is_taken && self.fragment_of(last.address) == fragment && self.has_code(edge)
            };
            let edges = || graph.edges_to(block).iter().copied();
            let others: f32 = edges().filter(falls_in).map(|edge| weights[edge]).sum::<f32>()
                + f32::from(graph[block].entrances.intersects(Entrances::CALL | Entrances::LABEL));
            let busiest = edges().filter(needs_stub).max_by(|&a, &b| weights[a].total_cmp(&weights[b]));
            self.preludes[block] = busiest.filter(|&edge| weights[edge] > others);
        }
    }

    fn is_in_line(&self, edge: EdgeId) -> bool {
        self.in_line[self.graph[edge].from] == Some(edge)
    }

    /// The code that comes just before `block`: that of its entrances, and its prelude.
    fn approaches(&mut self, block: BlockId, mut falls_in: bool) -> Result<(), Doubt> {
        let (address, to_block) = (self.graph.address(block), Target::Label(self.block_labels[block]));
        let mut ways: smallvec::SmallVec<[Stub; 2]> = smallvec::SmallVec::new();
        for entrance in [Entrance::Call, Entrance::LandingPad, Entrance::Label] {
            if self.has_entrance_code(block, entrance) {
                let stub = Stub::Entrance(block, entrance);
                let is_in_line = entrance == Entrance::Call || !falls_in && ways.is_empty();
                if is_in_line { ways.push(stub) } else { self.waiting.push(stub) }
            }
        }
        ways.extend(self.preludes[block].map(Stub::Edge));
        let alignment = Some(self.isa.loop_alignment()).filter(|&bytes| bytes > 1 && self.heads_busy_loop(block));
        for stub in ways {
            self.unwind_like(address);
            if falls_in {
                self.isa.jump(&mut self.out, to_block);
            }
            if let (Some(bytes), Stub::Edge(_)) = (alignment, &stub) {
                self.align_loop(address, bytes);
            }
            self.stub(stub)?;
            falls_in = true;
        }
        if let (Some(bytes), None) = (alignment, self.preludes[block]) {
            self.align_loop(address, bytes);
        }
        Ok(())
    }

    /// Control may fall through the filler, so that needs the frame of the loop at `address` too.
    fn align_loop(&mut self, address: Addr, alignment: u8) {
        self.unwind_like(address);
        self.out.bytes(&[]);
        self.out.align(alignment);
    }

    /// Whether control mostly comes to `block` from further down, and the compiler thought it worth aligning.
    fn heads_busy_loop(&self, block: BlockId) -> bool {
        let (graph, weights) = (self.graph, self.allocator.weights);
        let signed = |&edge: &EdgeId| weights[edge] * if graph[edge].from >= block { 1.0 } else { -1.0 };
        graph.address(block).0.is_multiple_of(8) && graph.edges_to(block).iter().map(signed).sum::<f32>() > 1.0
    }

    fn has_entrance_code(&self, block: BlockId, entrance: Entrance) -> bool {
        let has_snippets =
            |entrance| !self.edits.at_entrance(block, entrance).is_empty() || self.anchor(block).is_some();
        entrance.applies(self.graph[block].entrances)
            && match entrance {
                Entrance::Outside | Entrance::Unprepared | Entrance::Call => {
                    self.edits.grows_frame || has_snippets(Entrance::Call) || BEFORE_CALL.into_iter().any(has_snippets)
                }
                Entrance::Label => has_snippets(entrance),
                Entrance::LandingPad => has_snippets(entrance) || self.landing_mark(block).is_some(),
            }
    }

    /// Where control goes that enters `block` in this way.
    pub(super) fn entrance_label(&mut self, block: BlockId, entrance: Entrance) -> Label {
        if !self.has_entrance_code(block, entrance) {
            return self.block_labels[block];
        }
        *self.entrance_labels.entry((block, entrance)).or_insert_with(|| self.out.label())
    }

    fn landing_mark(&self, block: BlockId) -> Option<&Instruction> {
        self.graph.instructions(block).first().filter(|first| first.traits.contains(Traits::LANDING))
    }

    /// Where other code jumps straight to new code, the mark of a legal target has to be there too.
    pub(super) fn keep_landing_mark(&mut self, block: BlockId) {
        if let Some(&mark) = self.landing_mark(block) {
            self.isa.copy(&mut self.out, &mark, self.program.bytes(&mark));
        }
    }

    /// Adds the code of `stub`, and returns where it has to go on.
    fn stub(&mut self, stub: Stub) -> Result<Target, Doubt> {
        match stub {
            Stub::Edge(edge) => {
                let label = self.edge_stub(edge);
                self.out.bind(label);
                self.snippets_on_edge(edge)?;
                self.shrink_on(edge);
                Ok(self.destination(edge))
            }
            Stub::Entrance(block, entrance) => {
                self.unwind_like(self.graph.address(block));
                if entrance == Entrance::Call {
                    self.before_growth();
                    for earlier in BEFORE_CALL {
                        let label = self.entrance_label(block, earlier);
                        self.out.bind(label);
                        self.snippets_on_entrance(block, earlier)?;
                    }
                }
                let label = self.entrance_label(block, entrance);
                self.out.bind(label);
                match entrance {
                    Entrance::Call => self.grow_frame(),
                    Entrance::LandingPad => self.keep_landing_mark(block),
                    Entrance::Outside | Entrance::Unprepared | Entrance::Label => {}
                }
                self.snippets_on_entrance(block, entrance)?;
                Ok(Target::Label(self.block_labels[block]))
            }
            Stub::Arrival { label, block, borrowed, target, then } => {
                // A delay slot may have changed the frame since the jump.
                let jump = self.graph.last(block).address;
                self.unwind_like(if self.fragment_of(target) == self.fragment_of(jump) { target } else { jump });
                self.out.bind(label);
                if self.needs_jump_mark(target) {
                    self.out.bytes(self.isa.jump_mark());
                }
                if let Some(carrier) = borrowed {
                    self.give_back(block, carrier, target)?;
                }
                Ok(then)
            }
            Stub::Escape { label, block, load, live, counter } => {
                self.unwind_like(load);
                self.out.bind(label);
                let place = Position { address: load, live, transfer: None, ..self.before_last(block) };
                self.without_variables(&Snippet::build(|s| counter.count(s)), place)?;
                Ok(Target::Original(load))
            }
            Stub::UnboundCall { label, block, back } => {
                self.unwind_like(self.graph.last(block).address);
                self.out.bind(label);
                self.unbound_call(block)?;
                Ok(Target::Label(back))
            }
        }
    }

    fn flush_stubs(&mut self) -> Result<(), Doubt> {
        for stub in std::mem::take(&mut self.waiting) {
            let then = self.stub(stub)?;
            self.isa.jump(&mut self.out, then);
        }
        Ok(())
    }

    fn edge_stub(&mut self, edge: EdgeId) -> Label {
        *self.edge_stubs[edge].get_or_insert_with(|| self.out.label())
    }

    /// Where `edge` leads once its code has run.
    fn destination(&self, edge: EdgeId) -> Target {
        match self.graph[edge].to {
            Destination::Block(block) => Target::Label(self.block_labels[block]),
            Destination::Outside(address) => self.outside(address),
            // Should the analysis be wrong, or a signal handler skip the trap, the original takes over.
            _ => Target::Original(self.graph.last(self.graph[edge].from).end()),
        }
    }

    /// Where to branch in order to take `edge`. Call it once for each edge that control does not fall along.
    pub(super) fn branch_target(&mut self, edge: EdgeId) -> Target {
        if !self.has_code(edge) {
            return self.destination(edge);
        }
        if self.graph[edge].target().is_none_or(|block| self.preludes[block] != Some(edge)) {
            self.waiting.push(Stub::Edge(edge));
        }
        Target::Label(self.edge_stub(edge))
    }

    /// Adds `block`, and returns whether control falls from it into the block that comes `next`.
    fn block(&mut self, block: BlockId, next: Option<BlockId>) -> Result<bool, Doubt> {
        let (graph, isa) = (self.graph, self.isa);
        self.out.bind(self.block_labels[block]);
        let instructions = graph.instructions(block);
        let is_indirect = graph.last(block).flow == Flow::IndirectJump;
        let linked = self.diverted_import(block).or_else(|| self.linked_callee(block));
        let uses_stack_home = self.uses_stack_home(block);
        let live = self.facts.live_within(block);
        let mut positions = self.edits.within(block).map(|(position, _)| position).peekable();
        let mut is_cloned = false;
        let mut rest = instructions.iter().enumerate();
        let copies_runs = !uses_stack_home && !is_indirect && self.edits.deleted.is_empty();
        while let Some((index, instruction)) = rest.next() {
            self.unwind_like(instruction.address);
            if uses_stack_home {
                self.carry_down(block, index, live[index])?;
            }
            if std::iter::from_fn(|| positions.next_if_eq(&index)).count() > 0 {
                self.snippets_inside(block, index, live[index])?;
            }
            if copies_runs && instruction.traits.contains(Traits::VERBATIM) {
                let next_snippet = positions.peek().copied().unwrap_or(instructions.len());
                let copied = self.copy_run(&instructions[index..next_snippet]);
                if copied > 1 {
                    rest.nth(copied - 2);
                }
                continue;
            }
            if uses_stack_home {
                self.carry_up(block, index, live[index])?;
            }
            self.shrink_before(block, index);
            self.out.set_origin(Origin::Rewritten(instruction.address));
            if self.edits.deleted.contains(&instruction.address) {
                self.copy_slot(instruction);
                continue;
            }
            if is_indirect && self.try_load_from_clone(block, instruction, live[index]) {
                is_cloned = true;
                continue;
            }
            let code = self.program.bytes(instruction);
            if let Some(target) = linked.filter(|_| instruction.flow != Flow::Next) {
                let dead = self.dead_before_last(block, live[index]);
                if isa.link(&mut self.out, instruction, code, target, dead) {
                    continue;
                }
            }
            match instruction.flow {
                Flow::Call(_) | Flow::IndirectCall if let Some(bound) = self.edits.bound_calls.get(&block) => {
                    self.bound_call(block, bound.import)?;
                }
                Flow::Next if instruction.traits.contains(Traits::LANDING) => {}
                Flow::Next if instruction.traits.contains(Traits::NOP) && !self.keeps_every_line() => {}
                Flow::Next if is_cloned && self.extends_narrow_entry(block, instruction) => {
                    isa.extend_wide_entry(&mut self.out, instruction, code);
                }
                Flow::IndirectJump if !is_cloned => self.indirect_jump(block, live[index])?,
                Flow::Call(target) => {
                    let target = self.callee(block, target);
                    isa.retarget(&mut self.out, instruction, code, target);
                }
                Flow::Jump(_) if self.is_bare_jump(instruction) => {}
                Flow::Jump(_) | Flow::Branch(_) => {
                    let taken = graph.edges_from(block).next().expect("every block has an edge");
                    if self.is_in_line(taken) {
                        let target = self.branch_target(EdgeId(taken.0 + 1));
                        isa.invert(&mut self.out, instruction, code, target);
                    } else {
                        let target = self.branch_target(taken);
                        isa.retarget(&mut self.out, instruction, code, target);
                    }
                }
                _ => isa.copy(&mut self.out, instruction, code),
            }
        }

        let Some(edge) = self.in_line[block] else { return Ok(false) };
        // `longjmp` and `swapcontext` come back by an indirect jump, to the very end of the call.
        if let Some(next) = graph[edge].target().filter(|_| graph.last(block).flow.is_routine_call()) {
            self.keep_landing_mark(next);
        }
        if self.has_code(edge) {
            self.snippets_on_edge(edge)?;
        }
        let falls = next.is_some() && graph[edge].target() == next;
        if !falls {
            self.unwind_after(block, edge);
            self.shrink_on(edge);
            let destination = self.destination(edge);
            isa.jump(&mut self.out, destination);
        }
        Ok(falls)
    }

    /// Copies the first of `instructions` as bytes, with those after it that allow that. Returns how many that makes.
    fn copy_run(&mut self, instructions: &[Instruction]) -> usize {
        let joins =
            |it: &&Instruction| it.traits.contains(Traits::VERBATIM) && self.unwinding_alike.contains(&it.address);
        let count = 1 + instructions[1..].iter().take_while(joins).count();
        let size = instructions[count - 1].end() - instructions[0].address;
        self.out.set_origin(Origin::Same(instructions[0].address));
        self.out.bytes(&self.program.bytes(&instructions[0])[..size as usize]);
        count
    }

    /// Keeps the delay slot of a deleted `instruction`, if that ran whichever way it went.
    fn copy_slot(&mut self, instruction: &Instruction) {
        if let Some(slot) = self.routine.slot_of(instruction).filter(|_| instruction.slot == DelaySlot::Always) {
            self.isa.copy(&mut self.out, &slot, self.program.bytes(&slot));
        }
    }

    /// The stub that stands in for the import whose address `block` ends by loading and going to.
    fn diverted_import(&self, block: BlockId) -> Option<Target> {
        let diverted = Some(&self.selection.diverted_imports).filter(|diverted| !diverted.is_empty())?;
        let (_, gate @ Gate::Word(_)) = self.routine.import(block)? else { return None };
        diverted.get(&gate).copied().map(Target::Stub)
    }

    /// The routine that `block` ends by calling or jumping to, on machines where the way there is worth a choice.
    fn linked_callee(&self, block: BlockId) -> Option<Target> {
        let (graph, body) = (self.graph, self.routine.body());
        let edge = graph.edges_from(block).next().filter(|_| self.program.abi().tuning.relinks_calls)?;
        match (graph.last(block).flow, graph[edge].to, body.callee(block)) {
            (Flow::Call(target), ..) => Some(self.callee(block, target)),
            (Flow::Jump(_), Destination::Outside(target), _) => Some(self.outside(target)),
            (Flow::IndirectCall | Flow::IndirectJump, _, Callee::Routine(target)) => {
                Some(self.outside(target)).filter(|target| matches!(target, Target::Entry(_)))
            }
            _ => None,
        }
        .filter(|_| !self.is_bare_jump(graph.last(block)))
    }

    /// Says how to unwind between the last instruction of `block` and the end of `edge`.
    pub(super) fn unwind_after(&mut self, block: BlockId, edge: EdgeId) {
        let last = self.graph.last(block).address;
        // The frame is as at the target, unless that has an unwind table of its own.
        let start = self.graph[edge].target().map(|target| self.graph.address(target));
        self.unwind_like(start.filter(|&start| self.fragment_of(start) == self.fragment_of(last)).unwrap_or(last));
    }

    /// Whether `instruction` does nothing but jump, so that any other jump can take its place.
    fn is_bare_jump(&self, instruction: &Instruction) -> bool {
        matches!(instruction.flow, Flow::Jump(_))
            && instruction.slot == DelaySlot::None
            && instruction.writes.is_empty()
            && !self.keeps_every_line()
    }

    /// A line of source may be nothing but a `nop` or a jump, and a breakpoint on it needs an instruction.
    fn keeps_every_line(&self) -> bool {
        self.routine.analysis.is_debuggable
    }
}
