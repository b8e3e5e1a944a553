//! Code on its way out: bytes, with holes for whatever depends on where it ends up.

use serde::{Deserialize, Serialize};

use crate::{Addr, NewAddr};

/// A place in the new code of one routine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Label(pub u32);

/// Something whose address is known only after layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Target {
    /// New code of the same routine.
    Label(Label),
    /// Bytes of the original.
    Original(Addr),
    /// The new code for this entry of a routine, or the original if that was left alone.
    Entry(Addr),
    /// The same, past the code for [unprepared](crate::graph::Entrance::Unprepared) calls.
    Prepared(Addr),
    /// An offset into the state area, which starts on a page boundary.
    State(u32),
    /// A service of the runtime, by number.
    Runtime(u8),
    /// A table of the same routine, by index.
    Table(u32),
    /// Read-only memory, aligned to and padded to 16 bytes, that holds this number.
    Constant(i64),
    /// An offset into the code and constants that a tool has added. They start with the back end's call shim.
    Added(u32),
    /// An offset into the writable data of that code.
    AddedData(u32),
    /// A piece of code that belongs to no routine, by index.
    Stub(u32),
    /// The new code for this entry of a routine, even if a stub takes its calls.
    Body(Addr),
    /// Code that many snippets call.
    Helper(Variant),
}

/// A [helper](crate::snippet::Helper) as one kind of place needs it. The linker makes each that is called, once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Variant {
    /// Which helper it is.
    pub name: [u8; 4],
    /// The first sixteen registers, as a mask of those that it may overwrite. Its arguments are in the last of them.
    pub registers: u16,
    /// How far the stack pointer is below the original's at its entry, and how far the caller's frame has grown.
    pub lowered: u16,
    /// See [`Self::lowered`].
    pub grown: u8,
}

/// A hole in the code: a field or a whole branch. Only the back end that made it knows what goes there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reference {
    /// What it refers to.
    pub target: Target,
    /// The back end's name for the present form of the hole.
    pub form: u8,
    /// Bytes in the present form.
    pub size: u8,
    /// Whatever else the back end needs: a condition, an addend, the words of a branch and its slot.
    pub data: [u32; 2],
}

impl Reference {
    /// The most bytes that a reference can take.
    pub const MAX_SIZE: usize = 64;
}

/// Where a [`Reference`] and its target ended up.
#[derive(Clone, Copy, Debug)]
pub struct Placement {
    /// The first byte of the hole.
    pub at: NewAddr,
    /// The target.
    pub target: NewAddr,
}

/// How to unwind from a piece of new code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FrameNote {
    /// The splicer's number for the state of the original's frame.
    pub state: u32,
    /// How far a snippet has lowered the stack pointer.
    pub lowered: u32,
    /// How many bytes have been put between the return address and the original's frame.
    pub grown: u8,
    /// The DWARF number of the register that stands in for the link register while a snippet uses that.
    pub link_keeper: Option<u8>,
    /// Where a snippet has saved the link register, from the original's stack pointer.
    pub link_slot: Option<i16>,
}

/// What in the original a piece of new code stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// It has the same bytes as the instructions from this address on.
    Same(Addr),
    /// It does the work of the instruction at this address.
    Rewritten(Addr),
    /// It was added, and runs beside the instruction at this address.
    Added(Addr),
}

impl Origin {
    /// Its address.
    pub fn address(self) -> Addr {
        let (Self::Same(address) | Self::Rewritten(address) | Self::Added(address)) = self;
        address
    }
}

/// Something that stands between two bytes of a [`Stream`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    /// The label is here.
    Bind(Label),
    /// A hole.
    Reference(Reference),
    /// Instructions that do nothing, up to a multiple of this many bytes.
    Align(u8),
    /// The code from here on has this frame.
    Frame(FrameNote),
    /// The code from here on stands for this.
    Origin(Origin),
}

/// A run of code.
#[derive(Clone, Debug, Default)]
pub struct Stream {
    /// The bytes that are settled.
    pub bytes: Vec<u8>,
    /// The marks in order, each with the number of settled bytes before it.
    pub marks: Vec<(u32, Mark)>,
    frame: Option<FrameNote>,
}

/// Collects the new code of one routine. Code that seldom runs is held back, to be placed after the rest.
#[derive(Debug, Default)]
pub struct Assembler {
    hot: Stream,
    cold: Stream,
    in_cold: bool,
    labels: u32,
    frame: FrameNote,
    origin: Option<Origin>,
    stack_home: Option<i32>,
}

/// A state of an [`Assembler`] to go back to.
#[derive(Clone, Copy, Debug)]
pub struct Checkpoint {
    streams: [(usize, usize, Option<FrameNote>); 2],
    in_cold: bool,
    frame: FrameNote,
}

impl Assembler {
    /// For a routine whose [stack home](crate::StackHome) has this offset, if it has one.
    pub fn with_stack_home(stack_home: Option<i32>) -> Self {
        Self { stack_home, ..Self::default() }
    }

    /// Makes room for the copy of a routine of this many instructions.
    pub fn reserve(&mut self, instructions: usize) {
        self.hot.bytes.reserve(32 * instructions);
        self.hot.marks.reserve(4 * instructions);
        self.cold.bytes.reserve(4 * instructions);
        self.cold.marks.reserve(2 * instructions);
    }

    /// The offset of the stack home from the present stack pointer.
    pub fn stack_home(&self) -> Option<i32> {
        self.stack_home.map(|offset| offset + self.lowered() as i32)
    }

    /// A label that is not yet bound.
    pub fn label(&mut self) -> Label {
        self.labels += 1;
        Label(self.labels - 1)
    }

    /// Puts `label` here.
    #[inline]
    pub fn bind(&mut self, label: Label) {
        self.mark(Mark::Bind(label));
    }

    /// A new label, put here.
    pub(crate) fn here(&mut self) -> Label {
        let label = self.label();
        self.bind(label);
        label
    }

    /// Aligns what follows.
    pub fn align(&mut self, alignment: u8) {
        self.mark(Mark::Align(alignment));
    }

    /// Adds settled bytes.
    #[inline]
    pub fn bytes(&mut self, bytes: &[u8]) {
        self.settled().extend_from_slice(bytes);
    }

    /// The settled bytes so far, in order to add to them.
    #[inline]
    pub(crate) fn settled(&mut self) -> &mut Vec<u8> {
        self.note_frame();
        &mut self.stream().bytes
    }

    /// Adds a hole.
    #[inline]
    pub fn reference(&mut self, reference: Reference) {
        self.note_frame();
        self.mark(Mark::Reference(reference));
    }

    /// Says which state of the original's frame the following code runs in.
    pub fn set_frame_state(&mut self, state: u32) {
        self.frame.state = state;
    }

    /// Says what the following code stands for.
    pub fn set_origin(&mut self, origin: Origin) {
        if self.origin.replace(origin) == Some(origin) {
            return;
        }
        let stream = self.stream();
        if matches!(stream.marks.last(), Some(&(offset, Mark::Origin(_))) if offset as usize == stream.bytes.len()) {
            stream.marks.pop();
        }
        self.mark(Mark::Origin(origin));
    }

    /// How far the stack pointer is below the original's.
    pub fn lowered(&self) -> u32 {
        self.frame.lowered
    }

    /// Says that the last instruction lowered the stack pointer, or raised it if `bytes` is negative.
    pub fn lower_stack(&mut self, bytes: i32) {
        self.frame.lowered = self.frame.lowered.wrapping_add_signed(bytes);
    }

    /// By how many bytes the frame has grown.
    pub fn grown(&self) -> u8 {
        self.frame.grown
    }

    /// Says that for the following code.
    pub fn set_grown(&mut self, bytes: u8) {
        self.frame.grown = bytes;
    }

    /// Says that the last instruction moved the link register's value to the register with this DWARF number, or back.
    pub fn set_link_keeper(&mut self, keeper: Option<u8>) {
        self.frame.link_keeper = keeper;
    }

    /// Says that the link register has been saved this far above the present stack pointer, or that it is back.
    pub fn set_link_slot(&mut self, offset: Option<i32>) {
        self.frame.link_slot = offset.map(|offset| (offset - self.lowered() as i32) as i16);
    }

    /// Whether code goes to the part that seldom runs.
    pub fn is_cold(&self) -> bool {
        self.in_cold
    }

    /// Sends the following code to the part that seldom runs, or back to the main part.
    pub fn set_cold(&mut self, cold: bool) {
        self.in_cold = cold;
        if let Some(origin) = self.origin.filter(|_| cold) {
            self.mark(Mark::Origin(origin));
        }
    }

    /// Appends the code that was held back.
    pub fn flush_cold(&mut self) {
        let base = self.hot.bytes.len() as u32;
        self.hot.bytes.append(&mut self.cold.bytes);
        self.hot.marks.extend(self.cold.marks.drain(..).map(|(offset, mark)| (base + offset, mark)));
        self.cold.frame = None;
        self.hot.frame = None;
        self.origin = None;
    }

    /// The present state.
    pub fn checkpoint(&self) -> Checkpoint {
        let streams = [&self.hot, &self.cold].map(|stream| (stream.bytes.len(), stream.marks.len(), stream.frame));
        Checkpoint { streams, in_cold: self.in_cold, frame: self.frame }
    }

    /// Forgets the code that was added since `checkpoint`.
    pub fn rewind(&mut self, checkpoint: Checkpoint) {
        for (stream, (bytes, marks, frame)) in [&mut self.hot, &mut self.cold].into_iter().zip(checkpoint.streams) {
            stream.bytes.truncate(bytes);
            stream.marks.truncate(marks);
            stream.frame = frame;
        }
        (self.in_cold, self.frame) = (checkpoint.in_cold, checkpoint.frame);
    }

    /// All the code, and the number of labels.
    pub fn finish(mut self) -> (Stream, u32) {
        self.flush_cold();
        (self.hot, self.labels)
    }

    fn stream(&mut self) -> &mut Stream {
        if self.in_cold { &mut self.cold } else { &mut self.hot }
    }

    #[inline]
    fn mark(&mut self, mark: Mark) {
        let stream = self.stream();
        stream.marks.push((stream.bytes.len() as u32, mark));
    }

    #[inline]
    fn note_frame(&mut self) {
        let frame = self.frame;
        if self.stream().frame != Some(frame) {
            self.stream().frame = Some(frame);
            self.mark(Mark::Frame(frame));
        }
    }
}
