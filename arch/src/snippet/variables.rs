//! What a snippet does with variables, kept up to date as its steps are added.

use smallvec::SmallVec;

use super::{Local, Op, Place};

/// Each field is a mask with a bit for each variable.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct VariableUses {
    read: u8,
    written: u8,
    /// Read while they may still have their old value.
    needed: u8,
    /// Set on every way to the end of the steps so far.
    replaced: u8,
    /// The same for the usual way, while steps are added that seldom run.
    replaced_before_cold: u8,
    /// For each place, those that may still have their old value at some branch to it.
    intact_at: SmallVec<[u8; 16]>,
}

impl VariableUses {
    #[inline]
    pub fn read(&mut self, number: u8) {
        self.read |= 1 << number;
        self.needed |= 1 << number & !self.replaced;
    }

    /// Follows `op`, whose reads have been noted.
    #[inline]
    pub fn pass(&mut self, op: &Op) {
        match *op {
            Op::BranchIf(.., place) | Op::CountAgain(_, place) | Op::ReplaceNarrow(.., place) => {
                *self.intact_at(place) |= !self.replaced
            }
            Op::Jump(place) => {
                *self.intact_at(place) |= !self.replaced;
                self.replaced = u8::MAX;
            }
            Op::Bind(place) => self.replaced &= !*self.intact_at(place),
            Op::Cold(true) => self.replaced_before_cold = std::mem::replace(&mut self.replaced, u8::MAX),
            Op::Cold(false) => self.replaced = self.replaced_before_cold,
            _ => {
                if let Some(Local::Variable(number)) = op.writes() {
                    self.written |= 1 << number;
                    self.replaced |= 1 << number;
                }
            }
        }
    }

    fn intact_at(&mut self, Place(place): Place) -> &mut u8 {
        while self.intact_at.len() <= place.into() {
            self.intact_at.push(0);
        }
        &mut self.intact_at[usize::from(place)]
    }

    /// One more than the highest number of a variable that is mentioned.
    pub fn count(&self) -> u8 {
        (u8::BITS - (self.read | self.written).leading_zeros()) as u8
    }

    pub fn is_written(&self, number: u8) -> bool {
        self.written >> number & 1 != 0
    }

    pub fn is_mentioned(&self, number: u8) -> bool {
        (self.read | self.written) >> number & 1 != 0
    }

    pub fn is_needed(&self, number: u8, needed_after: bool) -> bool {
        let survivors = if needed_after { !(self.replaced & self.written) } else { 0 };
        (self.needed | survivors) >> number & 1 != 0
    }
}
