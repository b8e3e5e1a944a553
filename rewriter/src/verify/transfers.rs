//! Branches, calls, returns, and jumps through tables.

use std::collections::{BTreeMap, BTreeSet};

use eelrs_arch::graph::{BlockId, EdgeKind, Entrance, Entrances};
use eelrs_arch::{Addr, Effect, Expression, Flow, NewAddr, Operation, Reg, RegSet, Step, Sum, Traits};

use super::script::{Line, Position};
use super::state::{self, JUMP_TARGET, RedZone, State, Value};
use super::walk::{Path, Walk};
use super::{Checked, Claim, fault};
use crate::analysis::{Callee, Program, Routine, Switch};

/// Bytes in an entry of a table that translates targets.
const DISTANCE_SIZE: u8 = 4;

/// How probes find the distance from a target to its new code: at `table + target * scale`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Lookup {
    /// The first target that the table is for.
    start: i64,
    table: i64,
    scale: i64,
}

/// The jumps whose targets probes translate. They are followed last, once all their tables have been seen.
#[derive(Default)]
pub(super) struct Translations {
    /// By the line of the jump, and the place of the lookup.
    lookups: BTreeMap<(u32, NewAddr), Vec<Lookup>>,
    /// The line and the place of each jump that has been seen.
    sites: BTreeSet<(u32, NewAddr)>,
    jumps: Vec<(u32, Path)>,
    may_use_red_zone: Option<bool>,
}

impl Translations {
    /// The lookups for the jump of this line `at` some place. Each copy of a block has its own, just before its jump.
    fn lookups_for(&self, line: u32, at: NewAddr) -> Vec<Lookup> {
        let previous = self.sites.range(..(line, at)).next_back().filter(|site| site.0 == line);
        let since = previous.copied().unwrap_or((line, NewAddr(0)));
        let mut lookups: Vec<Lookup> = self.lookups.range(since..(line, at)).flat_map(|(_, it)| it).copied().collect();
        lookups.sort_unstable();
        lookups.dedup();
        lookups
    }

    pub(super) fn may_use_red_zone(&mut self, routine: Routine<'_>) -> bool {
        let uses = || routine.graph().all_instructions().iter().any(|it| state::reaches_below_stack(routine, it));
        *self.may_use_red_zone.get_or_insert_with(uses)
    }
}

/// Where the indirect jump or call `operation` goes.
fn target_of(program: &Program<'_>, operation: &Operation) -> Option<Expression> {
    let whole = program.decode(operation.instruction.address)?;
    program
        .effects(&whole)
        .into_iter()
        .find_map(|it| if let Effect::Transfer(target) = it { Some(target) } else { None })
}

impl<'a> Walk<'a> {
    /// Where `operation` branches, jumps or calls to, if that is always the same.
    pub(super) fn destination(&self, path: &Path, operation: &Operation) -> Option<NewAddr> {
        match operation.instruction.flow {
            Flow::Branch(target) | Flow::Jump(target) | Flow::Call(target) => Some(target.into()),
            Flow::IndirectJump | Flow::IndirectCall => match target_of(&self.files.output, operation)? {
                Expression::Sum(sum) => Some(self.files.address(self.number(path, path.state.sum(sum)?)?)),
                _ => None,
            },
            _ => None,
        }
    }

    /// The value of `sum`, if it is known. A patch may count on the register in which callers pass the entry's address.
    fn number(&self, path: &Path, sum: Sum) -> Option<i64> {
        let is_patch = !self.files.text.contains(&path.at) && path.previous.is_none();
        let entry =
            self.routine.abi().convention.entry_register.filter(|_| is_patch).zip(self.script.address(path.position));
        let from_entry =
            |(register, entry): (_, Addr)| state::distance(sum, Sum::offset(register, (entry.0 as i64).wrapping_neg()));
        Value::Sum(sum).constant().or_else(|| from_entry(entry?))
    }

    /// Runs the `operation` that ends an instruction, after which control may go elsewhere than to `end`. Its `slot`
    /// runs if it branches.
    pub(super) fn transfer(
        &mut self,
        mut path: Path,
        operation: &Operation,
        slot: Option<&Operation>,
        destination: Option<NewAddr>,
        end: NewAddr,
    ) -> Checked {
        let flow = operation.instruction.flow;
        let expected = self.expected(&path).filter(|_| path.state.after_helper.is_none());
        let same =
            expected.filter(|(_, line)| line.operation.identity == operation.identity && self.is_ready(&path, line));
        match (flow, destination, same) {
            (Flow::Branch(_), Some(destination), _) => {
                let mut taken = self.branch(&mut path, operation, same)?;
                slot.map(|slot| self.operate(&mut taken, slot)).transpose()?;
                self.jump(taken, destination)?;
                self.go(Path { at: end, ..path });
            }
            (Flow::Call(_) | Flow::IndirectCall, Some(service), _) if self.files.runtime.contains(&service) => {
                self.run_as_probe(&mut path, operation)?;
                self.probe(&mut path, &self.files.rules.service, self.files.rules.service_writes)?;
                self.go(Path { at: end, ..path });
            }
            (Flow::Call(_), Some(helper), _) if self.files.helpers.contains(&helper) => {
                self.run_as_probe(&mut path, operation)?;
                self.move_stack(&mut path, -1)?;
                path.state.after_helper = Some(end);
                self.go(Path { at: helper, ..path });
            }
            (Flow::Return, ..) if let Some(at) = path.state.after_helper => {
                self.move_stack(&mut path, 1)?;
                path.state.after_helper = None;
                self.go(Path { at, ..path });
            }
            (Flow::Call(_) | Flow::IndirectCall, ..) => self.call(path, operation, destination, end)?,
            (Flow::Jump(_) | Flow::IndirectJump, Some(destination), _) => {
                if let Some((index, line)) = expected
                    && line.operation.instruction.flow == Flow::IndirectJump
                    && self.callee(line).is_some()
                    && !self.files.is_same_piece(path.at, destination)
                    && self.files.text.contains(&path.at)
                {
                    self.leave(&mut path, index, operation)?;
                    return self.hand_over(&path, self.callee(line), destination);
                }
                self.run_as_probe(&mut path, operation)?;
                self.jump(path, destination)?;
            }
            (Flow::Trap, _, Some((index, line))) => {
                self.leave(&mut path, index, operation)?;
                // A signal handler may step over it.
                self.advance(&mut path, line.next);
                self.go(Path { at: end, ..path });
            }
            (_, _, Some((index, line))) if path.state.table_shift.is_none() || self.switch(line).is_none() => {
                self.leave(&mut path, index, operation)?;
            }
            (Flow::IndirectJump, ..) => self.indirect_jump(path, operation)?,
            _ => return self.mismatch(&path, operation),
        }
        Ok(())
    }

    /// Pushes or pops the return address of a helper.
    fn move_stack(&mut self, path: &mut Path, words: i64) -> Checked {
        let (stack_pointer, word) = (self.routine.abi().registers.stack_pointer, self.routine.abi().word);
        let top = Sum::offset(stack_pointer, words * i64::from(word));
        let push = Step::Store { at: Some(top), size: word.into(), value: None };
        let steps = [push, Step::Set(stack_pointer, Expression::Sum(top))];
        self.probe(path, &steps[usize::from(words > 0)..], stack_pointer.into())
    }

    fn run_as_probe(&mut self, path: &mut Path, operation: &Operation) -> Checked {
        self.check_probe_frame(path)?;
        // What a call does to the stack is among the steps of the service.
        path.state.spoil(operation.instruction.writes - self.routine.abi().registers.stack_pointer);
        Ok(())
    }

    /// Moves `path` past a conditional branch that is not taken, and returns the path on which it is.
    fn branch(&mut self, path: &mut Path, operation: &Operation, same: Option<(u32, &Line)>) -> Checked<Path> {
        let Some((index, line)) = same else {
            self.run_as_probe(path, operation)?;
            return Ok(path.clone());
        };
        self.find(path, index, operation)?;
        let mut taken = path.clone();
        let is_inverted = line.operation.is_inverted != operation.is_inverted;
        let [next, target] = if is_inverted { [line.taken, line.next] } else { [line.next, line.taken] };
        self.advance(path, next);
        self.advance(&mut taken, target);
        Ok(taken)
    }

    /// Takes `path` to `destination`, which may be in the original's text or in another routine.
    fn jump(&mut self, mut path: Path, destination: NewAddr) -> Checked {
        let (files, script) = (self.files, self.script);
        let is_patch = !files.text.contains(&path.at);
        let stop = script.onwards(path.position).find(|&position| match position {
            _ if is_patch => false,
            Position::Outside(..) => !files.text.contains(&destination) || !files.is_same_piece(path.at, destination),
            _ => script.address(position) == Some(Addr(destination.0)),
        });
        if matches!(stop, Some(Position::Outside(..)))
            && files.text.contains(&destination)
            && let Some(index) = self.first_line_in_other_fragment(&path)
        {
            self.advance(&mut path, Position::Line(index));
            self.go(Path { at: destination, previous: Some((index, destination)), ..path });
            return Ok(());
        }
        match stop {
            Some(_) if path.state.grown > 0 => fault(path.at, "a jump leaves with a frame that has grown"),
            Some(position) => {
                self.check_live(&path, script.live(position) - self.revived(&path, script.live(position)))?;
                self.hand_over(&path, script.address(position), destination)
            }
            None if is_patch || files.text.contains(&destination) => {
                self.go(Path { at: destination, ..path });
                Ok(())
            }
            None => fault(path.at, format!("a jump leads to the wrong place in the original, {destination}")),
        }
    }

    /// The way out of the routine may lead through a cold fragment that has nothing but a tail call. A jump to another
    /// piece of the new code then goes to the copy of that, whose probes are still this routine's.
    fn first_line_in_other_fragment(&self, path: &Path) -> Option<u32> {
        let script = self.script;
        let fragment_of = |index: u32| {
            let address = script.lines[index as usize].address;
            self.routine.fragments().iter().position(|fragment| fragment.contains(&address))
        };
        let mut present = path.previous.map(|(index, _)| fragment_of(index));
        for position in script.onwards(path.position) {
            if let Position::Line(index) = position
                && *present.get_or_insert(fragment_of(index)) != fragment_of(index)
            {
                return Some(index);
            }
        }
        None
    }

    /// Leaves it to another walk to show that `new` does what `old` does.
    fn hand_over(&mut self, path: &Path, old: Option<Addr>, new: NewAddr) -> Checked {
        match old {
            Some(old) if new == old.into() => {}
            Some(old) if self.files.text.contains(&new) => self.findings.claims.push(Claim { new, old }),
            _ => return fault(path.at, format!("control goes to {new}, where the original's does not")),
        }
        Ok(())
    }

    pub(super) fn check_live(&self, path: &Path, live: RegSet) -> Checked {
        match (live | self.routine.abi().registers.stack_pointer) - path.state.intact {
            RegSet::NONE => Ok(()),
            lost => fault(path.at, format!("a probe has overwritten the live registers {lost:?}")),
        }
    }

    /// Takes `operation` for the line with this index, after which other code runs.
    fn leave(&mut self, path: &mut Path, index: u32, operation: &Operation) -> Checked {
        let line = &self.script.lines[index as usize];
        // A far call finds its target with the link register, which it is about to overwrite anyway.
        let original = &line.operation.instruction;
        let link: RegSet = self.routine.abi().registers.link_register.into_iter().collect();
        self.check_live(path, line.live - ((link & original.kills) - original.reads) - self.revived(path, line.live))?;
        self.find(path, index, operation)
    }

    /// Where the call or jump of `line` always goes.
    fn callee(&self, line: &Line) -> Option<Addr> {
        match (line.operation.instruction.flow, self.routine.body().callee(line.block)) {
            (Flow::Call(target) | Flow::Jump(target), _) => Some(target),
            (Flow::IndirectCall | Flow::IndirectJump, Callee::Routine(target)) => Some(target),
            _ => None,
        }
    }

    fn call(&mut self, mut path: Path, operation: &Operation, destination: Option<NewAddr>, end: NewAddr) -> Checked {
        let is_same = |line: &Line| destination.is_some() || line.operation.identity == operation.identity;
        let call =
            self.expected(&path).filter(|(_, line)| line.operation.instruction.flow.is_routine_call() && is_same(line));
        let Some((index, line)) = call else { return self.mismatch(&path, operation) };
        self.leave(&mut path, index, operation)?;
        if let Some(destination) = destination {
            let own = self.routine.own_import(line.block).filter(|_| self.files.text.contains(&destination));
            self.hand_over(&path, own.map(|own| own.entry).or(self.callee(line)), destination)?;
        }
        let state = self.fresh_state(line.next, RedZone::Unused);
        self.go(Path { at: end, position: line.next, state, ..path });
        Ok(())
    }

    fn switch(&self, line: &Line) -> Option<&'a Switch> {
        self.routine.body().switches.get(&self.script.graph.last(line.block).address)
    }

    /// Whether `operation` is the load of `line` from a jump table, but from another place. If so, notes how far off.
    pub(super) fn reads_moved_table(&self, path: &mut Path, line: &Line, operation: &Operation) -> bool {
        let loads = operation.instruction.traits.contains(Traits::LOADS);
        if !loads || self.switch(line).is_none_or(|switch| switch.load != line.address) {
            return false;
        }
        let load = |program: &Program<'_>, operation: &Operation| {
            let steps = self.files.explainer.steps(operation, program.bytes(&operation.instruction));
            match (&steps[..], target_of(program, operation)) {
                (&[Step::Set(register, Expression::Load { at, size, signed })], _) => {
                    Some((at, (Some(register), size, signed)))
                }
                (_, Some(Expression::Load { at, size, signed })) => Some((at, (None, size, signed))),
                _ => None,
            }
        };
        // Where the entries of a copy are wider, its index counts for more.
        let widened = |(at, (register, size, signed)): (Sum, (Option<Reg>, u8, bool))| match size {
            ..4 if at.scale == size => (Sum { scale: 4, ..at }, (register, 4, true)),
            _ => (at, (register, size, signed)),
        };
        let loads = load(self.files.input(), &line.operation).map(widened).zip(load(&self.files.output, operation));
        let shift = loads
            .filter(|(old, new)| old.1 == new.1)
            .and_then(|(old, new)| self.shift_of_table(path, line, old.0, path.state.sum(new.0)?));
        path.state.table_shift = shift.or(path.state.table_shift);
        shift.is_some()
    }

    /// How far the table that is read at `new` lies above the one that `line` reads at `old`.
    fn shift_of_table(&self, path: &Path, line: &Line, old: Sum, new: Sum) -> Option<i64> {
        let switch = self.switch(line)?;
        // The new code may name the copy itself, and have no use for the register that points to the original.
        let from_index = Sum { base: None, offset: switch.table.0 as i64, ..old };
        let is_indexed =
            old.index.is_some_and(|index| Some(index) == switch.index && path.state.intact.contains(index));
        state::distance(new, old).or_else(|| state::distance(new, from_index).filter(|_| is_indexed))
    }

    /// What has to take the place of `line`, if that extends an entry which has been read from a wider copy.
    pub(super) fn wide_extension(&self, path: &Path, line: &Line) -> Option<Step> {
        path.state.table_shift?;
        let switch =
            self.switch(line).filter(|it| it.extension == Some(line.address) && it.format != it.format.of_clone())?;
        match self.files.input().effects(&line.operation.instruction)[..] {
            [Effect::Assign(sum, Expression::Indexed { base, index, scale, .. })] => {
                let size = switch.format.of_clone().size;
                Some(Step::Set(sum, Expression::Indexed { base, index, size, signed: true, scale }))
            }
            _ => None,
        }
    }

    fn indirect_jump(&mut self, mut path: Path, operation: &Operation) -> Checked {
        let is_jump = |line: &Line| line.operation.instruction.flow == Flow::IndirectJump;
        let Some((index, line)) = self.expected(&path).filter(|(_, line)| is_jump(line)) else {
            return self.mismatch(&path, operation);
        };
        let is_same = line.operation.identity == operation.identity && self.is_ready(&path, line);
        let is_alike = is_same || self.reads_moved_table(&mut path, line, operation);
        match (self.switch(line), path.state.table_shift.take()) {
            (Some(switch), Some(shift)) if is_alike => {
                self.find(&mut path, index, operation)?;
                self.follow_moved_table(&path, line, switch, shift)
            }
            (_, None) if matches!(target_of(&self.files.output, operation), Some(Expression::Sum(_))) => {
                // A register that the jump has borrowed is given back at each target that the tables lead to.
                self.check_live(&path, line.live - line.operation.instruction.reads - operation.instruction.reads)?;
                self.find(&mut path, index, operation)?;
                self.translations.sites.insert((index, path.at));
                self.translations.jumps.push((index, path));
                Ok(())
            }
            _ => self.mismatch(&path, operation),
        }
    }

    /// Where the cases of the jump of `line` are, by address.
    fn cases(&self, line: &Line) -> BTreeMap<Addr, Position> {
        let (script, graph) = (self.script, self.script.graph);
        let cases = graph.edges_from(line.block).filter(|&edge| graph[edge].kind == EdgeKind::Case);
        cases.map(|edge| script.after(edge)).filter_map(|case| Some((script.address(case)?, case))).collect()
    }

    /// The signed number of `size` bytes at `address`, which the program must not be able to change.
    fn entry(&self, jump: &Path, address: i64, size: u8) -> Checked<i64> {
        let (image, address) = (&self.files.output.image, Addr(self.files.address(address).0));
        let Some(entry) = image.read(address, size).filter(|_| image.is_constant(address)) else {
            return fault(jump.at, format!("a jump reads its target at {address}, where no table is"));
        };
        let unused = 64 - 8 * u32::from(size);
        Ok((entry << unused) as i64 >> unused)
    }

    fn follow_case(&mut self, jump: &Path, case: Position, destination: i64) -> Checked {
        let has_mark =
            |program: &Program<'_>, at| program.decode(at).is_some_and(|it| it.traits.contains(Traits::LANDING));
        if !self.files.input().isa.jump_mark().is_empty()
            && self.script.address(case).is_some_and(|old| has_mark(self.files.input(), old))
            && !has_mark(&self.files.output, Addr(self.files.address(destination).0))
        {
            return fault(self.files.address(destination), "the mark of a legal target is missing");
        }
        let mut path = jump.clone();
        self.advance(&mut path, case);
        self.jump(path, self.files.address(destination))
    }

    fn follow_moved_table(&mut self, jump: &Path, line: &Line, switch: &Switch, shift: i64) -> Checked {
        let (cases, format) = (self.cases(line), switch.format.of_clone());
        for (index, (old, _)) in (0..).zip(&switch.entries) {
            let Some(&case) = cases.get(old) else { continue };
            let place = (switch.table.0 as i64).wrapping_add(shift) + index * i64::from(format.size);
            self.follow_case(jump, case, format.target_for(self.entry(jump, place, format.size)?))?;
        }
        Ok(())
    }

    /// The line of the indirect jump that has to come next, and its target.
    fn coming_jump(&self, path: &Path) -> Option<(u32, Expression)> {
        let (first, line) = self.expected(path)?;
        // Its delay slot comes first.
        let mut parts =
            (first..).zip(&self.script.lines[first as usize..]).take_while(|(_, it)| it.address == line.address);
        let (index, jump) = parts.find(|(_, part)| part.operation.instruction.flow == Flow::IndirectJump)?;
        Some((index, target_of(self.files.input(), &jump.operation)?))
    }

    fn coming_target(&self, path: &Path) -> Option<(u32, Sum)> {
        let (index, target) = self.coming_jump(path)?;
        Some((index, if let Expression::Sum(sum) = target { sum } else { Sum::offset(JUMP_TARGET, 0) }))
    }

    pub(super) fn note_subtraction(&self, path: &mut Path, a: Option<Sum>, b: Option<Sum>) {
        if a.zip(self.coming_target(path)).is_some_and(|(a, (_, target))| state::distance(a, target) == Some(0)) {
            path.state.lookup_start = b.and_then(|b| Value::Sum(b).constant());
        }
    }

    /// What a probe loads from `at`, as far as that has to do with the target of a jump.
    pub(super) fn load_for_jump(&mut self, path: &Path, at: Sum, size: u8) -> Value {
        if let Some((_, Expression::Load { at: source, .. })) = self.coming_jump(path)
            && state::distance(at, source) == Some(0)
        {
            return Value::of(JUMP_TARGET);
        }
        if let (Some(start), Some((index, target)), DISTANCE_SIZE) =
            (path.state.lookup_start, self.coming_target(path), size)
        {
            let scale = i64::from(DISTANCE_SIZE / self.routine.abi().instruction_alignment);
            let table = state::add(at, target, -scale).and_then(|table| Value::Sum(table).constant());
            let lookups = self.translations.lookups.entry((index, path.at)).or_default();
            lookups.extend(table.map(|table| Lookup { start, table, scale }));
            lookups.sort_unstable();
            lookups.dedup();
        }
        Value::Other
    }

    /// Follows the translated jumps to all their targets. Those that share tables go together, to keep the work linear.
    pub(super) fn follow_translations(&mut self) -> Checked {
        let mut groups: BTreeMap<Vec<Lookup>, (u32, Path)> = BTreeMap::new();
        let jumps = std::mem::take(&mut self.translations.jumps);
        let live = jumps.iter().fold(RegSet::NONE, |live, (_, path)| live | self.script.live(path.position));
        for (index, mut path) in jumps {
            // A temporary that is dead at this jump may be live at another of its group.
            let abi = self.routine.abi();
            let idle = (live & abi.convention.temporaries) - abi.registers.flags - self.script.live(path.position);
            path.state.spoil(idle);
            path.state.intact |= idle;
            let lookups = self.translations.lookups_for(index, path.at);
            if lookups.is_empty() {
                return fault(path.at, "a jump has a target that is neither the original's nor looked up from it");
            }
            let join = |(_, other): &mut (u32, Path)| _ = State::join(&mut other.state, &path.state);
            groups.entry(lookups).and_modify(join).or_insert((index, path));
        }
        let (script, graph) = (self.script, self.script.graph);
        for (lookups, (index, mut jump)) in groups {
            let line = &script.lines[index as usize];
            let is_label = |&block: &BlockId| Entrance::Label.applies(graph[block].entrances);
            let labels = graph.entered_by(Entrances::LABEL).filter(is_label);
            let targets = match self.switch(line) {
                Some(_) => self.cases(line),
                None => labels.map(|label| (graph.address(label), script.start_of(label))).collect(),
            };
            jump.state.lookup_start = None;
            let through = match target_of(self.files.input(), &line.operation) {
                Some(Expression::Sum(Sum { base, index: None, offset: 0, .. })) => base,
                _ => None,
            };
            for (old, position) in targets {
                let old = old.0 as i64;
                let lookup = lookups[lookups.partition_point(|lookup| lookup.start <= old).saturating_sub(1)];
                let distance =
                    self.entry(&jump, lookup.table.wrapping_add(old.wrapping_mul(lookup.scale)), DISTANCE_SIZE)?;
                jump.state.jumped_to = through.map(|register| (register, old));
                self.follow_case(&jump, position, old.wrapping_add(distance))?;
            }
        }
        Ok(())
    }
}
