//! What the steps of a snippet read and write.

use super::Snippet;
use crate::Reg;
use crate::assembler::Target;

/// A word that a snippet can set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Local {
    /// Lasts until the end of the snippet.
    Scratch(u8),
    /// Lasts from one snippet of a routine to the next, but across a call only in a register window.
    Variable(u8),
    /// One of the program's own registers.
    Register(Reg),
}

/// Where an address starts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    /// An offset into the running thread's area, which a [`Route`] leads to.
    Area(u32),
    /// The thread pointer.
    Thread,
    /// The start of the spare segment, on machines that have one.
    Segment,
    /// A place in the output.
    Fixed(Target),
    /// A pointer.
    Local(Local),
}

/// A place in memory: `base + (index << shift) + offset`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Location {
    /// Where it starts from.
    pub base: Base,
    /// The index and its shift, which is at most 3.
    pub index: Option<(Local, u8)>,
    /// The constant part.
    pub offset: i32,
}

impl Location {
    /// An offset into the running thread's area.
    pub fn area(offset: u32) -> Self {
        Self { base: Base::Area(offset), index: None, offset: 0 }
    }

    /// `offset` bytes after `base`.
    pub fn from(base: Base, offset: i32) -> Self {
        Self { base, index: None, offset }
    }

    /// A place in the output.
    pub fn fixed(target: Target) -> Self {
        Self { base: Base::Fixed(target), index: None, offset: 0 }
    }

    /// `offset` bytes after where `pointer` points.
    pub fn at(pointer: Local, offset: i32) -> Self {
        Self { base: Base::Local(pointer), index: None, offset }
    }

    /// Element `index` of the array here, whose elements have `size` bytes: 1, 2, 4 or 8.
    #[must_use]
    pub fn element(self, index: Local, size: u8) -> Self {
        Self { index: Some((index, size.ilog2() as u8)), ..self }
    }

    /// `bytes` further on.
    #[must_use]
    pub fn plus(self, bytes: i32) -> Self {
        Self { offset: self.offset + bytes, ..self }
    }

    /// The offset that it starts from, if that is in what anchors point to: the thread's area if it `has_area`, and
    /// otherwise the state.
    pub(crate) fn anchored_offset(&self, has_area: bool) -> Option<u32> {
        match self.base {
            Base::Area(offset) => Some(offset),
            Base::Fixed(Target::State(offset)) if !has_area => Some(offset),
            _ => None,
        }
    }

    fn locals(&self) -> impl Iterator<Item = Local> + use<> {
        let base = if let Base::Local(local) = self.base { Some(local) } else { None };
        base.into_iter().chain(self.index.map(|(index, _)| index))
    }
}

/// The loads that lead to the running thread's area.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    /// Holds the first pointer.
    pub start: Location,
    /// If so, the next is this far behind where that points.
    pub then: Option<i32>,
    /// If so, the last is as far behind that as the word here says.
    pub last: Option<Location>,
    /// No signal handler is expected to count there, so that a count may take several instructions.
    pub is_undisturbed: bool,
}

impl Route {
    /// The pairs of operands whose sums `local` takes in turn.
    pub fn steps(&self, local: Local) -> impl Iterator<Item = [Operand; 2]> + use<> {
        let load = move |offset| [Location::at(local, offset).into(), 0.into()];
        let last = self.last.into_iter().flat_map(move |distance| [[local.into(), distance.into()], load(0)]);
        [[self.start.into(), 0.into()]].into_iter().chain(self.then.map(load)).chain(last)
    }

    /// Points `local` to `offset` in the area.
    pub fn follow(&self, s: &mut Snippet, local: Local, offset: u32) {
        for [a, b] in self.steps(local) {
            s.add(local, a, b);
        }
        if offset != 0 {
            s.add(local, local, i64::from(offset));
        }
    }
}

/// How a narrow number becomes a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extension {
    /// It is unsigned.
    Zero,
    /// It is signed.
    Sign,
}

/// A word that a snippet can read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    /// A scratch register, variable or register.
    Local(Local),
    /// A number, cut to the size of a word.
    Constant(i64),
    /// The word in memory.
    Word(Location),
    /// The number of 1, 2 or 4 bytes in memory.
    Narrow(Location, u8, Extension),
    /// The address at run time.
    AddressOf(Target),
    /// The program's stack pointer.
    StackPointer,
    /// What [`Self::StackPointer`] was at the call of this routine. Known at its entries and on its ways out.
    CallersStackPointer,
    /// Tells the running thread from every other that is alive.
    ThreadPointer,
    /// Where the indirect jump or call after this snippet goes.
    JumpTarget,
}

impl Operand {
    pub(crate) fn locals(&self) -> impl Iterator<Item = Local> + use<> {
        let (local, location) = match self {
            Self::Local(local) => (Some(*local), None),
            Self::Word(at) | Self::Narrow(at, ..) => (None, Some(at.locals())),
            _ => (None, None),
        };
        local.into_iter().chain(location.into_iter().flatten())
    }
}

impl From<Local> for Operand {
    fn from(local: Local) -> Self {
        Self::Local(local)
    }
}

impl From<i64> for Operand {
    fn from(number: i64) -> Self {
        Self::Constant(number)
    }
}

impl From<Location> for Operand {
    fn from(at: Location) -> Self {
        Self::Word(at)
    }
}
