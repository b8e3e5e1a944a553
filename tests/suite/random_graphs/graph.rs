//! Random programs, as control-flow graphs that know no instruction set.
//!
//! A routine keeps values in its registers from its entry to its exit, where all of them go into the result, so a
//! probe that clobbers one changes the output. Branches test the flags of whichever operation came last, maybe blocks
//! ago. Each entry and each loop header burns fuel, and a routine that finds none left returns.
//!
//! Numbers that name a block, routine, register or slot are taken modulo how many there are, so that any value
//! shrinks to another valid one.

use proptest::collection::vec;
use proptest::prelude::*;

#[derive(Clone, Debug)]
pub struct Graphs {
    pub position_independent: bool,
    pub routines: Vec<Routine>,
}

#[derive(Clone, Debug)]
pub struct Routine {
    /// The driver calls it through a pointer. The first routine always is.
    pub exported: bool,
    /// How many registers hold values, if the target has as many.
    pub registers: usize,
    /// The last one falls through to a return.
    pub blocks: Vec<Block>,
}

#[derive(Clone, Debug)]
pub struct Block {
    pub steps: Vec<Step>,
    pub exit: Exit,
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// Advances the pseudo-random state in register 0, and sets the flags.
    Shuffle,
    /// Reads the carry, and sets the flags.
    AddWithCarry {
        to: usize,
        from: usize,
    },
    /// Leaves the flags alone.
    Add {
        to: usize,
        from: usize,
    },
    /// Exchanges a register with a slot of the red zone, in a routine that makes no calls.
    Exchange {
        register: usize,
        slot: usize,
    },
    Call {
        routine: usize,
        through_pointer: bool,
    },
}

#[derive(Clone, Debug)]
pub enum Exit {
    FallThrough,
    Jump(usize),
    Branch {
        condition: usize,
        to: usize,
    },
    /// A jump table, with the next block as its default.
    Switch(Vec<usize>),
    Return,
    TailCall(usize),
}

impl Routine {
    pub fn makes_calls(&self) -> bool {
        let calls = |block: &Block| block.steps.iter().any(|step| matches!(step, Step::Call { .. }));
        self.blocks.iter().any(|block| calls(block) || matches!(block.exit, Exit::TailCall(_)))
    }

    pub fn has_switch(&self) -> bool {
        self.blocks.iter().any(|block| matches!(block.exit, Exit::Switch(_)))
    }

    /// Every cycle has such a block: one that a later block, or it itself, jumps to.
    pub fn is_loop_header(&self, block: usize) -> bool {
        self.blocks[block..].iter().any(|source| self.jumps_to(&source.exit, block))
    }

    pub fn is_case(&self, block: usize) -> bool {
        self.blocks.iter().any(|source| matches!(source.exit, Exit::Switch(_)) && self.jumps_to(&source.exit, block))
    }

    fn jumps_to(&self, exit: &Exit, block: usize) -> bool {
        match exit {
            Exit::Jump(to) | Exit::Branch { to, .. } => to % self.blocks.len() == block,
            Exit::Switch(cases) => cases.iter().any(|to| to % self.blocks.len() == block),
            Exit::FallThrough | Exit::Return | Exit::TailCall(_) => false,
        }
    }
}

pub fn graphs() -> impl Strategy<Value = Graphs> {
    let routines = vec(prop_oneof![2 => routine(true), 1 => routine(false)], 1..8);
    (any::<bool>(), routines).prop_map(|(position_independent, routines)| Graphs { position_independent, routines })
}

fn routine(calls: bool) -> impl Strategy<Value = Routine> {
    let block = (vec(step(calls), 0..4), exit(calls)).prop_map(|(steps, exit)| Block { steps, exit });
    let registers = prop_oneof![1..8usize, Just(usize::MAX)];
    (any::<bool>(), registers, vec(block, 1..14)).prop_map(|(exported, registers, blocks)| Routine {
        exported,
        registers,
        blocks,
    })
}

fn step(calls: bool) -> impl Strategy<Value = Step> {
    let call_or_exchange = (number(), number()).prop_map(move |(first, second)| match calls {
        true => Step::Call { routine: first, through_pointer: second % 4 == 3 },
        false => Step::Exchange { register: first, slot: second },
    });
    prop_oneof![
        3 => Just(Step::Shuffle),
        2 => (number(), number()).prop_map(|(to, from)| Step::AddWithCarry { to, from }),
        2 => (number(), number()).prop_map(|(to, from)| Step::Add { to, from }),
        2 => call_or_exchange,
    ]
}

fn exit(calls: bool) -> impl Strategy<Value = Exit> {
    prop_oneof![
        2 => Just(Exit::FallThrough),
        12 => (number(), number()).prop_map(|(condition, to)| Exit::Branch { condition, to }),
        2 => number().prop_map(Exit::Jump),
        1 => vec(number(), 2..7).prop_map(Exit::Switch),
        1 => Just(Exit::Return),
        1 => number().prop_map(move |routine| if calls { Exit::TailCall(routine) } else { Exit::Return }),
    ]
}

fn number() -> impl Strategy<Value = usize> {
    0..240usize
}
