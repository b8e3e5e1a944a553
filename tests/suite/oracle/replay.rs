//! Follows a trace through calls and returns, to find each activation's own instructions and the calling contexts.
//!
//! The trace has no stack pointer, so where execution resumes tells which frame it resumes: after `longjmp` or an
//! exception the innermost activation of that routine, and after `swapcontext` the stack that has waited there longest.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use super::listing::{Instruction, Listing};
use super::syntax::Flow;
use crate::support::report::{PathEnd, PathStart};

const RETURNS_TWICE: [&str; 4] = ["setjmp", "sigsetjmp", "vfork", "getcontext"];
/// A landing pad often directly follows a call of these, where it would pass for the call's return.
const THROWS: [&str; 4] = ["__cxa_throw", "__cxa_rethrow", "_Unwind_Resume", "__throw_"];
const SWITCHES_STACKS: &str = "swapcontext";

/// What the rewriter made of the listing's routines, by entry.
#[derive(Default)]
pub struct Coverage {
    pub instrumented: BTreeSet<u64>,
    /// Not known as routines: without symbols, code that is only jumped to passes for a part of the jumper.
    pub absorbed: BTreeSet<u64>,
}

/// Instructions of one activation that ran in a row, its callees aside.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Run {
    pub routine: u64,
    pub start: PathStart,
    pub instructions: Vec<u64>,
    pub end: PathEnd,
}

/// A call: its site, if an instrumented routine made it, and the callee's entry.
pub type Call = (Option<u64>, u64);

/// The calls that lead to a node of the context tree, from the root down.
pub type Context = Vec<Call>;

/// What a right profile says. Only instrumented routines appear.
#[derive(Default)]
pub struct Truth {
    pub runs: BTreeMap<Run, u64>,
    /// How often each call was made in each context. A recursive call is the last of its chain and nobody's parent.
    pub calls: BTreeMap<Context, u64>,
    pub switches_stacks: bool,
    /// The most tail calls that followed one call.
    pub longest_chain: usize,
}

/// Where a routine that is entered now hangs in the context tree.
#[derive(Clone, Default)]
struct Position {
    context: Context,
    site: Option<u64>,
}

struct Frame {
    routine: u64,
    /// The activation's node, if it is instrumented.
    context: Option<Context>,
    entered_from: Position,
    /// The tail calls that led to it.
    jumps: usize,
    start: PathStart,
    run: Vec<u64>,
    /// Where the call that it waits for would return to.
    returns_to: Option<u64>,
}

struct Replay<'a> {
    listing: &'a Listing,
    coverage: &'a Coverage,
    stack: Vec<Frame>,
    /// Oldest first.
    suspended: Vec<Vec<Frame>>,
    position: Position,
    /// The jump that has just been made to another routine, and the tail calls in a row with it.
    jump: Option<(Position, usize)>,
    truth: Truth,
}

pub fn returns_twice(call: &Instruction) -> bool {
    call.symbol.as_ref().is_some_and(|callee| RETURNS_TWICE.contains(&callee.trim_start_matches('_')))
}

pub fn replay(trace: &[u64], listing: &Listing, coverage: &Coverage) -> Truth {
    let (stack, suspended, position, truth) = Default::default();
    let mut replay = Replay { listing, coverage, stack, suspended, position, jump: None, truth };
    let mut same_activation = false;
    for (index, &address) in trace.iter().enumerate() {
        if !same_activation {
            replay.arrive(address);
            replay.jump = None;
        }
        same_activation = replay.execute(address, trace.get(index + 1).copied());
    }
    for frame in mem::take(&mut replay.suspended).into_iter().flatten().chain(mem::take(&mut replay.stack)) {
        replay.finish(frame, PathEnd::InCall);
    }
    replay.truth
}

impl Replay<'_> {
    /// Returns whether `next` directly follows in the same activation.
    fn execute(&mut self, address: u64, next: Option<u64>) -> bool {
        self.top().run.push(address);
        match self.listing.at(address).flow {
            Flow::Call => self.call(address),
            Flow::Return => self.leave(PathEnd::Return),
            Flow::SystemCall => return true,
            _ if next.is_some_and(|next| self.stays_inside(address, next)) => return true,
            _ => self.jump(address, next),
        }
        false
    }

    fn jump(&mut self, site: u64, next: Option<u64>) {
        let instruction = self.listing.at(site);
        // Otherwise it went to an import, which has returned or called back.
        let leads_to = |next: u64| match instruction.flow {
            Flow::IndirectJump => instruction.symbol.as_ref().is_none_or(|symbol| {
                let callee = &self.listing.routines[&self.listing.at(next).routine];
                *symbol == callee.name || self.listing.own_symbols.contains(symbol)
            }),
            Flow::Jump => instruction.target == Some(next),
            _ => instruction.target == Some(next) || self.listing.after(site) == next,
        };
        if next.is_some_and(leads_to) {
            let jumps = self.top().jumps + 1;
            self.jump = self.top().context.clone().map(|context| (Position { context, site: Some(site) }, jumps));
        }
        self.leave(PathEnd::Jump);
    }

    fn stays_inside(&self, address: u64, next: u64) -> bool {
        let instruction = self.listing.at(address);
        // Otherwise it went to an import, which has returned or called back.
        let goes_to_next = match instruction.flow {
            Flow::IndirectJump => instruction.symbol.is_none() && !self.listing.routines.contains_key(&next),
            Flow::Jump => instruction.target == Some(next),
            _ => instruction.target == Some(next) || self.listing.after(address) == next,
        };
        let routine = self.listing.at(next).routine;
        goes_to_next && (routine == instruction.routine || self.coverage.absorbed.contains(&routine))
    }

    fn call(&mut self, site: u64) {
        let instruction = self.listing.at(site);
        let callee = instruction.symbol.as_deref().unwrap_or_default();
        let after = self.listing.after(site);
        let last_of_routine =
            self.listing.instructions.get(&after).is_none_or(|next| next.routine != instruction.routine);
        let throws = THROWS.iter().any(|name| callee.contains(name));
        self.top().returns_to = (!last_of_routine && !throws).then_some(after);
        if let Some(context) = self.top().context.clone() {
            self.position = Position { context, site: Some(site) };
        }
        if returns_twice(instruction) {
            self.end_run_in_call();
            self.top().start = PathStart::Returned;
        } else if callee.trim_start_matches('_') == SWITCHES_STACKS {
            self.truth.switches_stacks = true;
            self.suspended.push(mem::take(&mut self.stack));
        }
    }

    fn leave(&mut self, end: PathEnd) {
        let frame = self.stack.pop().unwrap();
        self.position = frame.entered_from.clone();
        self.finish(frame, end);
    }

    /// Finds or makes the frame that executes `address`, after a call, a return or a jump out of a routine.
    fn arrive(&mut self, address: u64) {
        let waits_here = |stack: &Vec<Frame>| stack.last().is_some_and(|frame| frame.returns_to == Some(address));
        let routine = self.listing.at(address).routine;
        if address == routine {
            return self.enter(routine);
        }
        if !waits_here(&self.stack) {
            if let Some(index) = self.suspended.iter().position(waits_here) {
                self.unwind_to(0);
                self.stack = self.suspended.remove(index);
            } else if let Some(index) = self.stack.iter().rposition(|frame| frame.routine == routine) {
                self.unwind_to(index + 1);
                self.end_run_in_call();
                let returned = self.listing.before(address).is_some_and(returns_twice);
                self.top().start = if returned { PathStart::Returned } else { PathStart::LandingPad };
            } else {
                // Routines written in assembly jump into the middle of one another.
                return self.enter(routine);
            }
        }
        self.top().returns_to = None;
    }

    fn enter(&mut self, routine: u64) {
        let (caller, jumps) = self.jump.take().unwrap_or_else(|| (self.position.clone(), 0));
        self.truth.longest_chain = self.truth.longest_chain.max(jumps);
        let context = self.coverage.instrumented.contains(&routine).then(|| {
            let mut context = caller.context;
            context.push((caller.site, routine));
            *self.truth.calls.entry(context.clone()).or_default() += 1;
            context.truncate(context.iter().position(|&(_, callee)| callee == routine).unwrap() + 1);
            context
        });
        let entered_from = self.position.clone();
        self.stack.push(Frame {
            routine,
            context,
            entered_from,
            jumps,
            start: PathStart::Entry,
            run: Vec::new(),
            returns_to: None,
        });
    }

    fn unwind_to(&mut self, depth: usize) {
        for frame in self.stack.split_off(depth) {
            self.finish(frame, PathEnd::InCall);
        }
    }

    /// The innermost activation lives on, and starts afresh when it resumes.
    fn end_run_in_call(&mut self) {
        let frame = self.top();
        let (routine, start, run) = (frame.routine, frame.start, mem::take(&mut frame.run));
        self.record(Run { routine, start, instructions: run, end: PathEnd::InCall });
    }

    fn finish(&mut self, frame: Frame, end: PathEnd) {
        self.record(Run { routine: frame.routine, start: frame.start, instructions: frame.run, end });
    }

    fn record(&mut self, run: Run) {
        if !run.instructions.is_empty() && self.coverage.instrumented.contains(&run.routine) {
            *self.truth.runs.entry(run).or_default() += 1;
        }
    }

    fn top(&mut self) -> &mut Frame {
        self.stack.last_mut().unwrap()
    }
}
