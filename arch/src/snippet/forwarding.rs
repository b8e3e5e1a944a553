//! Reading the program's registers in place, rather than through copies, which leaves more for scratch.

use super::{Base, Invocation, Local, Location, Op, Operand, Snippet};

impl Snippet {
    /// The same, without the copies of registers that keep their value for as long as the copy is used.
    #[must_use]
    pub fn without_copies(mut self) -> Self {
        let (ops, mut originals) = (std::mem::take(&mut self.ops), vec![None; self.lifetimes.len()]);
        for op in &ops {
            if let Op::Sum(copy @ Local::Scratch(number), Operand::Local(Local::Register(register)), zero, 0) = *op
                && zero == Operand::Constant(0)
            {
                let steps = &self.lifetimes[usize::from(number)];
                let spoils = |op: &Op| match *op {
                    Op::Raw { .. } => true,
                    Op::Invoke(call) if call.passes.contains(register) => true,
                    _ => op.writes().is_some_and(|local| local == copy || local == Local::Register(register)),
                };
                // The last step reads before it writes.
                let between = ops[usize::from(steps.start)..usize::from(steps.end) - 1].iter().skip(1);
                let is_set_once = ops.iter().filter(|op| op.writes() == Some(copy)).count() == 1;
                originals[usize::from(number)] = (is_set_once && !between.into_iter().any(spoils)).then_some(register);
            }
        }
        let forward = |local| match local {
            Local::Scratch(number) => originals[usize::from(number)].map_or(local, Local::Register),
            _ => local,
        };
        self.lifetimes.fill(0..0);
        let kept = ops.into_iter().filter(|op| op.writes().is_none_or(|local| forward(local) == local));
        for op in kept {
            self.push(reading(op, &forward));
        }
        self
    }
}

/// `op`, reading other locals.
fn reading(op: Op, local: &impl Fn(Local) -> Local) -> Op {
    let location = |at: Location| Location {
        base: if let Base::Local(pointer) = at.base { Base::Local(local(pointer)) } else { at.base },
        index: at.index.map(|(index, shift)| (local(index), shift)),
        ..at
    };
    let operand = |operand| match operand {
        Operand::Local(old) => Operand::Local(local(old)),
        Operand::Word(at) => Operand::Word(location(at)),
        Operand::Narrow(at, size, extension) => Operand::Narrow(location(at), size, extension),
        _ => operand,
    };
    match op {
        Op::Sum(to, a, b, constant) => Op::Sum(to, operand(a), operand(b), constant),
        Op::Compute(to, operation, a, b) => Op::Compute(to, operation, operand(a), operand(b)),
        Op::Store(at, value) => Op::Store(location(at), operand(value)),
        Op::StoreNarrow(at, value, size) => Op::StoreNarrow(location(at), operand(value), size),
        Op::FetchAdd(to, at, amount) => Op::FetchAdd(to, location(at), operand(amount)),
        Op::ReplaceNarrow(at, old, new, place) => Op::ReplaceNarrow(location(at), local(old), operand(new), place),
        Op::Count(at) => Op::Count(location(at)),
        Op::CountAgain(at, place) => Op::CountAgain(location(at), place),
        Op::BranchIf(a, relation, b, place) => Op::BranchIf(operand(a), relation, operand(b), place),
        Op::Call(service, arguments, result) => Op::Call(service, arguments.map(operand), result),
        Op::Helper(helper, arguments, result) => Op::Helper(helper, arguments.map(operand), result),
        Op::Invoke(call) => Op::Invoke(Invocation { arguments: call.arguments.map(|it| it.map(local)), ..call }),
        Op::Jump(_) | Op::Bind(_) | Op::Escape(_) | Op::Raw { .. } | Op::Cold(_) => op,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Reg;

    #[test]
    fn a_copy_stays_only_if_its_register_changes_meanwhile() {
        let [first, second] = [1, 2].map(|number| Local::Register(Reg(number)));
        let swap = Snippet::build(|s| {
            let copies = [s.scratch(), s.scratch()];
            s.set(copies[0], first);
            s.set(copies[1], second);
            s.set(first, copies[1]);
            s.set(second, copies[0]);
        });
        let expected = Snippet::build(|s| {
            let copies = [s.scratch(), s.scratch()];
            s.set(copies[0], first);
            s.set(first, second);
            s.set(second, copies[0]);
        });
        assert_eq!(swap.without_copies(), expected);
    }
}
