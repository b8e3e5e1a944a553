//! The input as every analysis sees it: its bytes, its unwind tables, and the back end that reads its code.

use std::ops::Range;
use std::sync::Arc;

use eelrs_arch::{Abi, Addr, Effect, Expression, Instruction, Isa, Machine, Mention, Reg, Sum, Traits};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::callee::{Callee, Library};
use super::flow::slice::extend;
use super::tracepoints::Tracepoints;
use crate::elf::{Code, Image, Kind};
use crate::unwind::{FrameTable, Frames};
use crate::{Error, Result};

/// Bytes in a linkage stub, at the least.
const SHORTEST_STUB: usize = 8;

/// A parsed file and the means to decode it.
pub(crate) struct Program<'a> {
    pub(crate) image: Arc<Image<'a>>,
    pub(crate) frames: Frames<'a>,
    pub(crate) isa: Box<dyn Isa>,
    abi: &'static Abi,
    /// The start and the bytes of the largest segment of code, where nearly every read goes.
    text: (Addr, &'a [u8]),
    /// What most linkage stubs lead to, by their address, with the word that each jumps through.
    stubs: FxHashMap<Addr, (Callee, Addr)>,
    tracepoints: Tracepoints,
}

impl<'a> Program<'a> {
    pub(crate) fn new(image: Image<'a>) -> Result<Self> {
        let image = Arc::new(image);
        let machine = Machine {
            number: image.machine,
            flags: image.flags,
            word: image.word,
            big_endian: image.big_endian,
            fixed: image.kind == Kind::Fixed,
            end: image.end().0,
            is_loader: image.is_loader(),
        };
        let mut isa = eelrs_arch::select(machine)
            .map_err(|machine| Error::Unsupported(format!("it is for {machine}, which eelrs does not handle; the manual's page on targets lists those that it does")))?;
        for range in image.code().iter().filter(|code| !code.is_linkage).map(|code| &code.range) {
            let bytes = image.bytes_at(range.start);
            isa.survey(&bytes[..bytes.len().min((range.end - range.start) as usize)], range.start);
        }
        let largest = image.segments().iter().filter(|it| it.executable).max_by_key(|it| it.memory_size);
        let text = largest.map_or((Addr(0), &[][..]), |segment| (segment.address, image.bytes_at(segment.address)));
        let frames = Frames::parse(&image)?;
        let tracepoints = Tracepoints::find(&image, &*isa);
        let mut program = Self { frames, image, abi: isa.abi(), isa, text, tracepoints, stubs: FxHashMap::default() };
        program.stubs = program.read_stubs();
        Ok(program)
    }

    fn read_stubs(&self) -> FxHashMap<Addr, (Callee, Addr)> {
        let linkage = self.image.code().iter().filter(|code| code.is_linkage);
        let starts = linkage.flat_map(|code| (code.range.start.0..code.range.end.0).step_by(SHORTEST_STUB).map(Addr));
        starts.filter_map(|address| Some((address, self.read_stub(address)?))).collect()
    }

    /// What the linkage stub at `address` leads to, and the word that it jumps through.
    pub(crate) fn stub(&self, address: Addr) -> Option<(Callee, Addr)> {
        self.stubs.get(&address).copied().or_else(|| self.read_stub(address))
    }

    fn read_stub(&self, address: Addr) -> Option<(Callee, Addr)> {
        let slot = self.isa.linkage_slot(self.image.bytes_at(address), address)?;
        Some((self.import_at(slot).unwrap_or(Callee::Unknown), slot))
    }

    /// The file's bytes from `address` to the end of its segment.
    #[inline]
    pub(crate) fn bytes_at(&self, address: Addr) -> &'a [u8] {
        match self.text.1.get((address - self.text.0) as usize..) {
            Some(rest) if !rest.is_empty() => rest,
            _ => self.image.bytes_at(address),
        }
    }

    pub(crate) fn abi(&self) -> &Abi {
        self.abi
    }

    /// The stretch of code, linkage stubs included, that holds `address`.
    pub(crate) fn code_around(&self, address: Addr) -> Option<&Code> {
        let code = self.image.code();
        code[..code.partition_point(|code| code.range.start <= address)].last().filter(|code| address < code.range.end)
    }

    /// Whether a routine could be at `address`. Linkage stubs are not routines: loaders know and patch them.
    pub(crate) fn is_text(&self, address: Addr) -> bool {
        address.0 & (u64::from(self.abi.instruction_alignment) - 1) == 0
            && self.code_around(address).is_some_and(|code| !code.is_linkage)
    }

    pub(crate) fn bytes(&self, instruction: &Instruction) -> &'a [u8] {
        self.bytes_at(instruction.address)
    }

    pub(crate) fn decode(&self, address: Addr) -> Option<Instruction> {
        self.decode_noting(address, &mut Vec::new())
    }

    /// Decodes an instruction, and leaves in `mentions` the addresses that it names.
    pub(crate) fn decode_noting(&self, address: Addr, mentions: &mut Vec<Mention>) -> Option<Instruction> {
        mentions.clear();
        self.isa.decode(self.bytes_at(address), address, mentions).map(|it| self.tracepoints.adjusted(it))
    }

    /// Decodes one instruction after the other from `address` on, until `take` has had enough.
    #[inline]
    pub(crate) fn decode_run(&self, address: Addr, mut take: impl FnMut(Instruction) -> bool) {
        self.isa.decode_run(self.bytes_at(address), address, &mut |it, _| take(self.tracepoints.adjusted(it)));
    }

    pub(crate) fn has_tracepoint_in(&self, range: &Range<Addr>) -> bool {
        self.tracepoints.has_any_in(range)
    }

    /// Where the code ends, which linkers call `etext`.
    pub(crate) fn text_end(&self) -> Option<Addr> {
        self.image.code().last().map(|code| code.range.end)
    }

    pub(crate) fn effects(&self, instruction: &Instruction) -> SmallVec<[Effect; 2]> {
        self.isa.effects(instruction, self.bytes(instruction))
    }

    /// The symbols at `address`, the best name first.
    pub(crate) fn names_at(&self, address: Addr) -> impl Iterator<Item = &str> + Clone {
        let symbols = self.image.symbols();
        let from_here = &symbols[symbols.partition_point(|symbol| symbol.address < address)..];
        from_here.iter().take_while(move |symbol| symbol.address == address).map(|symbol| &*symbol.name)
    }

    /// The unwind rules of the code at `address`, if it has sound ones.
    pub(crate) fn frame_table(&self, address: Addr) -> Option<FrameTable<'a>> {
        self.frames.evaluate(self.frames.covering(address)?).ok()
    }

    /// The thunk that `instruction` calls in the original, and that a copy does without.
    pub(crate) fn thunk_of(&self, instruction: &Instruction) -> Option<Addr> {
        let reads_counter = instruction.traits.contains(Traits::READS_COUNTER);
        reads_counter.then(|| self.isa.thunk(instruction, self.bytes(instruction))).flatten()
    }

    /// The value of `expression`, given those of registers. Addresses are link-time addresses.
    pub(crate) fn evaluate(&self, expression: Expression, mut value: impl FnMut(Reg) -> Option<i64>) -> Option<i64> {
        let image = &self.image;
        let mut sum = |sum: Sum| {
            let base = sum.base.map_or(Some(0), &mut value)?;
            let index = sum.index.map_or(Some(0), &mut value)?;
            Some(base.wrapping_add(index.wrapping_mul(sum.scale.into())).wrapping_add(sum.offset))
        };
        match expression {
            Expression::Sum(terms) => sum(terms),
            Expression::Load { at, size, .. } if size == image.word && at.index.is_none() => {
                let is_settled = |&slot: &Addr| image.is_constant(slot) && image.import_at(slot).is_none();
                image.pointer_at(Some(Addr(sum(at)? as u64)).filter(is_settled)?).map(|address| address.0 as i64)
            }
            Expression::Load { .. } => None,
            Expression::Extend { source, size, signed } => Some(extend(value(source)? as u64, size, signed)),
            Expression::Indexed { base, index, size, signed, scale } => {
                Some(value(base)?.wrapping_add(extend(value(index)? as u64, size, signed).wrapping_mul(scale.into())))
            }
            Expression::And(source, mask) => Some(value(source)? & mask as i64),
            Expression::Or(source, bits) => Some(value(source)? | bits as i64),
            Expression::Xor(source, bits) => Some(value(source)? ^ bits as i64),
            Expression::Difference(a, b) => Some(value(a)?.wrapping_sub(value(b)?)),
        }
    }

    /// Whether `expression` is a word of the routine's own frame.
    pub(crate) fn is_reload(&self, expression: Expression) -> bool {
        let frame = (Some(self.abi().registers.stack_pointer), None, self.image.word);
        matches!(expression, Expression::Load { at, size, .. } if (at.base, at.index, size) == frame)
    }

    /// Whether `instruction` puts the preserved `register` in the frame.
    pub(crate) fn saves(&self, instruction: &Instruction, register: Reg) -> bool {
        let frame = Some(self.abi.registers.stack_pointer);
        let is_save = |effect: &Effect| matches!(*effect, Effect::Store(at, it) if it == register && at.base == frame);
        (instruction.reads & self.abi.convention.preserved).contains(register)
            && self.effects(instruction).iter().any(is_save)
    }

    /// Whether `instruction` divides, or uses memory other than the frame and the file's own variables. The parts of
    /// an atomic update do not count, since no probe may come between them.
    pub(crate) fn may_fault(&self, instruction: &Instruction) -> bool {
        let (abi, code) = (self.abi(), self.bytes(instruction));
        if instruction.traits.intersects(Traits::RESERVES | Traits::NEEDS_RESERVATION) {
            return false;
        }
        if !instruction.traits.intersects(Traits::LOADS | Traits::STORES) {
            return self.isa.divides(instruction, code);
        }
        let is_safe = |at: Sum| {
            at.index.is_none()
                && at.base.is_none_or(|base| {
                    base == abi.registers.stack_pointer || Some(base) == abi.convention.global_pointer
                })
        };
        self.isa.accesses(instruction, code).iter().any(|access| !access.at.is_some_and(is_safe))
            || self.isa.divides(instruction, code)
    }

    /// Whether it imports anything that is not the C or C++ library's.
    pub(crate) fn has_foreign_imports(&self) -> bool {
        // Every program has these weak imports, from the compiler's start-up files.
        let is_of_start = |name: &str| name == "__gmon_start__" || name.starts_with("_ITM_");
        let mut imports = self.image.imports().filter(|import| !is_of_start(import.name));
        imports.any(|import| super::Library::of(import.name, import.version) == super::Library::Foreign)
    }

    /// Whether the file imports a routine of one of these names, leading underscores aside, or has its own C library.
    pub(crate) fn may_call(&self, names: &[&str]) -> bool {
        let is_static = self.image.kind != Kind::SharedObject && !self.image.has_interpreter;
        is_static || self.image.imports().any(|import| names.contains(&import.name.trim_start_matches('_')))
    }

    /// Whether the file has the means to change its own code.
    pub(crate) fn may_write_code(&self) -> bool {
        let is_writable = |code: &Code| !code.is_linkage && !self.image.is_constant(code.range.start);
        self.may_call(&["mprotect", "pkey_mprotect"]) || self.image.code().iter().any(is_writable)
    }

    /// What a direct call of `address` reaches.
    pub(crate) fn callee_at(&self, address: Addr) -> Callee {
        if self.is_text(address) {
            return Callee::Routine(address);
        }
        self.code_around(address).and_then(|_| self.stub(address)).map_or(Callee::Unknown, |(callee, _)| callee)
    }

    /// The import that the word at `slot` is bound to.
    pub(crate) fn import_at(&self, slot: Addr) -> Option<Callee> {
        self.image.import_at(slot).map(|import| Callee::Import(Library::of(import.name, import.version)))
    }
}
