//! The probe that appends a path to its thread's trace.

use eelrs_arch::snippet::{Arithmetic, Local, Location, Op, Operand};
use eelrs_arch::{Relation, Snippet};
use eelrs_runtime::interface::trace_code::{FIRST_NUMBERED, FIRST_VACANT, PART, PARTS};
use eelrs_runtime::interface::{AreaWord, Service};

use crate::probes::state::State;

const WORD: u8 = 4;

/// What stands for the paths of one end in a trace.
pub(super) enum Code {
    /// Each has a code of its own, from this one on.
    OfFirstPath(u32),
    /// They are too many for that, so their number comes with this index of their end.
    OfEnd(u32),
}

/// Appends the path whose number is `number + addend`.
pub(super) fn append(s: &mut Snippet, state: &State, code: Code, number: Operand, addend: i64) {
    let sum = |s: &mut Snippet, base: u32| match number {
        Operand::Constant(number) => Operand::Constant(number + addend + i64::from(base)),
        _ => {
            let sum = s.scratch();
            s.add(sum, number, addend.wrapping_add(base.into()));
            sum.into()
        }
    };
    let (code, number) = match code {
        Code::OfFirstPath(first) => (sum(s, first), None),
        Code::OfEnd(end) => (i64::from(FIRST_NUMBERED + end).into(), Some(sum(s, 0))),
    };
    let ask = |s: &mut Snippet| s.call(Service::Trace as u8, code, number.unwrap_or(0.into()), None);
    if !state.is_per_thread() || !state.adds_to_memory {
        return ask(s);
    }
    let parts = if number.is_some() { PARTS as i64 } else { 0 };
    let (position, base, is_full) = (s.scratch(), s.scratch(), s.place());
    let (words, limit) = (state.config.trace_words, state.area_word(AreaWord::TraceLimit));
    s.push(Op::FetchAdd(position, state.area_word(AreaWord::TracePosition), (parts + 1).into()));
    if parts > 0 {
        s.add(position, position, parts);
    }
    s.branch_if(position, Relation::AtLeast, limit, is_full);
    s.set(base, state.area_word(AreaWord::TraceBase));
    let replace_vacant = |s: &mut Snippet, position: Local, word: Operand| {
        let vacant = s.scratch();
        s.compute(vacant, position, Arithmetic::ShiftRight, i64::from(words.ilog2()));
        s.compute(vacant, vacant, Arithmetic::And, i64::from(!PART));
        s.compute(vacant, vacant, Arithmetic::Or, i64::from(FIRST_VACANT));
        s.compute(position, position, Arithmetic::And, i64::from(words - 1));
        s.push(Op::ReplaceNarrow(Location::at(base, 0).element(position, WORD), vacant, word, is_full));
    };
    for (part, number) in (0..parts).zip(number.into_iter().cycle()) {
        let (earlier, word) = (s.scratch(), s.scratch());
        s.add(earlier, position, part - parts);
        s.compute(word, number, Arithmetic::ShiftRight, 31 * part);
        s.compute(word, word, Arithmetic::Or, i64::from(PART as i32));
        replace_vacant(s, earlier, word.into());
    }
    replace_vacant(s, position, code);
    s.seldom(is_full, ask);
}
