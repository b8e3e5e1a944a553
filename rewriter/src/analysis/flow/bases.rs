//! The addresses that a computed jump counts its target from.
//!
//! Hand-written code enters a ladder of equal steps by arithmetic, and the ladder may be a routine of its own:
//!
//! ```text
//!     lea ladder(%rip), %rax
//!     lea (%rax,%rdi,4), %rax
//!     jmp *%rax
//! ```

use eelrs_arch::graph::BlockId;
use eelrs_arch::{Addr, Effect, Expression, Instruction};

use super::slice::{Point, Slicer};

/// How many instructions before a jump are looked at.
const MAX_STEPS: usize = 32;

/// The constants that go into the target of the jump which ends `block`, together with something that varies.
pub(super) fn of(slicer: &Slicer<'_>, block: BlockId) -> Vec<Addr> {
    let mut bases = Vec::new();
    let mut steps = vec![Point::before_last(slicer.graph, block)];
    let mut next = 0;
    while let Some(&point) = steps.get(next).filter(|_| next < MAX_STEPS) {
        next += 1;
        let instruction = slicer.instruction(point);
        let (mut constants, mut varies) = (Vec::new(), false);
        for register in (instruction.reads - slicer.program.abi().registers.stack_pointer).iter() {
            if let Some(value) = slicer.constant(register, point) {
                constants.push(value);
                continue;
            }
            varies = true;
            for definition in slicer.definitions(register, point).unwrap_or_default() {
                if !steps.contains(&definition) {
                    steps.push(definition);
                }
            }
        }
        if varies {
            let offset = added_number(slicer, instruction);
            if constants.is_empty() {
                bases.push(Addr(offset as u64));
            }
            for constant in constants {
                bases.push(Addr(constant as u64).offset(offset));
            }
        }
    }
    bases
}

/// The number that `instruction` adds to its registers, as `lea ladder(,%rdi,4), %rax` does.
fn added_number(slicer: &Slicer<'_>, instruction: &Instruction) -> i64 {
    for effect in slicer.program.effects(instruction) {
        if let Effect::Assign(_, Expression::Sum(sum)) | Effect::Transfer(Expression::Sum(sum)) = effect {
            return sum.offset;
        }
    }
    0
}
