//! Following the new code of one routine side by side with the original.
//!
//! An operation counts as the original's next one if it is the same and finds the same in the registers that it reads.
//! Any other belongs to a probe. Now and then a probe has an operation that could pass for the original's, which shows
//! when the real one comes. Taking either for either proves the same, so a walk that fails is tried the other way.

use std::cell::OnceCell;
use std::collections::BinaryHeap;
use std::collections::hash_map::Entry;

use eelrs_arch::graph::{BlockId, BlockMap, Entrance};
use eelrs_arch::{Addr, DelaySlot, Expression, Flow, NewAddr, Operation, Reg, RegSet, Step, Sum, Traits};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::frames::Unwinding;
use super::script::{Line, Position, Script};
use super::state::{self, RedZone, State, Value, reaches_below_stack};
use super::transfers::Translations;
use super::{Checked, Claim, Fault, Files, fault};
use crate::analysis::{Executable, Routine, StackMove};

/// How many walks in a row may get no further than an earlier one.
const PATIENCE: usize = 64;
/// How many of a failed walk's suspects, the last, are each tried alone.
const TRIED_ALONE: usize = 8;

/// What the walk of a routine has shown, and what it leaves to others.
#[derive(Default)]
pub(super) struct Findings {
    /// Further ways into the routine that were passed.
    pub(super) proven: Vec<Claim>,
    /// Where it calls or jumps to other routines.
    pub(super) claims: Vec<Claim>,
    pub(super) instructions: usize,
}

/// One way through both programs, as far as it has got.
#[derive(Clone)]
pub(super) struct Path {
    /// The next instruction of the output.
    pub(super) at: NewAddr,
    pub(super) position: Position,
    pub(super) state: State,
    /// The line that was last found, and where.
    pub(super) previous: Option<(u32, NewAddr)>,
}

pub(super) struct Walk<'a> {
    pub(super) files: &'a Files<'a>,
    pub(super) routine: Routine<'a>,
    pub(super) script: &'a Script<'a>,
    pub(super) translations: Translations,
    pub(super) findings: Findings,
    pub(super) unwinding: Unwinding<'a>,
    /// The registers that some row of unwind rules reads, which are never forgotten.
    pinned: RegSet,
    has_frames: bool,
    /// The first operation of the present instruction has run, and its row of unwind rules was checked then.
    is_past_slot: bool,
    spare_words: OnceCell<BlockMap<Option<i32>>>,
    stack_home: OnceCell<Option<i32>>,
    /// By how many bytes the entry has been seen to grow the frame.
    pub(super) growth: u8,
    pending: Vec<Path>,
    seen: FxHashMap<(NewAddr, Position, u8, Option<NewAddr>), State>,
    entered: Vec<BlockId>,
    is_found: Vec<bool>,
    /// Operations that are not taken for the original's, sorted.
    lookalikes: &'a [NewAddr],
    suspects: Vec<NewAddr>,
    /// The first that did not end the walk.
    fault: Option<Fault>,
}

/// Checks the `claims` about one routine.
///
/// Suspects may be innocent, so they are tried together and then alone, those of the walk that got furthest first.
pub(super) fn routine(files: &Files<'_>, routine: Routine<'_>, claims: &[Claim]) -> Checked<Findings> {
    let script = Script::new(files, routine);
    let (mut guesses, mut order) = (BinaryHeap::from([(0, 0, Vec::new())]), 1..);
    let (mut furthest, mut patience): (Option<(usize, Fault)>, _) = (None, PATIENCE);
    while let Some((_, _, lookalikes)) = guesses.pop().filter(|_| patience > 0) {
        let mut walk = Walk::new(files, routine, &script, &lookalikes);
        let walked = claims.iter().try_for_each(|&claim| walk.enter(claim)).and_then(|()| walk.run());
        let Err(fault) = walked.and_then(|()| walk.check_complete()) else { return Ok(walk.findings) };
        let (progress, mut suspects) = (walk.seen.len(), walk.suspects);
        patience -= 1;
        if furthest.as_ref().is_none_or(|&(most, _)| progress > most) {
            (furthest, patience) = (Some((progress, fault)), PATIENCE);
        }
        suspects.retain(|suspect| lookalikes.binary_search(suspect).is_err());
        suspects.dedup();
        let alone = suspects[suspects.len().saturating_sub(TRIED_ALONE)..].chunks(1);
        for more in alone.chain((suspects.len() > 1).then_some(&suspects[..])) {
            let mut guess = [&lookalikes, more].concat();
            guess.sort_unstable();
            guesses.push((progress, order.next().unwrap_or_default(), guess));
        }
    }
    let (_, fault) = furthest.expect("the first walk has failed");
    Err(Fault { what: format!("in the routine from {}, {}", routine.address(), fault.what), ..fault })
}

/// Checks that the output's entry point leads to the input's.
pub(super) fn start(files: &Files<'_>, executable: &Executable<'_>) -> Checked {
    let claim = Claim { new: files.output.image.entry.into(), old: files.input().image.entry };
    let Some(routine) = executable.routine_at(claim.old).filter(|_| claim.new != claim.old.into()) else {
        return Ok(());
    };
    let script = Script::new(files, routine);
    let mut walk = Walk { has_frames: false, ..Walk::new(files, routine, &script, &[]) };
    walk.land(claim)?;
    walk.run()
}

impl<'a> Walk<'a> {
    fn new(files: &'a Files<'a>, routine: Routine<'a>, script: &'a Script<'a>, lookalikes: &'a [NewAddr]) -> Self {
        let unwinding = Unwinding::new(files, routine.frames());
        Self {
            files,
            routine,
            script,
            translations: Translations::default(),
            findings: Findings::default(),
            pinned: unwinding.old.pinned(routine.abi()) | routine.abi().registers.stack_pointer,
            unwinding,
            has_frames: true,
            is_past_slot: false,
            spare_words: OnceCell::new(),
            stack_home: OnceCell::new(),
            growth: 0,
            pending: Vec::new(),
            seen: FxHashMap::default(),
            entered: Vec::new(),
            is_found: vec![false; script.lines.len()],
            lookalikes,
            suspects: Vec::new(),
            fault: None,
        }
    }

    /// The state in which nothing holds but that the registers which are live at `position` are intact.
    pub(super) fn fresh_state(&self, position: Position, red_zone: RedZone) -> State {
        State::new(self.script.live(position) | self.pinned, red_zone, self.growth)
    }

    fn enter(&mut self, claim: Claim) -> Checked {
        let graph = self.script.graph;
        let Some(block) = graph.block_at(claim.old) else {
            return fault(claim.new, format!("this stands for {}, where no block starts", claim.old));
        };
        let is_label = Entrance::Label.applies(graph[block].entrances);
        let red_zone =
            if is_label && self.translations.may_use_red_zone(self.routine) { RedZone::InUse } else { RedZone::Unused };
        let position = self.script.start_of(block);
        self.entered.push(block);
        let mut state = self.fresh_state(position, red_zone);
        state.intact |= self
            .routine
            .abi()
            .convention
            .entry_register
            .filter(|_| claim.new == claim.old.into())
            .into_iter()
            .collect::<RegSet>();
        self.go(Path { at: claim.new, position, state, previous: None });
        Ok(())
    }

    /// Takes up `path` later, unless it tells nothing new.
    pub(super) fn go(&mut self, mut path: Path) {
        if path.position == Position::End {
            return;
        }
        match self.seen.entry((path.at, path.position, path.state.grown, path.state.after_helper)) {
            Entry::Vacant(entry) => _ = entry.insert(path.state.clone()),
            Entry::Occupied(mut entry) => {
                if !entry.get_mut().join(&path.state) {
                    return;
                }
                path.state = entry.get().clone();
            }
        }
        self.pending.push(path);
    }

    fn run(&mut self) -> Checked {
        while !self.pending.is_empty() {
            while let Some(path) = self.pending.pop() {
                self.follow(path).map_err(|fault| self.fault.take().unwrap_or(fault))?;
            }
            self.follow_translations()?;
        }
        self.fault.take().map_or(Ok(()), Err)
    }

    fn check_complete(&mut self) -> Checked {
        let mut required = self.script.required(std::mem::take(&mut self.entered));
        if let Some((_, line)) = required.find(|&(index, _)| !self.is_found[index]) {
            return fault(line.address, "no path through the new code has this instruction");
        }
        self.findings.instructions = self.is_found.iter().filter(|&&is_found| is_found).count();
        Ok(())
    }

    /// Follows `path` until it branches or a block of the original ends.
    fn follow(&mut self, mut path: Path) -> Checked {
        let files = self.files;
        loop {
            self.note_way_in(&path);
            let Some(instruction) = files.output.decode(Addr(path.at.0)) else {
                return fault(path.at, "control reaches bytes that are no instruction");
            };
            let operations = files.explainer.operations(&instruction, files.output.bytes(&instruction));
            let end = operations.iter().map(|operation| operation.instruction.end()).fold(instruction.end(), Addr::max);
            let before = path.position;
            let mut transfers = operations.iter().map(|operation| self.destination(&path, operation));
            let destination = transfers.find_map(|destination| destination);
            for (index, operation) in operations.iter().enumerate() {
                let flow = operation.instruction.flow;
                self.is_past_slot = index > 0;
                if flow != Flow::Next && flow != Flow::SystemCall {
                    let slot = operations.get(index + 1).filter(|_| operation.instruction.slot == DelaySlot::IfTaken);
                    let previous = path.previous;
                    let transferred = self.transfer(path, operation, slot, destination, end.into());
                    return transferred.inspect_err(|_| self.suspect_if_probes_do_it(previous));
                }
                self.operate(&mut path, operation)?;
            }
            path.at = end.into();
            if path.position != before && self.script.line(path.position).is_none_or(|line| line.starts_block) {
                self.go(path);
                return Ok(());
            }
        }
    }

    /// Calls from other routines may come in at any place that is passed with no more known than at an entry.
    fn note_way_in(&mut self, path: &Path) {
        if let (None, Some(line), true) = (path.previous, self.script.line(path.position), path.state.is_plain())
            && path.state.intact.contains(self.routine.abi().registers.stack_pointer)
        {
            self.findings.proven.push(Claim { new: path.at, old: line.address });
        }
    }

    /// The line that has to come next on `path`, unless it is about to leave the routine.
    pub(super) fn expected(&self, path: &Path) -> Option<(u32, &'a Line)> {
        let script = self.script;
        match script.onwards(path.position).last()? {
            Position::Line(index) => {
                Some((index, &script.lines[index as usize])).filter(|(_, line)| !line.is_optional())
            }
            _ => None,
        }
    }

    /// Whether the registers that `line` reads, and the stack pointer, are intact.
    pub(super) fn is_ready(&self, path: &Path, line: &Line) -> bool {
        let reads = line.operation.instruction.reads | self.routine.abi().registers.stack_pointer;
        // The line may lie beyond a jump, which the path passes only once the line is found.
        (reads - path.state.intact - self.revived(path, line.live)).is_empty()
    }

    /// Runs an operation after which control goes on.
    pub(super) fn operate(&mut self, path: &mut Path, operation: &Operation) -> Checked {
        let is_in_helper = path.state.after_helper.is_some();
        let is_trusted = !is_in_helper && self.lookalikes.binary_search(&path.at).is_err();
        if let Some((index, line)) = self.expected(path).filter(|_| is_trusted) {
            let does_alike = match self.wide_extension(path, line) {
                Some(wanted) => {
                    self.files.explainer.steps(operation, self.files.output.bytes(&operation.instruction))[..]
                        == [wanted]
                }
                None => line.operation.identity == operation.identity,
            };
            if does_alike && self.is_ready(path, line) || self.reads_moved_table(path, line, operation) {
                let found = Some((index, path.at));
                self.find(path, index, operation).inspect_err(|_| self.suspect_if_probes_do_it(found))?;
                self.advance(path, line.next);
                return Ok(());
            }
        }
        if let Some((index, at)) = path.previous.filter(|_| !is_in_helper)
            && self.script.lines[index as usize].operation.identity == operation.identity
        {
            self.suspects.push(at);
            // A way round a delay slot may run again what that held.
            let (line, instruction) = (&self.script.lines[index as usize], &operation.instruction);
            let uses_memory = instruction.traits.intersects(Traits::LOADS | Traits::STORES | Traits::RENAMES);
            if instruction.flow == Flow::Next
                && !uses_memory
                && !instruction.reads.overlaps(instruction.writes)
                && self.is_ready(path, line)
            {
                self.check_probe_frame(path)?;
                path.state.spoil(instruction.kills);
                path.state.intact |= instruction.kills;
                return Ok(());
            }
        }
        if operation.instruction.flow != Flow::Next {
            return self.mismatch(path, operation);
        }
        self.check_probe_frame(path)?;
        let steps = self.files.explainer.steps(operation, self.files.output.bytes(&operation.instruction));
        let ran = self.probe(path, &steps, operation.instruction.writes);
        if ran.is_err() {
            self.suspect_if_probes_do_it(path.previous);
        }
        self.pass_read_of_counter(path);
        ran
    }

    /// Once a probe seems to go wrong, suspects the operation that was last `found` of having been its start:
    ///
    /// - A probe that makes room on the stack as the original is about to would seem to misuse that room, and so would
    ///   the runtime that it calls. A `push $0` may pass an argument for either.
    /// - One that sets a path's number as the original is about to set a result, with `li $v0, 1`, would seem to index
    ///   its counters by a value of the program's. On the way into a call site, it would seem to be in the wrong one.
    fn suspect_if_probes_do_it(&mut self, found: Option<(u32, NewAddr)>) {
        let Some((index, at)) = found else { return };
        let instruction = &self.script.lines[index as usize].operation.instruction;
        let moves_stack = instruction.writes.contains(self.routine.abi().registers.stack_pointer);
        let sets_constant = (instruction.reads - self.pinned).is_empty();
        if moves_stack || sets_constant {
            self.suspects.push(at);
        }
    }

    /// Moves the original past a read of the program counter, once the new code has got the same.
    fn pass_read_of_counter(&mut self, path: &mut Path) {
        if let Some((index, line)) = self.expected(path).filter(|(_, line)| line.operation.reads_counter)
            && let [Step::Set(register, Expression::Sum(wanted))] = self.files.explainer.steps(&line.operation, &[])[..]
            && let Some(error) = path.state.value(register).sum().and_then(|found| state::distance(found, wanted))
            && self.files.address(error).0 == 0
            && path.state.intact.contains(self.routine.abi().registers.stack_pointer)
        {
            path.state.run(&line.operation.instruction, false, None);
            path.previous = Some((index, path.at));
            self.is_found[index as usize] = true;
            self.advance(path, line.next);
        }
    }

    /// Takes `operation` for the line with this index.
    pub(super) fn find(&mut self, path: &mut Path, index: u32, operation: &Operation) -> Checked {
        let (line, at) = (&self.script.lines[index as usize], path.at);
        let instruction = &line.operation.instruction;
        self.advance(path, Position::Line(index));
        self.check_growth(path, line)?;
        // Only a load from a moved table may run with the stack pointer lowered.
        let lowered = self.lowered(path)?;
        let has_moved = operation.instruction.address.0 != at.0 && instruction.address == line.address;
        if self.has_frames && !self.unwinds_like(path, line.address, lowered)? {
            if has_moved {
                // Unwinders see the branch whose delay slot it is in, and that may be a probe's.
                self.check_probe_frame(path)?;
            } else {
                self.note_fault(at, format!("the unwind rules do not agree with those at {}", line.address));
            }
        }
        // Unwinders look up the byte before a return address.
        let (new, old) = match instruction.flow.is_routine_call() {
            true => (operation.instruction.end().offset(-1).into(), instruction.end().offset(-1)),
            false => (at, line.address),
        };
        // What has moved into a delay slot cannot fault.
        if !has_moved && let Some(pad) = self.unwinding.landing(new, old)? {
            self.land(pad)?;
        }
        let leaves = instruction.flow.is_routine_call() || instruction.flow == Flow::Return;
        if path.state.red_zone == RedZone::Spoilt && instruction.traits.contains(Traits::LOADS) && !leaves {
            return fault(at, "a probe may have overwritten what the program keeps below the stack pointer");
        }
        if instruction.traits.intersects(Traits::RENAMES) {
            self.check_live(path, line.live)?;
            path.state = State::new(self.script.live_after(line) | self.pinned, RedZone::Unused, path.state.grown);
        }
        let stack_home = self.stack_home.get().copied().flatten().map(i64::from);
        let stays = !instruction.writes.contains(self.routine.abi().registers.stack_pointer);
        path.state.run(instruction, lowered > 0, stack_home.filter(|_| stays));
        if reaches_below_stack(self.routine, instruction) {
            path.state.red_zone = path.state.red_zone.max(RedZone::InUse);
        }
        path.previous = Some((index, at));
        self.is_found[index as usize] = true;
        Ok(())
    }

    /// Enters where the unwinder or the loader jumps to.
    fn land(&mut self, pad: Claim) -> Checked {
        let is_marked = |it: Option<eelrs_arch::Instruction>| it.is_some_and(|it| it.traits.contains(Traits::LANDING));
        let position = self.script.graph.block_at(pad.old).map(|block| self.script.start_of(block));
        if position.is_some_and(|position| self.seen.contains_key(&(pad.new, position, self.growth, None))) {
            return Ok(());
        }
        if is_marked(self.files.input().decode(pad.old)) && !is_marked(self.files.output.decode(Addr(pad.new.0))) {
            return fault(pad.new, "the mark of a legal target is missing");
        }
        self.enter(pad)
    }

    /// Moves the original on to `position`. What is dead at the start of a block is forgotten, so that paths merge.
    pub(super) fn advance(&self, path: &mut Path, position: Position) {
        let revived = self.revived(path, self.script.live(position));
        // The first lines of the block may be among those that a copy does without.
        let left = self.script.line(std::mem::replace(&mut path.position, position)).map(|line| line.block);
        if let Some(line) = self.script.line(position).filter(|line| line.starts_block || Some(line.block) != left) {
            path.state.spoil(revived);
            path.state.intact |= revived;
            // A delay slot may run the previous instruction once more.
            let previous = path.previous.map(|(index, _)| &self.script.lines[index as usize].operation.instruction);
            path.state.intact &= line.live | self.pinned | previous.map_or(RegSet::NONE, |it| it.reads);
        }
    }

    /// The temporaries that are `live` at a later place only for what other ways than `path` bring there.
    pub(super) fn revived(&self, path: &Path, live: RegSet) -> RegSet {
        let abi = self.routine.abi();
        ((live - self.script.live(path.position)) & abi.convention.temporaries) - abi.registers.flags
    }

    fn note_fault(&mut self, at: NewAddr, what: String) {
        self.fault.get_or_insert(Fault { at, what });
    }

    /// Whether the new code has the unwind rules that the original has at `old`, and the registers that they read.
    fn unwinds_like(&mut self, path: &Path, old: Addr, lowered: u32) -> Checked<bool> {
        let abi = self.routine.abi();
        let moved = if lowered == 0 { RegSet::NONE } else { abi.registers.stack_pointer.into() };
        let lost = self.pinned - moved - path.state.intact;
        let misses_none =
            lost.is_empty() || !lost.overlaps(self.unwinding.old.read_at(old, abi) | abi.registers.stack_pointer);
        let live = self.script.live(path.position) | self.pinned;
        Ok(self.unwinding.agrees(path.at, old, (lowered, self.growth), &path.state, live)? && misses_none)
    }

    /// The offset of `sum` from the original's stack pointer.
    pub(super) fn on_stack(&self, sum: Sum) -> Option<i64> {
        state::distance(sum, Sum::offset(self.routine.abi().registers.stack_pointer, 0))
    }

    fn lowered(&self, path: &Path) -> Checked<u32> {
        let offset =
            path.state.value(self.routine.abi().registers.stack_pointer).sum().and_then(|sum| self.on_stack(sum));
        let lowered = offset.and_then(|offset| u32::try_from(offset.checked_neg()?).ok());
        lowered.map_or_else(|| fault(path.at, "a probe has lost the stack pointer, or raised it"), Ok)
    }

    /// Between two instructions of the original, a probe may unwind like either if the first leaves the frame alone.
    pub(super) fn check_probe_frame(&mut self, path: &Path) -> Checked {
        if !self.has_frames || self.is_past_slot || !self.files.text.contains(&path.at) {
            return Ok(());
        }
        let (script, lowered) = (self.script, self.lowered(path)?);
        let previous = path.previous.map(|(index, _)| &script.lines[index as usize]).filter(|line| {
            let instruction = &line.operation.instruction;
            // Code that falls out of its unwind entry has no row for what comes after.
            instruction.flow != Flow::Next || line.next == path.position && !self.is_in_entry_of(line, path.position)
        });
        let ahead = script.onwards(path.position).filter_map(|position| script.line(position));
        for line in ahead.chain(previous) {
            if self.unwinds_like(path, line.address, lowered)? {
                return Ok(());
            }
        }
        let place = script.address(path.position).unwrap_or_default();
        self.note_fault(path.at, format!("the unwind rules of a probe do not agree with those at {place}"));
        Ok(())
    }

    fn is_in_entry_of(&self, line: &Line, position: Position) -> bool {
        let fragment = self.routine.fragments().iter().find(|fragment| fragment.contains(&line.address));
        self.script.line(position).zip(fragment).is_some_and(|(next, fragment)| fragment.contains(&next.address))
    }

    /// Runs the `steps` of a probe, which writes these registers.
    pub(super) fn probe(&mut self, path: &mut Path, steps: &[Step], written: RegSet) -> Checked {
        let mut results: SmallVec<[(Reg, Value); 2]> = SmallVec::new();
        let restored = |flags: RegSet| flags.iter().map(|flag| (flag, Value::of(flag)));
        let word = self.routine.abi().word.into();
        for &step in steps {
            let state = &path.state;
            match step {
                Step::Set(register, value) => results.push((register, self.evaluate(path, value))),
                Step::Shift(register, source, bits) => {
                    let shifted = state.value(source).constant().map(|number| Sum::constant(number << bits));
                    results.push((register, shifted.map_or(Value::Other, Value::Sum)));
                }
                Step::Store { at, size, value } => {
                    let value = value.map_or(Value::Other, |register| state.value(register));
                    self.store(path, at, size, value)?;
                }
                Step::Copy(to, from) => {
                    let value = self.word_at(path, from);
                    self.store(path, Some(to), word, value)?;
                }
                Step::StoreFlags(at, flags) => {
                    let copy = Value::Flags(flags & state.intact);
                    self.store(path, Some(at), word, copy)?;
                }
                Step::LoadFlags(at, flags) => {
                    let offset = state.sum(at).and_then(|at| self.on_stack(at));
                    results.extend(restored(flags & offset.map_or(RegSet::NONE, |at| state.load(at, word).flags())));
                }
                Step::Pack(register, flags) => {
                    results.push((
                        register,
                        Value::Flags((state.value(register).flags() - flags) | (flags & state.intact)),
                    ));
                }
                Step::Unpack(register, flags) => results.extend(restored(flags & state.value(register).flags())),
                Step::UnpackPair([a, b], flags) => {
                    results.extend(restored(flags & state.value(a).flags() & state.value(b).flags()));
                }
            }
        }
        path.state.spoil(written);
        for (register, value) in results {
            path.state.set(register, value);
        }
        self.follow_growth(path);
        let (rules, lowered) = (&self.files.rules, i64::from(self.lowered(path)?));
        path.state.release_below(rules.stack_bias - lowered - rules.red_zone);
        Ok(())
    }

    pub(super) fn evaluate(&mut self, path: &mut Path, expression: Expression) -> Value {
        let state = &path.state;
        let constant = |register| state.value(register).constant();
        let sum = match expression {
            Expression::Sum(Sum { base: Some(register), index: None, offset: 0, .. }) => return state.value(register),
            Expression::Sum(sum) => state.sum(sum),
            Expression::Difference(a, b) => {
                let (a, b) = (state.value(a).sum(), state.value(b).sum());
                self.note_subtraction(path, a, b);
                a.zip(b).and_then(|(a, b)| state::add(a, b, -1))
            }
            Expression::Load { at, size, .. } => {
                let Some(at) = state.sum(at) else { return Value::Other };
                let stored = self.on_stack(at).map_or(Value::Other, |offset| state.load(offset, size.into()));
                return if stored == Value::Other { self.load_for_jump(path, at, size) } else { stored };
            }
            Expression::Or(register, bits) => constant(register).map(|number| Sum::constant(number | bits as i64)),
            Expression::Xor(register, bits) => constant(register).map(|number| Sum::constant(number ^ bits as i64)),
            Expression::And(..) | Expression::Extend { .. } | Expression::Indexed { .. } => None,
        };
        sum.map_or(Value::Other, Value::Sum)
    }

    fn store(&self, path: &mut Path, at: Option<Sum>, size: u16, value: Value) -> Checked {
        let Some(at) = at else { return fault(path.at, "a probe writes to the program's memory") };
        // An address that does not come from the program's registers is the probe's own.
        let Some(at) = path.state.sum(at) else { return Ok(()) };
        let rules = &self.files.rules;
        match (self.on_stack(at), Value::Sum(at).constant()) {
            _ if self.is_added_word(path, at, size) => Ok(()),
            _ if self.is_stack_home(path, at, size) => {
                if let Some(offset) = self.on_stack(at) {
                    path.state.store(offset, size, value);
                }
                Ok(())
            }
            (Some(offset), _) if offset + i64::from(size) <= rules.stack_bias => {
                if path.state.red_zone == RedZone::InUse && offset + i64::from(size) > rules.stack_bias - rules.red_zone
                {
                    path.state.red_zone = RedZone::Spoilt;
                }
                path.state.store(offset, size, value);
                Ok(())
            }
            (Some(offset), _) if self.is_spare_word(path, offset, size) => Ok(()),
            (_, Some(address)) if self.files.counters.contains(&self.files.address(address)) => Ok(()),
            _ => fault(path.at, "a probe writes to the program's memory"),
        }
    }

    /// Whether this is the word of the red zone that the routine leaves alone, now or after the next instruction.
    fn is_stack_home(&self, path: &Path, at: Sum, size: u16) -> bool {
        let abi = self.routine.abi();
        let home = self.stack_home.get_or_init(|| self.routine.red_zone().stack_home);
        let Some(home) = home.filter(|_| size == u16::from(abi.word)) else { return false };
        let is_home_of = |base, offset: i32| at == Sum::offset(base, i64::from(offset) + i64::from(home));
        let next_move = || StackMove::of(self.files.input(), &self.expected(path)?.1.operation.instruction);
        is_home_of(abi.registers.stack_pointer, 0)
            || matches!(next_move(), Some(StackMove::Up(base, offset)) if is_home_of(base, offset))
    }

    /// Whether this is the word of the frame that nothing uses during the call that comes next.
    fn is_spare_word(&self, path: &Path, offset: i64, size: u16) -> bool {
        let call = self.expected(path).filter(|(_, line)| self.script.graph.last(line.block).address == line.address);
        let spare = call.and_then(|(_, line)| {
            self.spare_words.get_or_init(|| self.routine.spare_words(&self.routine.frames()))[line.block]
        });
        spare.map(i64::from) == Some(offset) && size == u16::from(self.routine.abi().word)
    }

    /// The fault of an `operation` that no probe may have.
    pub(super) fn mismatch<T>(&self, path: &Path, operation: &Operation) -> Checked<T> {
        let text = |program: &crate::analysis::Program<'_>, operation: &Operation| {
            program.isa.text(&operation.instruction, program.bytes(&operation.instruction))
        };
        let found = text(&self.files.output, operation);
        let Some((_, line)) = self.expected(path) else {
            return fault(path.at, format!("`{found}` comes where the original leaves"));
        };
        let (expected, address) = (text(self.files.input(), &line.operation), line.address);
        match self.is_ready(path, line) {
            true => fault(path.at, format!("`{found}` comes before any `{expected}` like that at {address}")),
            false => fault(path.at, format!("a probe has overwritten what `{expected}` at {address} reads")),
        }
    }
}
