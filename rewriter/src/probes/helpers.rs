//! The probes that a file has once, for places that seldom run to call. That is slower, but takes a third of the code.

use eelrs_arch::Snippet;
use eelrs_arch::snippet::{self, Local, Op, Operand};
use serde::{Deserialize, Serialize};

/// Each says what its arguments are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Helper {
    Attach,
    /// Puts back the cell that is in the caller's slot.
    Leave,
    /// What a note adds for its target, and the offset of the site in a node of this many bits.
    Note(u8),
    /// A path's number and the call's tag, whose low bits are the offset of the site. Without a number, only the latter.
    BeforeCall {
        has_number: bool,
        node_bits: u8,
        keeps_context: bool,
    },
    /// The tag, if there is a number. The result is that, or else out of range.
    AfterCall {
        has_number: bool,
        reloads_context: bool,
    },
    /// A path's number, and the array in packed form.
    CountInArray,
    /// A path's number, and the `b` of its record.
    CountInRecord,
}

impl Helper {
    /// How many arguments it takes, and how many registers with those.
    fn needs(self) -> [u8; 2] {
        match self {
            Self::Attach => [0, 0],
            Self::Leave | Self::AfterCall { has_number: false, .. } => [0, 3],
            Self::BeforeCall { has_number: false, .. } | Self::AfterCall { reloads_context: false, .. } => [1, 3],
            Self::AfterCall { .. } => [1, 4],
            Self::BeforeCall { .. } | Self::CountInArray | Self::CountInRecord => [2, 3],
            Self::Note(_) => [2, 4],
        }
    }

    pub(crate) fn call(self, s: &mut Snippet, arguments: [Operand; 2], result: Option<Local>) {
        s.push(Op::Helper(self.described(0), arguments, result));
    }

    /// The same with `number + addend` first.
    pub(crate) fn call_with_sum(self, s: &mut Snippet, (number, addend): (Local, i64), second: i64) {
        if let Ok(addend) = i32::try_from(addend) {
            return s.push(Op::Helper(self.described(addend), [number.into(), second.into()], None));
        }
        let sum = s.scratch();
        s.add(sum, number, addend);
        self.call(s, [sum.into(), second.into()], None);
    }

    fn described(self, addend: i32) -> snippet::Helper {
        let (mut name, [arguments, registers]) = ([0; 4], self.needs());
        postcard::to_slice(&self, &mut name).expect("no helper has more than three fields");
        snippet::Helper { name, arguments, registers, addend }
    }

    pub(crate) fn named(name: [u8; 4]) -> Self {
        postcard::from_bytes(&name).expect("the name is a helper's")
    }
}
