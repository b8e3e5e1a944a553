//! Where indirect jumps and calls go.

use eelrs_arch::graph::{BlockId, BlockMap};
use eelrs_arch::{Addr, Effect, Expression, Flow, Instruction, Reg, RegSet, Sum, Traits};

use super::slice::{Bound, Point, Slicer, extend, unanimous};
use crate::analysis::{Callee, Program};
use crate::elf::{Image, Kind};

/// The longest chain of additions and copies between a table and its jump.
const MAX_CHAIN: usize = 8;

/// A jump through a table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Switch {
    /// The instruction that reads the table.
    pub(crate) load: Addr,
    pub(crate) table: Addr,
    pub(crate) format: EntryFormat,
    /// Each entry's target, and whether that is a place where code starts.
    pub(crate) entries: Vec<(Addr, bool)>,
    /// The program keeps the index within the entries.
    pub(crate) is_whole: bool,
    /// How the load can be sent to a copy of the table, if it can.
    pub(crate) cloning: Option<Cloning>,
    /// The register that the load adds to the table's address.
    pub(crate) index: Option<Reg>,
    /// The later instruction that extends the entry, if there is one.
    pub(crate) extension: Option<Addr>,
}

/// How an entry of a table names its target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct EntryFormat {
    pub(crate) size: u8,
    signed: bool,
    /// What an entry is multiplied by.
    pub(crate) scale: u8,
    /// What is then added to get its target.
    pub(crate) addend: i64,
}

impl EntryFormat {
    /// Where the bytes at `place` would lead as an entry.
    fn target(self, image: &Image<'_>, place: Addr) -> Option<Addr> {
        let target = self.target_for(extend(image.read(place, self.size)?, self.size, self.signed));
        Some(Addr(extend(target as u64, image.word, false) as u64))
    }

    pub(crate) fn target_for(self, entry: i64) -> i64 {
        entry.wrapping_mul(self.scale.into()).wrapping_add(self.addend)
    }

    /// The format of a copy of the table, whose entries have to reach new code.
    pub(crate) fn of_clone(self) -> Self {
        if self.size < 4 { Self { size: 4, signed: true, ..self } } else { self }
    }
}

/// What reading from a copy of a table takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cloning {
    /// The program itself keeps the index within the entries.
    Checked,
    /// This register has to be tested against this limit.
    Guarded(Reg, u32),
}

impl Switch {
    pub(crate) fn targets(&self) -> impl Iterator<Item = Addr> {
        self.entries.iter().filter(|(_, is_code)| *is_code).map(|&(target, _)| target)
    }

    /// Where the bytes at `place` would lead as an entry, if they cannot change.
    pub(super) fn target_of(&self, image: &Image<'_>, place: Addr) -> Option<Addr> {
        self.format.target(image, place).filter(|_| image.is_constant(place))
    }

    pub(crate) fn bytes(&self) -> std::ops::Range<Addr> {
        self.table..self.table + self.entries.len() as u64 * u64::from(self.format.size)
    }
}

/// How the target of a jump or call comes about.
pub(super) enum Source {
    /// It is always the same.
    Fixed(Callee),
    /// It is the import that the word at this address is bound to.
    Bound(Addr),
    /// It is read from a table at a known address.
    Table(TableRead),
    /// It is a pointer that was made elsewhere.
    Pointer,
    /// It is the result of arithmetic that could not be followed.
    Arithmetic,
}

/// The way from a table to a jump.
pub(super) struct TableRead {
    load: Point,
    pub(super) table: Addr,
    format: EntryFormat,
    bound: Bound,
    /// The register that the load adds to the table's address, and its scale there.
    offset: Option<(Reg, u8)>,
    extension: Option<Addr>,
    /// The entry is used for nothing but the jump.
    is_private: bool,
}

/// What an entry of a table points to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pointee {
    /// Code of the routine, or of what may be a fragment of it.
    Own,
    /// The start of another routine, or what may as well be one since nothing declares either.
    Routine,
    /// Other code. A table is trusted to reach that only if it is checked, or starts with a distance to such code.
    Distant,
    /// The end of the routine: a case that cannot happen.
    Unreachable,
    Nonsense,
}

/// Follows the target of the jump or call that ends `block` back to its source.
pub(super) fn source(slicer: &Slicer<'_>, block: BlockId) -> Source {
    match follow(slicer, block) {
        // No variable of a program's points to a table of distances, so that address can only have been spilled.
        Source::Arithmetic => match slicer.trusting_frame(|| follow(slicer, block)) {
            Source::Table(read) if !read.is_absolute() => Source::Table(read),
            _ => Source::Arithmetic,
        },
        source => source,
    }
}

/// The addresses that are called from the frame, in the blocks whose `callees` are not known.
pub(super) fn likely_callees(slicer: &Slicer<'_>, callees: &BlockMap<Callee>) -> Vec<Addr> {
    let Some(register) = slicer.program.abi().convention.entry_register else { return Vec::new() };
    let graph = slicer.graph;
    let is_open = |block: &BlockId| {
        matches!(graph.last(*block).flow, Flow::IndirectCall | Flow::IndirectJump) && callees[*block] == Callee::Unknown
    };
    let target = |block| slicer.constant(register, Point::before_last(graph, block)).map(|target| Addr(target as u64));
    slicer.trusting_frame(|| graph.blocks().filter(is_open).filter_map(target).collect())
}

fn follow(slicer: &Slicer<'_>, block: BlockId) -> Source {
    let jump = Point::before_last(slicer.graph, block);
    let effects = slicer.program.effects(slicer.instruction(jump));
    let Some(&Effect::Transfer(mut value)) = effects.iter().find(|effect| matches!(effect, Effect::Transfer(_))) else {
        return Source::Pointer;
    };
    let (mut point, mut addend, mut has_arithmetic) = (jump, 0i64, false);
    let (mut extension, mut extended_at, mut scale, mut chain) = (None, None, 1u8, vec![jump]);
    let step = slicer.program.abi().instruction_alignment;
    for _ in 0..MAX_CHAIN {
        let register = match value {
            Expression::Load { at, size, signed } => {
                let signed = extension.map_or(Some(signed), |(bytes, signed)| (bytes == size).then_some(signed));
                let is_one_word = !has_arithmetic && at.index.is_none();
                if let Some(slot) = is_one_word.then(|| slicer.evaluate(Expression::Sum(at), point)).flatten() {
                    return bound(slicer, slot).unwrap_or(Source::Pointer);
                }
                match (indexed(slicer, at, size, point), signed) {
                    (Some(read), Some(signed)) => {
                        return Source::Table(TableRead {
                            format: EntryFormat { size, signed, scale, addend },
                            extension: extended_at,
                            is_private: is_private(slicer, &chain),
                            ..read
                        });
                    }
                    _ if is_computed_and_stored(slicer, at, point) => return Source::Arithmetic,
                    _ => break,
                }
            }
            Expression::Extend { source, size, signed } => {
                (extension, extended_at) = (Some((size, signed)), Some(slicer.instruction(point).address));
                source
            }
            Expression::Indexed { base, index, size, signed, scale: factor } => {
                let Some(constant) = slicer.constant(base, point).filter(|_| scale == 1 && extension.is_none()) else {
                    return Source::Arithmetic;
                };
                (addend, scale, has_arithmetic) = (addend.wrapping_add(constant), factor, true);
                (extension, extended_at) = (Some((size, signed)), Some(slicer.instruction(point).address));
                index
            }
            Expression::Sum(sum) => {
                has_arithmetic |= sum.index.is_some() || sum.base.is_some() && sum.offset != 0;
                match split(slicer, sum, point) {
                    _ if scale != 1 => break,
                    // Only distances count instructions.
                    Some((constant, Some((register, factor)))) if factor == 1 || constant != 0 && factor == step => {
                        (addend, scale) = (addend.wrapping_add(constant), factor);
                        register
                    }
                    Some((constant, None)) => {
                        return Source::Fixed(slicer.program.callee_at(Addr(addend.wrapping_add(constant) as u64)));
                    }
                    _ => break,
                }
            }
            Expression::Difference(..) => return Source::Arithmetic,
            Expression::And(..) | Expression::Or(..) | Expression::Xor(..) => break,
        };
        match slicer.definition(register, point) {
            Some(definition) => (point, value) = definition,
            None => {
                if let Some(import) = common_import(slicer, register, point).filter(|_| !has_arithmetic) {
                    return import;
                }
                has_arithmetic |= is_computed(slicer, register, point);
                break;
            }
        }
        chain.push(point);
    }
    if has_arithmetic { Source::Arithmetic } else { Source::Pointer }
}

/// The import that each of the instructions which give `register` its value loads. Delay slots make such copies.
fn common_import(slicer: &Slicer<'_>, register: Reg, point: Point) -> Option<Source> {
    let slot = |(at, value)| match value {
        Expression::Load { at: slot, .. } => slicer.evaluate(Expression::Sum(slot), at),
        _ => None,
    };
    bound(slicer, unanimous(slicer.assignments(register, point)?.into_iter().map(slot))?)
}

/// A variable such as `void (*on_error)(int) = exit` is bound to an import too, but only at first.
fn bound(slicer: &Slicer<'_>, slot: i64) -> Option<Source> {
    let (image, slot) = (&slicer.program.image, Addr(slot as u64));
    (image.import_at(slot).is_some() && image.stays_bound(slot)).then_some(Source::Bound(slot))
}

/// Whether any of the instructions that give `register` its value combines two values.
pub(super) fn is_computed(slicer: &Slicer<'_>, register: Reg, point: Point) -> bool {
    let definitions = slicer.definitions(register, point).unwrap_or_default();
    definitions.iter().any(|&at| combines(slicer.program, slicer.instruction(at), register))
}

/// Whether the block has stored such a value `at` this place before `load`.
fn is_computed_and_stored(slicer: &Slicer<'_>, at: Sum, load: Point) -> bool {
    let program = slicer.program;
    let stores_there = |it: &Instruction| {
        it.traits.contains(Traits::STORES)
            && program.isa.accesses(it, program.bytes(it)).iter().any(|access| access.stores && access.at == Some(at))
    };
    let earlier = &slicer.graph.instructions(load.block)[..load.index];
    let Some(index) = earlier.iter().rposition(stores_there) else { return false };
    let mut sources = earlier[index].reads.iter().filter(|&register| ![at.base, at.index].contains(&Some(register)));
    sources.any(|register| is_computed(slicer, register, Point { index, ..load }))
}

fn combines(program: &Program<'_>, instruction: &Instruction, register: Reg) -> bool {
    let effects = program.effects(instruction);
    if !effects.is_empty() {
        let has_two_registers = |value| {
            matches!(
                value,
                Expression::Sum(Sum { index: Some(_), .. }) | Expression::Difference(..) | Expression::Indexed { .. }
            )
        };
        return effects.iter().any(|&effect| matches!(effect, Effect::Assign(_, value) if has_two_registers(value)));
    }
    // As `sub (%rdx,%rdi,8), %rdx` does. The C library's `xor %fs:0x30, %rdx` only decodes a pointer that it has kept.
    let is_variable = |at: Sum| at.base.is_some() || at.index.is_some();
    let accesses = program.isa.accesses(instruction, program.bytes(instruction));
    instruction.reads.contains(register)
        && instruction.writes.overlaps(program.abi().registers.flags)
        && accesses.iter().all(|access| access.at.is_some_and(is_variable))
}

/// `sum` as a constant and at most one register with its scale.
///
/// Until a table's cases are in the graph, its index can look constant. So a scaled register always counts as the
/// variable, and so does the smaller of two constants.
fn split(slicer: &Slicer<'_>, sum: Sum, point: Point) -> Option<(i64, Option<(Reg, u8)>)> {
    let value = |register: Option<Reg>| slicer.constant(register?, point);
    let values = match [value(sum.base), value(sum.index.filter(|_| sum.scale == 1))] {
        [Some(base), Some(index)] if base < index => [None, Some(index)],
        [base, Some(_)] if base.is_some() => [base, None],
        values => values,
    };
    let (mut constant, mut variable) = (sum.offset, None);
    for ((register, scale), value) in [(sum.base, 1), (sum.index, sum.scale)].into_iter().zip(values) {
        let Some(register) = register else { continue };
        match value {
            Some(value) => constant = constant.wrapping_add(value.wrapping_mul(scale.into())),
            None if variable.is_none() => variable = Some((register, scale)),
            None => return None,
        }
    }
    Some((constant, variable))
}

/// The load of `size` bytes from `at` as a read of an array at a known address.
fn indexed(slicer: &Slicer<'_>, at: Sum, size: u8, load: Point) -> Option<TableRead> {
    let (outer, Some(offset)) = split(slicer, at, load)? else { return None };
    let ((mut index, mut stride), mut table, mut point) = (offset, outer, load);
    for _ in 0..MAX_CHAIN {
        if stride >= size {
            break;
        }
        let (defined_at, Expression::Sum(sum)) = slicer.definition(index, point)? else { return None };
        let (constant, Some((register, scale))) = split(slicer, sum, defined_at)? else { return None };
        table = table.wrapping_add(constant.wrapping_mul(stride.into()));
        (index, stride, point) = (register, stride.checked_mul(scale)?, defined_at);
    }
    (stride == size).then(|| TableRead {
        load,
        table: Addr(table as u64),
        format: EntryFormat { size, signed: false, scale: 1, addend: 0 },
        extension: None,
        bound: slicer.bound(index, point, load),
        offset: (table == outer).then_some(offset),
        is_private: false,
    })
}

/// Whether the steps of `chain`, from the jump back to the load, are in one block and nothing else reads what they make.
fn is_private(slicer: &Slicer<'_>, chain: &[Point]) -> bool {
    let (jump, load) = (chain[0], chain[chain.len() - 1]);
    if chain.iter().any(|point| point.block != jump.block) || !chain.is_sorted_by(|a, b| a.index > b.index) {
        return false;
    }
    let mut tainted = RegSet::NONE;
    (load.index..jump.index).all(|index| {
        let instruction = slicer.instruction(Point { index, ..jump });
        let is_link = chain.iter().any(|point| point.index == index);
        let leaks = !is_link && instruction.reads.overlaps(tainted);
        tainted = if is_link { tainted | instruction.writes } else { tainted - instruction.kills };
        !leaks
    })
}

impl TableRead {
    /// Whether the entries are addresses rather than distances.
    pub(super) fn is_absolute(&self) -> bool {
        self.format.addend == 0
    }

    /// Where the entry with this index would lead.
    pub(super) fn target(&self, image: &Image<'_>, index: u64) -> Option<Addr> {
        self.format.target(image, self.table + index * u64::from(self.format.size))
    }

    /// Reads the entries, and takes them off the `budget`. Without a check in the program, the table ends at
    /// `next_object` or at its first nonsense.
    pub(super) fn switch(
        &self,
        slicer: &Slicer<'_>,
        next_object: Addr,
        budget: &mut u64,
        pointee: impl Fn(Addr) -> Pointee,
    ) -> Option<Switch> {
        let (image, size) = (&slicer.program.image, u64::from(self.format.size));
        // The loader relocates tables of addresses, and their entries are labels that can be reached from anywhere.
        if self.is_absolute() && (image.kind != Kind::Fixed || self.format.size < 4) {
            return None;
        }
        let room = (next_object - self.table) / size;
        let (limit, is_checked) = match self.bound {
            Bound::Checked(limit) => (limit, true),
            Bound::Masked(limit) => (limit.min(room), false),
            Bound::Unknown => (room, false),
        };
        let mut switch = Switch {
            load: slicer.instruction(self.load).address,
            table: self.table,
            format: self.format,
            entries: Vec::new(),
            is_whole: false,
            cloning: None,
            index: self.offset.map(|(register, _)| register),
            extension: self.extension,
        };
        let (mut entries, mut has_own, mut may_be_distant) = (Vec::new(), false, is_checked);
        for place in (0..limit).map(|index| self.table + index * size) {
            let Some(target) = switch.target_of(image, place) else { break };
            let pointee = pointee(target);
            may_be_distant |= pointee == Pointee::Distant && entries.is_empty() && !self.is_absolute();
            if pointee == Pointee::Nonsense || pointee == Pointee::Distant && !may_be_distant {
                break;
            }
            *budget = budget.checked_sub(1)?;
            has_own |= pointee == Pointee::Own;
            entries.push((target, pointee != Pointee::Unreachable));
        }
        let is_whole = matches!(self.bound, Bound::Checked(n) | Bound::Masked(n) if n == entries.len() as u64);
        let guard = |(register, scale): (Reg, u8)| {
            Cloning::Guarded(register, (entries.len() as u64 * size / u64::from(scale)) as u32)
        };
        // An entry of the copy has to hold the distance to new code, which may be anywhere and in either direction.
        let has_room = match self.format.size {
            ..4 => slicer.program.isa.widens_entries(),
            size => size == image.word || self.format.signed || self.is_absolute(),
        };
        let cloning = if is_whole { Some(Cloning::Checked) } else { self.offset.map(guard) };
        // A table of other routines makes tail calls, and a table of distances to them is still a table.
        let is_switch = has_own || !self.is_absolute() && !entries.is_empty();
        switch.cloning = cloning.filter(|_| self.is_private && has_room);
        (switch.entries, switch.is_whole) = (entries, is_whole);
        is_switch.then_some(switch)
    }
}
