//! Keeping indirect jumps in the new code.
//!
//! A jump through a table reads a copy of the table where it can. Otherwise its target is translated just before the
//! jump, through a table that holds for each address of the original the distance to its new code, or zero. Jumps to
//! labels need neither as long as there is a patch at every label.
//!
//! Nothing proves where a table ends whose index the program does not check. A jump that reads on beyond the known
//! end escapes: it is counted as such, and goes on in the original code.

use std::ops::Range;

use eelrs_arch::assembler::Target;
use eelrs_arch::graph::{BlockId, Destination, EdgeId, EdgeKind, Entrance, Entrances};
use eelrs_arch::snippet::{Arithmetic, Extension, Local, Location, Operand};
use eelrs_arch::{
    Addr, DelaySlot, Effect, Expression, Form, Instruction, Reg, RegSet, Relation, Snippet, Sum, TableClone, Traits,
};

use super::layout::Stub;
use super::{Splicer, Table};
use crate::analysis::{Cloning, Dispatch, Doubt, Switch};
use crate::edit::KeyedCounter;

const DISTANCE_SIZE: u8 = 4;

/// A table of distances, and the addresses that it covers.
type Translation = Vec<(Range<Addr>, u32)>;

/// The register in which a jump gets its translated target, and how that gets its value back at a known target.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Carrier {
    /// Its value does not matter.
    Dead(Reg),
    /// Its value waits in the second.
    Parked(Reg, Reg),
    /// The original jumps through it, so its value is the old address of the target.
    Own(Reg),
}

/// The translation of labels, which the computed jumps of a routine share if they give back the same register.
#[derive(Default)]
pub(super) struct Translations {
    of_labels: Vec<(Option<Carrier>, Translation)>,
}

impl<'a> Splicer<'a> {
    fn switch(&self, block: BlockId) -> Option<&'a Switch> {
        self.routine.body().switches.get(&self.graph.last(block).address)
    }

    /// Where the jump that ends `block` goes now for each of its cases, sorted by their old address.
    fn cases(&mut self, block: BlockId) -> Vec<(Addr, Target)> {
        let graph = self.graph;
        let case = |edge: EdgeId| match graph[edge].to {
            Destination::Block(target) => Some((graph.address(target), self.branch_target(edge))),
            Destination::Outside(address) => Some((address, self.branch_target(edge))),
            _ => None,
        };
        graph.edges_from(block).filter_map(case).collect()
    }

    /// If `instruction` reads the jump table of `block`, and can read a copy instead, adds it and returns true.
    pub(super) fn try_load_from_clone(&mut self, block: BlockId, instruction: &Instruction, live: RegSet) -> bool {
        let Some(switch) = self.switch(block).filter(|switch| switch.load == instruction.address) else { return false };
        let Some(cloning) = switch.cloning.filter(|_| !self.cases_read_entry(block, instruction)) else { return false };
        // With `-mcet-switch` the jump counts on marks at its cases, which new code lacks. A translated jump does not.
        let is_marked = |case| self.graph.instructions(case)[0].traits.contains(Traits::LANDING);
        let needs_marks = self.isa.jump_mark().is_empty() && switch.load != self.graph.last(block).address;
        if needs_marks && self.graph.successors(block).all(is_marked) {
            return false;
        }
        let escape = self.escapes(block).map(|counter| (counter, self.out.label()));
        let clone = TableClone {
            table: switch.table,
            clone: Target::Table(self.draft.tables.len() as u32),
            index: switch.index,
            guard: if let Cloning::Guarded(register, limit) = cloning { Some((register, limit)) } else { None },
            beyond: escape.map_or(Target::Original(switch.load), |(_, label)| Target::Label(label)),
            dead: self.dead_before_last(block, live),
        };
        if !self.isa.load_from_clone(&mut self.out, instruction, self.program.bytes(instruction), &clone) {
            return false;
        }
        if let Some((counter, label)) = escape {
            self.waiting.push(Stub::Escape { label, block, load: switch.load, live, counter });
        }
        let cases = self.cases(block);
        let entry = |(index, &(old, _)): (usize, &(Addr, bool))| {
            let case = cases.binary_search_by_key(&old, |&(address, _)| address);
            (index as u32, case.map_or(Target::Original(old), |case| cases[case].1), switch.format.addend)
        };
        let entries = switch.entries.iter().enumerate().map(entry).collect();
        let (format, length) = (switch.format.of_clone(), switch.entries.len() as u32);
        self.draft.tables.push(Table { entry_size: format.size, length, scale: format.scale, entries });
        true
    }

    /// Whether `instruction` extends an entry of the table of `block` that is wider in the clone.
    pub(super) fn extends_narrow_entry(&self, block: BlockId, instruction: &Instruction) -> bool {
        self.switch(block)
            .is_some_and(|it| it.extension == Some(instruction.address) && it.format != it.format.of_clone())
    }

    /// Whether a jump of the new code needs a mark where it lands for the original's `target`.
    pub(super) fn needs_jump_mark(&self, target: Addr) -> bool {
        let is_marked = |first: Instruction| first.traits.intersects(Traits::LANDING | Traits::IMPLIES_LANDING);
        !self.isa.jump_mark().is_empty() && self.program.decode(target).is_some_and(is_marked)
    }

    /// The same for the start of `edge`.
    pub(super) fn starts_with_jump_mark(&self, edge: EdgeId) -> bool {
        match (self.graph[edge].kind, self.graph[edge].to) {
            (EdgeKind::Case, Destination::Block(target)) => self.needs_jump_mark(self.graph.address(target)),
            (EdgeKind::Case, Destination::Outside(address)) => self.needs_jump_mark(address),
            _ => false,
        }
    }

    /// What counts the escapes from the table of `block`, if there can be any.
    fn escapes(&self, block: BlockId) -> Option<KeyedCounter> {
        self.edits.escapes.filter(|_| self.switch(block).is_some_and(|switch| !switch.is_whole))
    }

    /// Whether some case looks at what was loaded from the table, which a copy would change.
    fn cases_read_entry(&self, block: BlockId, load: &Instruction) -> bool {
        let jump = self.graph.last(block);
        let changed = ((load.writes | self.operands_of(jump)) - jump.kills) & self.program.abi().registers.scratch;
        let reads_changed = |case| {
            let mut changed = changed;
            self.graph.instructions(case).iter().any(|instruction| {
                let reads = instruction.reads.overlaps(changed);
                changed -= instruction.writes;
                reads
            })
        };
        load.address != jump.address && self.graph.successors(block).any(reads_changed)
    }

    /// Adds the indirect jump that ends `block`, before which `live` is live.
    pub(super) fn indirect_jump(&mut self, block: BlockId, live: RegSet) -> Result<(), Doubt> {
        let (isa, jump, abi) = (self.isa, self.graph.last(block), self.program.abi());
        let (code, body) = (self.program.bytes(jump), self.routine.body());
        let misses_patches =
            body.dispatch == Dispatch::Anywhere || self.selection.patches.lacks_label(self.routine.id());
        if self.switch(block).is_none() && !(misses_patches && body.is_computed(block)) {
            isa.copy(&mut self.out, jump, code);
            return Ok(());
        }
        let dead = self.dead_before_last(block, live) - jump.writes;
        let carrier = self.carrier(block, dead).ok_or(Doubt::Edit(jump.address, "no register is free for the jump"))?;
        let translation = self.translation(block, carrier);
        let (register, spare) = match carrier {
            Carrier::Parked(register, spare) => (register, spare),
            Carrier::Dead(register) | Carrier::Own(register) => {
                self.own_snippet(block, &self.translate(block, &translation, register), dead)?;
                isa.jump_through(&mut self.out, jump, code, register);
                return Ok(());
            }
        };
        let surroundings = self.surroundings(block);
        // Only the stubs of known targets give the register back, so the original jump serves for any other.
        isa.move_variable(&mut self.out, spare, register, surroundings);
        let miss = self.out.label();
        let translate = self.translate_or(block, &translation, register, Target::Label(miss));
        self.own_snippet(block, &translate, dead - spare)?;
        isa.jump_through(&mut self.out, jump, code, register);
        self.out.bind(miss);
        self.out.bytes(isa.jump_mark());
        isa.move_variable(&mut self.out, register, spare, surroundings);
        let size = if jump.slot != DelaySlot::None { abi.slot_size() } else { jump.size };
        isa.copy(&mut self.out, &jump.with(Form { slot: DelaySlot::None, size, ..**jump }), code);
        Ok(())
    }

    /// The cheapest carrier for the jump that ends `block`, before which these registers are `dead`.
    fn carrier(&self, block: BlockId, dead: RegSet) -> Option<Carrier> {
        let (jump, abi) = (self.graph.last(block), self.program.abi());
        let slot = self.routine.slot_of(jump);
        let (slot_reads, slot_writes) = slot.map_or_else(Default::default, |slot| (slot.reads, slot.writes));
        let turns_window = jump.traits.intersects(Traits::RENAMES);
        let only_for_jump = if turns_window { RegSet::NONE } else { (jump.reads & abi.registers.scratch) - slot_reads };
        let dead_after = self.dead_before_last(block, *self.facts.live_within(block).last()?);
        if let Some(register) = (only_for_jump & dead_after).first().or((dead & abi.registers.scratch).first()) {
            return Some(Carrier::Dead(register));
        }

        let programs = self.dead_before_last(block, RegSet::NONE) & abi.registers.scratch;
        let borrowed = (programs - abi.convention.preserved - jump.reads - jump.writes).last();
        let spare = (dead & abi.registers.spare).first().or(self.vacant_stack_home(block));
        // On a miss the jump is made again, after its slot has run.
        let can_repeat = !turns_window && !self.operands_of(jump).overlaps(slot_writes);
        if let (Some(register), Some(spare), true) = (borrowed, spare, can_repeat) {
            return Some(Carrier::Parked(register, spare));
        }

        let own = ((only_for_jump & programs) - slot_writes).first()?;
        let through_own = Effect::Transfer(Expression::Sum(Sum::offset(own, 0)));
        self.program.effects(jump).contains(&through_own).then_some(Carrier::Own(own))
    }

    /// Gives the `carrier` of the jump that ends `block` its value back, now that it has got to `target`.
    pub(super) fn give_back(&mut self, block: BlockId, carrier: Carrier, target: Addr) -> Result<(), Doubt> {
        match carrier {
            Carrier::Dead(_) => {}
            Carrier::Parked(register, spare) => {
                let surroundings = self.surroundings(block);
                self.isa.move_variable(&mut self.out, register, spare, surroundings);
            }
            Carrier::Own(register) => {
                let address = Operand::AddressOf(Target::Original(target));
                self.own_snippet(block, &Snippet::build(|s| s.set(Local::Register(register), address)), RegSet::NONE)?;
            }
        }
        Ok(())
    }

    /// The registers that the target of the indirect `jump` is made of.
    fn operands_of(&self, jump: &Instruction) -> RegSet {
        let through = self.program.effects(jump).into_iter().find_map(|effect| match effect {
            Effect::Transfer(Expression::Sum(sum)) => Some(sum.base.into_iter().chain(sum.index).collect()),
            _ => None,
        });
        through.unwrap_or(jump.reads)
    }

    fn translation(&mut self, block: BlockId, carrier: Carrier) -> Translation {
        let borrowed = Some(carrier).filter(|carrier| !matches!(carrier, Carrier::Dead(_)));
        if self.switch(block).is_some() {
            let cases = self.cases(block);
            return self.tabulate(block, cases, borrowed);
        }
        if let Some((_, known)) = self.translations.of_labels.iter().find(|(other, _)| *other == borrowed) {
            return known.clone();
        }
        let graph = self.graph;
        // A jump to an entry is a tail call, and takes the way of those.
        let labels =
            graph.entered_by(Entrances::LABEL).filter(|&label| Entrance::Label.applies(graph[label].entrances));
        let labels =
            labels.map(|label| (graph.address(label), Target::Label(self.entrance_label(label, Entrance::Label))));
        let mut labels: Vec<_> = labels.collect();
        labels.sort_unstable_by_key(|&(address, _)| address);
        let translation = self.tabulate(block, labels, borrowed);
        self.translations.of_labels.push((borrowed, translation.clone()));
        translation
    }

    /// Makes tables for the sorted `targets`: one for each run that has no long gap.
    fn tabulate(&mut self, block: BlockId, targets: Vec<(Addr, Target)>, borrowed: Option<Carrier>) -> Translation {
        const LONGEST_GAP: u64 = 1 << 14;
        let step = u64::from(self.program.abi().instruction_alignment);
        let mut translation = Vec::new();
        for run in targets.chunk_by(|a, b| b.0 - a.0 <= LONGEST_GAP) {
            let range = run[0].0..run[run.len() - 1].0 + step;
            let mut entries = Vec::with_capacity(run.len());
            for &(old, mut new) in run {
                // The code of a case has its mark already.
                if borrowed.is_some() || self.switch(block).is_none() && self.needs_jump_mark(old) {
                    let label = self.out.label();
                    let then = std::mem::replace(&mut new, Target::Label(label));
                    self.waiting.push(Stub::Arrival { label, block, borrowed, target: old, then });
                }
                entries.push((((old - range.start) / step) as u32, new, old.0 as i64));
            }
            let length = ((range.end - range.start) / step) as u32;
            translation.push((range, self.draft.tables.len() as u32));
            self.draft.tables.push(Table { entry_size: DISTANCE_SIZE, length, scale: 1, entries });
        }
        translation
    }

    /// Puts the target of the jump in `register`, translated if it is in the tables.
    fn translate(&self, block: BlockId, translation: &Translation, register: Reg) -> Snippet {
        Snippet::build(|s| {
            let (target, distance) = (Local::Register(register), s.scratch());
            s.set(target, Operand::JumpTarget);
            self.look_up(s, translation, target, distance);
            s.add(target, target, distance);
            if let Some(counter) = self.escapes(block) {
                let miss = s.place();
                s.branch_if(distance, Relation::Equal, 0, miss);
                s.seldom(miss, |s| counter.count(s));
            }
        })
    }

    /// Like [`Self::translate`], but with `miss` in place of a target that is not in the tables.
    fn translate_or(&self, block: BlockId, translation: &Translation, register: Reg, miss: Target) -> Snippet {
        Snippet::build(|s| {
            let (target, distance, found) = (Local::Register(register), s.scratch(), s.place());
            s.set(target, Operand::JumpTarget);
            self.look_up(s, translation, target, distance);
            s.add(target, target, distance);
            s.branch_if(distance, Relation::NotEqual, 0, found);
            if let Some(counter) = self.escapes(block) {
                counter.count(s);
            }
            s.set(target, Operand::AddressOf(miss));
            s.bind(found);
        })
    }

    fn look_up(&self, s: &mut Snippet, translation: &Translation, target: Local, distance: Local) {
        let (step, done) = (self.program.abi().instruction_alignment, s.place());
        for (range, table) in translation {
            let next = s.place();
            s.set(distance, Operand::AddressOf(Target::Original(range.start)));
            s.compute(distance, target, Arithmetic::Subtract, distance);
            s.branch_if(distance, Relation::AtLeast, (range.end - range.start) as i64, next);
            let entry = Location::fixed(Target::Table(*table)).element(distance, DISTANCE_SIZE / step);
            s.set(distance, Operand::Narrow(entry, 4, Extension::Sign));
            s.jump(done);
            s.bind(next);
        }
        s.set(distance, 0);
        s.bind(done);
    }
}
