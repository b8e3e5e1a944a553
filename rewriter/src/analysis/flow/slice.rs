//! Backward slicing: following a value from where it is used to the instructions that made it.

use std::cell::Cell;

use eelrs_arch::graph::{BlockId, Destination, EdgeKind, Entrances, Graph};
use eelrs_arch::{Addr, Effect, Expression, Flow, Instruction, Reg, Relation, Slot, Sum, Traits};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use crate::analysis::Program;

/// The longest chain of definitions that is followed.
const MAX_DEPTH: u32 = 8;
/// How many instructions all the slices of a routine may visit, for each instruction that it has.
const STEPS_PER_INSTRUCTION: usize = 500;
/// How many blocks before a jump its bounds check is looked for.
const BOUND_DISTANCE: usize = 8;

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

/// Answers questions about the values in one graph.
pub(crate) struct Slicer<'a> {
    pub(crate) program: &'a Program<'a>,
    pub(crate) graph: &'a Graph,
    /// The blocks that end in a jump which may lead to any label.
    dispatchers: Vec<BlockId>,
    steps_left: Cell<usize>,
}

impl<'a> Slicer<'a> {
    pub(crate) fn new(program: &'a Program<'a>, graph: &'a Graph) -> Self {
        let computed = graph.edges().map(|edge| graph[edge]).filter(|edge| edge.to == Destination::Computed);
        let steps_left = Cell::new(graph.all_instructions().len() * STEPS_PER_INSTRUCTION);
        Self { program, graph, dispatchers: computed.map(|edge| edge.from).collect(), steps_left }
    }

    pub(crate) fn instruction(&self, point: Point) -> &'a Instruction {
        &self.graph.instructions(point.block)[point.index]
    }

    /// The instructions that may be the last to write `register` before `point`. `None` if it may come from elsewhere.
    pub(crate) fn definitions(&self, register: Reg, point: Point) -> Option<SmallVec<[Point; 2]>> {
        let abi = self.program.abi();
        let (mut found, mut seen) = (SmallVec::new(), FxHashSet::default());
        let (mut pending, mut has_dispatched) = (SmallVec::<[Point; 8]>::from_slice(&[point]), false);
        'paths: while let Some(Point { block, index }) = pending.pop() {
            self.steps_left.set(self.steps_left.get().checked_sub(index + 1)?);
            for (index, instruction) in self.graph.instructions(block)[..index].iter().enumerate().rev() {
                if matches!(instruction.flow, Flow::Call(_) | Flow::IndirectCall) && !abi.preserved.contains(register) {
                    // No compiler counts on an unknown callee to keep it, so this path is one that never runs.
                    let is_own = matches!(instruction.flow, Flow::Call(target) if self.program.is_text(target));
                    match (abi.clobbered.contains(register), is_own) {
                        (true, false) => continue 'paths,
                        (true, true) => {}
                        (false, _) => return None,
                    }
                }
                if instruction.writes.contains(register) {
                    found.push(Point { block, index });
                    continue 'paths;
                }
            }
            let entrances = self.graph[block].entrances;
            if entrances.contains(Entrances::CALL) {
                return None;
            }
            let mut visit = |block: BlockId, skips_last: bool| {
                if seen.insert((block, skips_last)) {
                    pending
                        .push(Point { block, index: self.graph.instructions(block).len() - usize::from(skips_last) });
                }
            };
            for edge in self.graph.edges_to(block).iter().map(|&edge| self.graph[edge]) {
                visit(edge.from, edge.kind == EdgeKind::Next && self.graph.last(edge.from).slot == Slot::IfTaken);
            }
            if entrances.contains(Entrances::LABEL) && !std::mem::replace(&mut has_dispatched, true) {
                self.dispatchers.iter().for_each(|&block| visit(block, false));
            }
        }
        Some(found).filter(|found| !found.is_empty())
    }

    /// What the instruction at `point` puts in `register`.
    fn assigned(&self, register: Reg, point: Point) -> Option<Expression> {
        self.program.effects(self.instruction(point)).into_iter().rev().find_map(|effect| match effect {
            Effect::Assign(written, value) if written == register => Some(value),
            _ => None,
        })
    }

    /// The one instruction that gives `register` its value at `point`, and that value.
    pub(crate) fn definition(&self, register: Reg, point: Point) -> Option<(Point, Expression)> {
        match self.definitions(register, point)?[..] {
            [only] => Some((only, self.assigned(register, only)?)),
            _ => None,
        }
    }

    /// The value of `register` at `point`, if it is always the same. Addresses are link-time addresses.
    pub(crate) fn constant(&self, register: Reg, point: Point) -> Option<i64> {
        self.constant_within(register, point, MAX_DEPTH)
    }

    fn constant_within(&self, register: Reg, point: Point, depth: u32) -> Option<i64> {
        let (definitions, depth) = (self.definitions(register, point)?, depth.checked_sub(1)?);
        let mut values = definitions.iter().map(|&at| self.evaluate_within(self.assigned(register, at)?, at, depth));
        let first = values.next()??;
        values.all(|value| value == Some(first)).then_some(first)
    }

    /// The value of `expression` at `point`, if it is always the same.
    pub(crate) fn evaluate(&self, expression: Expression, point: Point) -> Option<i64> {
        self.evaluate_within(expression, point, MAX_DEPTH)
    }

    fn evaluate_within(&self, expression: Expression, point: Point, depth: u32) -> Option<i64> {
        let value = |register: Option<Reg>| register.map_or(Some(0), |r| self.constant_within(r, point, depth));
        let sum = |sum: Sum| {
            let base = value(sum.base)?;
            Some(base.wrapping_add(value(sum.index)?.wrapping_mul(sum.scale.into())).wrapping_add(sum.offset))
        };
        let image = &self.program.image;
        match expression {
            Expression::Sum(terms) => sum(terms),
            Expression::Extend { source, size, signed } => Some(extend(value(Some(source))? as u64, size, signed)),
            Expression::And(source, mask) => Some(value(Some(source))? & mask as i64),
            Expression::Or(source, bits) => Some(value(Some(source))? | bits as i64),
            Expression::Xor(source, bits) => Some(value(Some(source))? ^ bits as i64),
            Expression::Difference(a, b) => Some(value(Some(a))?.wrapping_sub(value(Some(b))?)),
            Expression::Load { at, size, .. } if size == image.word && at.index.is_none() => {
                let slot = Some(Addr(sum(at)? as u64)).filter(|&slot| image.is_constant(slot))?;
                image.pointer_at(slot).map(|address| address.0 as i64)
            }
            Expression::Load { .. } => None,
        }
    }

    /// How large `register` can be at `point`, from a check on the only way there or from its width.
    pub(crate) fn bound(&self, register: Reg, point: Point) -> Bound {
        let mut subject = Expression::Sum(Sum::offset(register, 0));
        let (mut point, mut fallback) = (point, Bound::Unknown);
        // The relation that the last branch on the way established, and then the value and limit that it was about.
        let mut tested: Option<(Reg, Relation)> = None;
        let mut checked: Option<(Expression, u64)> = None;
        for _ in 0..BOUND_DISTANCE {
            for (index, instruction) in self.graph.instructions(point.block)[..point.index].iter().enumerate().rev() {
                let here = Point { index, ..point };
                if is_changed_by(subject, instruction) {
                    let value = register_of(subject).and_then(|register| self.assigned(register, here));
                    match value.filter(|_| !instruction.flow.is_call()) {
                        Some(Expression::And(_, mask)) => return Bound::Masked(mask.saturating_add(1)),
                        Some(value) if register_of(value).is_some() || matches!(value, Expression::Load { .. }) => {
                            subject = value;
                        }
                        _ => return fallback,
                    }
                    if let Expression::Extend { size: 1, signed: false, .. }
                    | Expression::Load { size: 1, signed: false, .. } = subject
                    {
                        fallback = Bound::Masked(256);
                    }
                }
                checked.take_if(|(value, _)| is_changed_by(*value, instruction));
                if let Some((flag, relation)) = tested.take_if(|(flag, _)| instruction.writes.contains(*flag)) {
                    checked = self.comparison(instruction, flag, relation).or(checked);
                }
                if let Some((_, limit)) = checked.filter(|&(value, _)| is_same_place(value, subject)) {
                    return Bound::Checked(limit);
                }
            }
            let (&[edge], true) = (self.graph.edges_to(point.block), self.graph[point.block].entrances.is_empty())
            else {
                break;
            };
            let edge = self.graph[edge];
            let last = self.graph.last(edge.from);
            let is_annulled = edge.kind == EdgeKind::Next && last.slot == Slot::IfTaken;
            point =
                Point { block: edge.from, index: self.graph.instructions(edge.from).len() - usize::from(is_annulled) };
            tested = tested.or(self.program.effects(last).into_iter().find_map(|effect| match effect {
                Effect::BranchIf(flag, relation) if edge.kind == EdgeKind::Taken => Some((flag, relation)),
                Effect::BranchIf(flag, relation) => Some((flag, relation.negated())),
                _ => None,
            }));
        }
        fallback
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
