//! Backward slicing: following a value from where it is used to the instructions that made it.

use std::cell::{Cell, RefCell};

use eelrs_arch::graph::{BlockId, Destination, EdgeKind, Entrances, Graph};
use eelrs_arch::{Access, DelaySlot, Effect, Expression, Flow, Instruction, Reg, Relation, Sum, Traits};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use crate::analysis::Program;

/// The longest chain of definitions that is followed.
const MAX_DEPTH: u32 = 8;
/// How many instructions all the slices of a routine may visit, for each instruction that it has.
const STEPS_PER_INSTRUCTION: usize = 500;
/// How many blocks before a jump its bounds check is looked for.
const BOUND_DISTANCE: usize = 8;

/// How many instructions a compiler is taken to move into a routine of their own.
const LONGEST_OUTLINE: usize = 64;

/// The place just before an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Point {
    pub(crate) block: BlockId,
    pub(crate) index: usize,
}

impl Point {
    pub(crate) fn before_last(graph: &Graph, block: BlockId) -> Self {
        Self { block, index: graph.instructions(block).len() - 1 }
    }
}

/// What is known about how large an index can be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Bound {
    /// The program goes elsewhere unless the index is below this.
    Checked(u64),
    /// The index is below this by its width, though the program may know it to be smaller.
    Masked(u64),
    Unknown,
}

/// Where a value is kept.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Holder {
    Register(Reg),
    /// The word at this distance from the stack pointer.
    Frame(i64),
}

/// The end of a block, and whether the way on from there skips its delay slot.
type BlockEnd = (BlockId, bool);

/// Where the value of a place may come from.
#[derive(Default)]
struct Trace {
    /// The instructions that may be the last to write it.
    writers: SmallVec<[Point; 2]>,
    /// What it holds at the ends of blocks that an earlier trace has been through.
    known: SmallVec<[i64; 2]>,
    /// An entry from which it may come unchanged. The trace ends there, and may lack the rest.
    entry: Option<BlockId>,
    passed: FxHashSet<BlockEnd>,
}

/// Answers questions about the values in one graph.
pub(crate) struct Slicer<'a> {
    pub(crate) program: &'a Program<'a>,
    pub(crate) graph: &'a Graph,
    /// The blocks that end in a jump which may lead to any label.
    dispatchers: Vec<BlockId>,
    steps_left: Cell<usize>,
    /// A word of the frame is taken to change only where the routine is seen to store it.
    trusts_frame: Cell<bool>,
    /// Where every call needs the global pointer, tracing it afresh each time would take quadratic time.
    constants: RefCell<FxHashMap<(Holder, BlockEnd, bool), i64>>,
    saved_global_pointer: Cell<Option<Option<i64>>>,
}

impl<'a> Slicer<'a> {
    pub(crate) fn new(program: &'a Program<'a>, graph: &'a Graph) -> Self {
        let computed = graph.edges().map(|edge| graph[edge]).filter(|edge| edge.to == Destination::Computed);
        let dispatchers = computed.map(|edge| edge.from).collect();
        let steps_left = Cell::new(graph.all_instructions().len() * STEPS_PER_INSTRUCTION);
        let (trusts_frame, constants, saved_global_pointer) = Default::default();
        Self { program, graph, dispatchers, steps_left, trusts_frame, constants, saved_global_pointer }
    }

    pub(crate) fn instruction(&self, point: Point) -> &'a Instruction {
        &self.graph.instructions(point.block)[point.index]
    }

    /// The place before each instruction.
    pub(crate) fn points(&self) -> impl Iterator<Item = Point> + use<'a> {
        let graph = self.graph;
        graph
            .blocks()
            .flat_map(move |block| (0..graph.instructions(block).len()).map(move |index| Point { block, index }))
    }

    /// Answers `question` with constants followed through the frame too. That holds for what compilers spill, but not
    /// for a variable whose address is taken.
    pub(crate) fn trusting_frame<T>(&self, question: impl FnOnce() -> T) -> T {
        let before = self.trusts_frame.replace(true);
        let answer = question();
        self.trusts_frame.set(before);
        answer
    }

    /// The instructions that may be the last to write `register` before `point`. `None` if it may come from elsewhere.
    pub(crate) fn definitions(&self, register: Reg, point: Point) -> Option<SmallVec<[Point; 2]>> {
        let trace = self.trace(Holder::Register(register), point, false)?;
        Some(trace.writers).filter(|writers| !writers.is_empty() && trace.entry.is_none())
    }

    fn trace(&self, place: Holder, point: Point, stops_at_constants: bool) -> Option<Trace> {
        let (abi, graph, constants) = (self.program.abi(), self.graph, self.constants.borrow());
        let (mut trace, mut pending) = (Trace::default(), SmallVec::<[Point; 8]>::from_slice(&[point]));
        let (mut has_dispatched, mut has_landed) = (false, false);
        'paths: while let Some(Point { block, index }) = pending.pop() {
            self.steps_left.set(self.steps_left.get().checked_sub(index + 1)?);
            for (index, instruction) in graph.instructions(block)[..index].iter().enumerate().rev() {
                if let Holder::Register(register) = place
                    && instruction.flow.is_routine_call()
                    && !abi.convention.preserved.contains(register)
                {
                    // No compiler counts on an unknown callee to keep it, so this path is one that never runs.
                    match (abi.convention.clobbered.contains(register), self.may_be_known(instruction)) {
                        (true, false) => continue 'paths,
                        (true, true) => {}
                        (false, _) => return None,
                    }
                }
                if let Holder::Register(register) = place
                    && self.is_set_by_outlined_code(instruction, register)
                {
                    return None;
                }
                if self.writes(instruction, place) {
                    trace.writers.push(Point { block, index });
                    continue 'paths;
                }
            }
            let entrances = graph[block].entrances;
            if entrances.contains(Entrances::CALL) {
                trace.entry = Some(block);
                return Some(trace);
            }
            let mut visit = |block: BlockId, skips_last: bool| match constants
                .get(&(place, (block, skips_last), self.trusts_frame.get()))
                .filter(|_| stops_at_constants)
            {
                Some(&value) => trace.known.push(value),
                None if trace.passed.insert((block, skips_last)) => {
                    pending.push(Point { block, index: graph.instructions(block).len() - usize::from(skips_last) });
                }
                None => {}
            };
            for edge in graph.edges_to(block).iter().map(|&edge| graph[edge]) {
                visit(edge.from, edge.kind == EdgeKind::Next && graph.last(edge.from).slot == DelaySlot::IfTaken);
            }
            if entrances.contains(Entrances::LABEL) && !std::mem::replace(&mut has_dispatched, true) {
                for &block in self.dispatchers.iter() {
                    visit(block, false);
                }
            }
            // Where calls go through registers, a landing pad has to find the table that they are loaded from.
            let lands = entrances.contains(Entrances::LANDING_PAD) && abi.convention.global_pointer.is_some();
            if lands && !std::mem::replace(&mut has_landed, true) {
                for block in graph.blocks().filter(|&block| graph.last(block).flow.is_routine_call()) {
                    visit(block, false);
                }
            }
        }
        Some(trace)
    }

    /// Whether the compiler may have known which registers the callee of `call` leaves alone.
    fn may_be_known(&self, call: &Instruction) -> bool {
        match (call.flow, self.program.abi().convention.entry_register) {
            (_, Some(_)) => true,
            (Flow::Call(target), None) => self.program.is_text(target),
            _ => false,
        }
    }

    /// Whether `call` leads to a straight run of instructions that leaves something new in `register`.
    fn is_set_by_outlined_code(&self, call: &Instruction, register: Reg) -> bool {
        let program = self.program;
        let (Flow::Call(mut address), true) = (call.flow, program.abi().convention.has_outlined_code) else {
            return false;
        };
        let mut is_set = false;
        for _ in 0..LONGEST_OUTLINE {
            match program.decode(address).filter(|_| program.is_text(address)) {
                Some(next) if next.flow == Flow::Next || next.flow.is_routine_call() => {
                    // An ordinary routine saves what it has to keep.
                    if !is_set && program.saves(&next, register) {
                        return false;
                    }
                    (is_set, address) = (is_set || next.writes.contains(register), next.end());
                }
                Some(last) => return is_set && !matches!(last.flow, Flow::Branch(_)),
                None => break,
            }
        }
        false
    }

    fn writes(&self, instruction: &Instruction, place: Holder) -> bool {
        let (program, stack_pointer) = (self.program, self.program.abi().registers.stack_pointer);
        let offset = match place {
            Holder::Register(register) => return instruction.writes.contains(register),
            Holder::Frame(offset) => offset,
        };
        let overlaps = |access: &Access| {
            let at = access.at.filter(|at| access.stores && at.base == Some(stack_pointer));
            at.is_some_and(|at| {
                (at.offset - i64::from(program.image.word) + 1..at.offset + i64::from(access.size)).contains(&offset)
            })
        };
        instruction.writes.contains(stack_pointer)
            || instruction.traits.contains(Traits::STORES)
                && instruction.reads.contains(stack_pointer)
                && program.isa.accesses(instruction, program.bytes(instruction)).iter().any(overlaps)
    }

    /// What the instruction at `point` puts in `place`.
    fn assigned(&self, place: Holder, point: Point) -> Option<Expression> {
        let stack_pointer = self.program.abi().registers.stack_pointer;
        self.program.effects(self.instruction(point)).into_iter().rev().find_map(|effect| match (effect, place) {
            (Effect::Assign(written, value), Holder::Register(register)) if written == register => Some(value),
            (Effect::Store(at, source), Holder::Frame(offset)) if at == Sum::offset(stack_pointer, offset) => {
                Some(Expression::Sum(Sum::offset(source, 0)))
            }
            _ => None,
        })
    }

    /// The instructions that may give `register` its value at `point`, each with that value.
    pub(crate) fn assignments(&self, register: Reg, point: Point) -> Option<SmallVec<[(Point, Expression); 2]>> {
        let with_value = |at| Some((at, self.assigned(Holder::Register(register), at)?));
        self.definitions(register, point)?.into_iter().map(with_value).collect()
    }

    /// The one instruction that gives `register` its value at `point`, and that value.
    pub(crate) fn definition(&self, register: Reg, point: Point) -> Option<(Point, Expression)> {
        match self.assignments(register, point)?[..] {
            [only] => Some(only),
            _ => None,
        }
    }

    /// The value of `register` at `point`, if it is always the same. Addresses are link-time addresses.
    pub(crate) fn constant(&self, register: Reg, point: Point) -> Option<i64> {
        self.constant_within(Holder::Register(register), point, MAX_DEPTH)
    }

    /// The value that the callee of the call at `point` finds in `register`, which a delay slot may set.
    pub(crate) fn argument(&self, register: Reg, call: Point) -> Option<i64> {
        if self.instruction(call).writes.contains(register) {
            self.written(Holder::Register(register), call, MAX_DEPTH)
        } else {
            self.constant(register, call)
        }
    }

    fn constant_within(&self, place: Holder, point: Point, depth: u32) -> Option<i64> {
        let depth = depth.checked_sub(1)?;
        let trace = self.trace(place, point, true).filter(|trace| trace.entry.is_none())?;
        let written = trace.writers.iter().map(|&at| self.written(place, at, depth));
        let value = unanimous(trace.known.iter().copied().map(Some).chain(written))?;
        let passed = trace.passed.into_iter().map(|end| ((place, end, self.trusts_frame.get()), value));
        self.constants.borrow_mut().extend(passed);
        Some(value)
    }

    /// What the instruction at `point` puts in `place`, if it is always the same.
    fn written(&self, place: Holder, point: Point, depth: u32) -> Option<i64> {
        let (abi, expression) = (self.program.abi(), self.assigned(place, point)?);
        match (expression, place) {
            (Expression::Load { at, .. }, Holder::Register(register))
                if Some(register) == abi.convention.global_pointer =>
            {
                self.saved_global_pointer(register).filter(|_| at.base != Some(register))
            }
            _ => self.evaluate_within(expression, point, depth),
        }
    }

    /// What the routine stores of the global pointer, and so gets back when it reloads that.
    fn saved_global_pointer(&self, register: Reg) -> Option<i64> {
        if let Some(known) = self.saved_global_pointer.get() {
            return known;
        }
        self.saved_global_pointer.set(Some(None));
        let saves = self.points().filter(|&point| {
            let instruction = self.instruction(point);
            let is_save = |effect: &Effect| matches!(*effect, Effect::Store(_, source) if source == register);
            instruction.traits.contains(Traits::STORES) && self.program.effects(instruction).iter().any(is_save)
        });
        let value = unanimous(saves.map(|save| self.constant(register, save)));
        self.saved_global_pointer.set(Some(value));
        value
    }

    /// The value of `expression` at `point`, if it is always the same.
    pub(crate) fn evaluate(&self, expression: Expression, point: Point) -> Option<i64> {
        self.evaluate_within(expression, point, MAX_DEPTH)
    }

    fn evaluate_within(&self, expression: Expression, point: Point, depth: u32) -> Option<i64> {
        match expression {
            Expression::Load { at, .. } if self.trusts_frame.get() && self.program.is_reload(expression) => {
                self.constant_within(Holder::Frame(at.offset), point, depth)
            }
            _ => self.program.evaluate(expression, |register| {
                let constant = || self.constant_within(Holder::Register(register), point, depth);
                self.own_address(register, expression, point).or_else(constant)
            }),
        }
    }

    /// The address of the routine, if `expression` adds something to it in the register that callers have put it in.
    /// Only code that does so can be trusted to get it there.
    fn own_address(&self, register: Reg, expression: Expression, point: Point) -> Option<i64> {
        let is_added =
            matches!(expression, Expression::Sum(Sum { base: Some(_), index, .. }) if index == Some(register));
        if !is_added || Some(register) != self.program.abi().convention.entry_register {
            return None;
        }
        let trace = self.trace(Holder::Register(register), point, false).filter(|trace| trace.writers.is_empty())?;
        let mut entries = self.graph.entered_by(Entrances::CALL);
        let entry = trace.entry.filter(|&entry| entry == point.block || entries.all(|other| other == entry))?;
        Some(self.graph.address(entry).0 as i64)
    }

    /// How large `register` can be at `point`, from its width or from a check on the only way to `user`, a later place.
    pub(crate) fn bound(&self, register: Reg, point: Point, user: Point) -> Bound {
        self.bound_from(user, register, point)
            .or_else(|| self.bound_from(point, register, point))
            .unwrap_or(Bound::Unknown)
    }

    /// `None` if the way back from `start` does not pass `wanted`.
    fn bound_from(&self, start: Point, register: Reg, wanted: Point) -> Option<Bound> {
        let at_wanted = Expression::Sum(Sum::offset(register, 0));
        let (mut point, mut fallback, mut subject) = (start, Bound::Unknown, (start == wanted).then_some(at_wanted));
        // The relation that the last branch on the way established, and then the value and limit that it was about.
        let mut tested: Option<(Reg, Relation)> = None;
        let mut checked: Option<(Expression, u64)> = None;
        // A branch tests what its register held before its delay slot.
        let mut before_slot = None;
        // Zig checks an index and then masks it: `cmp $4, %bl; ja 1f; and $7, %ebx`. The lower limit stands.
        let mut masked: Option<u64> = None;
        for _ in 0..BOUND_DISTANCE {
            for (index, instruction) in self.graph.instructions(point.block)[..point.index].iter().enumerate().rev() {
                let here = Point { index, ..point };
                if let Some(subject) = subject.as_mut().filter(|subject| is_changed_by(**subject, instruction)) {
                    let value = register_of(*subject).and_then(|it| self.assigned(Holder::Register(it), here));
                    match value.filter(|_| !instruction.flow.is_call()) {
                        Some(Expression::And(source, mask)) if masked.is_none() => {
                            let limit = mask.saturating_add(1);
                            if !limit.is_power_of_two() {
                                return Some(Bound::Masked(limit));
                            }
                            (masked, fallback) = (Some(limit), Bound::Masked(limit));
                            *subject = Expression::Sum(Sum::offset(source, 0));
                        }
                        Some(value) if register_of(value).is_some() || matches!(value, Expression::Load { .. }) => {
                            *subject = value;
                        }
                        _ => return Some(fallback),
                    }
                    if let Expression::Extend { size: 1, signed: false, .. }
                    | Expression::Load { size: 1, signed: false, .. } = subject
                        && masked.is_none()
                    {
                        fallback = Bound::Masked(256);
                    }
                }
                subject = subject.or((here == wanted).then_some(at_wanted));
                checked.take_if(|(value, _)| is_changed_by(*value, instruction));
                if let Some((flag, relation)) = tested.take_if(|(flag, _)| instruction.writes.contains(*flag)) {
                    checked = self.comparison(instruction, flag, relation).or(checked);
                }
                tested = tested.or(before_slot.take());
                if let Some((_, limit)) =
                    checked.filter(|&(value, _)| subject.is_some_and(|it| is_same_place(value, it)))
                {
                    return Some(if masked.is_some_and(|most| most < limit) {
                        fallback
                    } else {
                        Bound::Checked(limit)
                    });
                }
            }
            // A check may be a branch over a trap. Where a handler steps over that, the index was no matter.
            let edges = self.graph.edges_to(point.block).iter().map(|&edge| self.graph[edge]);
            let mut edges = edges.filter(|edge| self.graph.last(edge.from).flow != Flow::Trap);
            let (Some(edge), None, true) = (edges.next(), edges.next(), self.graph[point.block].entrances.is_empty())
            else {
                break;
            };
            let last = self.graph.last(edge.from);
            let is_annulled = edge.kind == EdgeKind::Next && last.slot == DelaySlot::IfTaken;
            point =
                Point { block: edge.from, index: self.graph.instructions(edge.from).len() - usize::from(is_annulled) };
            before_slot = self.program.effects(last).into_iter().find_map(|effect| match effect {
                Effect::BranchIf(flag, relation) if edge.kind == EdgeKind::Taken => Some((flag, relation)),
                Effect::BranchIf(flag, relation) => Some((flag, relation.negated())),
                _ => None,
            });
            if is_annulled {
                tested = tested.or(before_slot.take());
            }
        }
        subject.map(|_| fallback)
    }

    /// What `instruction` compares into `flag`, and what that stays below if `relation` holds.
    fn comparison(&self, instruction: &Instruction, flag: Reg, relation: Relation) -> Option<(Expression, u64)> {
        self.program.effects(instruction).into_iter().find_map(|effect| match (effect, relation) {
            (Effect::Compare { result, left, right }, Relation::Below) if result == flag => Some((left, right)),
            (Effect::Compare { result, left, right }, Relation::AtMost) if result == flag => {
                Some((left, right.checked_add(1)?))
            }
            _ => None,
        })
    }
}

/// The value that all of `values` have.
pub(super) fn unanimous(mut values: impl Iterator<Item = Option<i64>>) -> Option<i64> {
    let first = values.next()??;
    values.all(|value| value == Some(first)).then_some(first)
}

/// The low `size` bytes of `value`, extended.
pub(crate) fn extend(value: u64, size: u8, signed: bool) -> i64 {
    let unused = 64 - 8 * u32::from(size.clamp(1, 8));
    if signed { (value << unused) as i64 >> unused } else { (value << unused >> unused) as i64 }
}

/// The register that `expression` is, whole or in part.
fn register_of(expression: Expression) -> Option<Reg> {
    match expression {
        Expression::Sum(Sum { base, index: None, offset: 0, .. }) => base,
        Expression::Extend { source, .. } => Some(source),
        _ => None,
    }
}

fn is_same_place(a: Expression, b: Expression) -> bool {
    match (a, b) {
        (Expression::Load { at, size, .. }, Expression::Load { at: other, size: other_size, .. }) => {
            (at, size) == (other, other_size)
        }
        _ => register_of(a).is_some() && register_of(a) == register_of(b),
    }
}

fn is_changed_by(expression: Expression, instruction: &Instruction) -> bool {
    let is_written = |register: Option<Reg>| register.is_some_and(|register| instruction.writes.contains(register));
    instruction.flow.is_call()
        || match expression {
            Expression::Load { at, .. } => {
                instruction.traits.contains(Traits::STORES) || is_written(at.base) || is_written(at.index)
            }
            _ => is_written(register_of(expression)),
        }
}
