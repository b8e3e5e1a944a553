//! Tables in which a program lists instructions of its own, to look them up or to patch them.
//!
//! ```text
//! 1:  mov (%rdi), %rax           a load that may fault, a nop to turn into a jump, a sled for a tracer
//!     .pushsection fixups, "a"
//!     .long 1b - ., 2f - .       or their addresses
//! ```
//!
//! A signal handler would not find a copy of the instruction in such a table, and a patch would miss it. So the
//! routines that a table names stay where they are. Only the program knows the layout of its records, so every aligned
//! field is read in each of the usual forms. A section of its own is a table if such readings keep leading into code.
//! Among other data, where numbers do that by chance, a table has to start at an address that the program uses, and
//! with a record that makes sense.

use std::ops::Range;

use eelrs_arch::{Addr, Flow, Instruction, MentionKind, Traits};
use rayon::prelude::*;

use super::flow::slice::extend;
use super::{Callee, Dispatch, Doubt, Library, Program, RoutineId, Routines, Survey, signals};
use crate::elf::Kind;
use crate::ranges;

/// The most bytes from one record of a table to the next.
const LONGEST_RECORD: u64 = 64;
/// How many addresses a record is taken to have at most.
const MOST_FIELDS: u64 = 4;
/// A `nop` that is to become a jump or a call has at least this many bytes, where instructions differ in length.
const SMALLEST_PATCH: u8 = 5;
const LONGEST_SLED: u64 = 1024;
const SMALLEST_VECTOR: u8 = 16;

/// Sections in which compilers gather all kinds of data.
#[rustfmt::skip]
const MIXED: [&str; 9] = [
    ".rodata", ".rodata1", ".lrodata", ".data", ".data1", ".ldata", ".sdata", ".data.rel.ro", ".tdata",
];
/// Sections whose addresses of code are for the loader, for unwinders, or only to be printed.
#[rustfmt::skip]
const HARMLESS: [&str; 9] = [
    ".got", ".got.plt", ".init_array", ".fini_array", ".preinit_array", ".ctors", ".dtors", ".sframe", "__sancov_pcs",
];
/// Lists the calls of `-pg`, which may be the first instructions of their routines.
const PROFILING_CALLS: &str = "__mcount_loc";

/// How a field of this many bytes holds an address.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Absolute(u8),
    FromField(u8),
    FromTable(u8),
}

impl Form {
    fn size(self) -> u8 {
        let (Self::Absolute(size) | Self::FromField(size) | Self::FromTable(size)) = self;
        size
    }
}

/// What a field leads to.
#[derive(Clone, Copy)]
struct Site {
    routine: RoutineId,
    kind: SiteKind,
    instruction: Instruction,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum SiteKind {
    /// The entry, as any pointer to a function does.
    Entry,
    /// Room for a patch at the entry, or just before it.
    Sled,
    /// An instruction further on that the graph has.
    Inner,
    /// One that the graph lacks: only the table leads there.
    Hidden,
}

struct Finder<'a> {
    program: &'a Program<'a>,
    survey: &'a Survey,
    routines: &'a Routines,
    forms: Vec<Form>,
    /// The addresses in the data that code names or pointers lead to, sorted.
    objects: Vec<Addr>,
    /// The bytes of the jump tables, sorted.
    switches: Vec<Range<Addr>>,
    may_patch: bool,
    may_look_up: bool,
}

/// The routines that tables name, each with its doubt.
pub(super) fn doubts(program: &Program<'_>, survey: &Survey, routines: &Routines) -> Vec<(RoutineId, Doubt)> {
    let (image, finder) = (&program.image, Finder::new(program, survey, routines));
    let is_among = |names: &[&str], section: &Range<Addr>| {
        names.iter().any(|name| image.section(name).is_some_and(|named| named.contains(&section.start)))
    };
    let mut doubts = Vec::new();
    for section in image.data().filter(|section| !is_among(&HARMLESS, section)) {
        let starts = finder.objects_in(&section);
        if image.has_section_headers() && !is_among(&MIXED, &section) && (finder.may_patch || !starts.is_empty()) {
            doubts.extend(finder.in_own_section(&section, is_among(&[PROFILING_CALLS], &section)));
        }
        if finder.may_patch || finder.may_look_up {
            let in_object = |(index, &start): (usize, &Addr)| {
                finder.in_object(&(start..starts.get(index + 1).copied().unwrap_or(section.end)))
            };
            doubts.par_extend(starts.par_iter().enumerate().flat_map_iter(in_object));
        }
    }
    doubts
}

impl<'a> Finder<'a> {
    fn new(program: &'a Program<'a>, survey: &'a Survey, routines: &'a Routines) -> Self {
        let image = &program.image;
        let mut forms = vec![Form::Absolute(image.word), Form::FromField(4), Form::FromTable(4)];
        if image.word > 4 {
            forms.push(Form::FromField(image.word));
            forms.extend((image.kind == Kind::Fixed).then_some(Form::Absolute(4)));
        }
        let mentioned = survey.mentions_in(Addr(0)..Addr(u64::MAX)).iter().map(|mention| mention.target);
        let mut objects: Vec<Addr> = mentioned.chain(image.pointers().iter().map(|&(_, target)| target)).collect();
        objects.sort_unstable();
        objects.dedup();
        let all_switches = routines.ids().flat_map(|id| routines[id].body.switches.values());
        let mut switches: Vec<Range<Addr>> = all_switches.map(|switch| switch.bytes()).collect();
        switches.sort_unstable_by_key(|table| (table.start, table.end));
        // A library can leave the handler to its program.
        let may_look_up = image.kind == Kind::SharedObject || signals::may_handle_signals(program);
        Self { program, survey, routines, forms, objects, switches, may_patch: program.may_write_code(), may_look_up }
    }

    fn objects_in(&self, range: &Range<Addr>) -> &[Addr] {
        let rest = &self.objects[self.objects.partition_point(|&object| object < range.start)..];
        &rest[..rest.partition_point(|&object| object < range.end)]
    }

    fn in_own_section(&self, section: &Range<Addr>, lists_entries: bool) -> Vec<(RoutineId, Doubt)> {
        // Often a sled is there for tools that the program knows nothing of.
        let may_use_sleds = self.may_patch || self.is_passed_on(section);
        let is_table = |_, sites: &[(Addr, Site)]| {
            let reaches_end = sites.last().is_some_and(|&(last, _)| section.end - last <= LONGEST_RECORD);
            let is_site = |(_, site): &(Addr, Site)| match site.kind {
                SiteKind::Entry => lists_entries && may_use_sleds,
                SiteKind::Sled => may_use_sleds,
                SiteKind::Inner | SiteKind::Hidden => true,
            };
            // Without symbols, a function that is taken for a part of another makes a site among the entries.
            reaches_end && sites.iter().filter(|site| is_site(site)).count() * MOST_FIELDS as usize >= sites.len()
        };
        self.named_by(section, is_table, lists_entries)
    }

    /// Whether the program takes both ends of `section`. Its start alone may be meant as the end of the one before.
    fn is_passed_on(&self, section: &Range<Addr>) -> bool {
        let pointers = self.program.image.pointers();
        let is_pointed_at = |end: Addr| pointers.iter().any(|&(_, target)| target == end);
        let of_end: Vec<RoutineId> = self.readers(section.end).collect();
        self.readers(section.start).any(|reader| of_end.contains(&reader))
            || is_pointed_at(section.start) && is_pointed_at(section.end)
    }

    /// The routines that name `address`.
    fn readers(&self, address: Addr) -> impl Iterator<Item = RoutineId> {
        self.survey.mentions_in(address..address + 1).iter().filter_map(|mention| self.routines.holding(mention.from))
    }

    fn in_object(&self, object: &Range<Addr>) -> Vec<(RoutineId, Doubt)> {
        let is_for_jump = || self.readers(object.start).any(|id| self.routines[id].body.dispatch == Dispatch::Anywhere);
        if !self.forms.iter().any(|&form| self.starts_table(form, object)) || is_for_jump() {
            return Vec::new();
        }
        self.named_by(object, |form, _| self.starts_table(form, object), false)
    }

    /// The routines that `table` names, in those forms that `is_table` accepts and that give the most sites.
    fn named_by(
        &self,
        table: &Range<Addr>,
        is_table: impl Fn(Form, &[(Addr, Site)]) -> bool,
        lists_entries: bool,
    ) -> Vec<(RoutineId, Doubt)> {
        let mut readings = Vec::new();
        for &form in &self.forms {
            let sites = self.sites(form, table);
            if is_table(form, &sites) {
                readings.push(sites);
            }
        }
        let most = readings.iter().map(Vec::len).max().unwrap_or(0);
        let mut doubts = Vec::new();
        for (place, site) in readings.into_iter().filter(|sites| sites.len() == most).flatten() {
            // A record may also hold a plain pointer to a function.
            if site.kind != SiteKind::Entry || lists_entries || self.program.may_fault(&site.instruction) {
                doubts.push((site.routine, Doubt::NamedByTable(place)));
            }
        }
        doubts
    }

    /// The fields of `table` that lead to code, up to the first long stretch of others.
    fn sites(&self, form: Form, table: &Range<Addr>) -> Vec<(Addr, Site)> {
        let size = u64::from(form.size());
        let (mut sites, mut place, mut last) = (Vec::new(), table.start, table.start);
        while place + size <= table.end && place - last <= LONGEST_RECORD {
            if let Some(site) = self.site(form, table.start, place) {
                sites.push((place, site));
                last = place;
            }
            place = place + size;
        }
        sites
    }

    /// Whether code only loads a vector from `address`. Equal lanes, read as distances, lead to neighbouring instructions:
    ///
    /// ```text
    ///     ldr q0, [x1, :lo12:1f]
    /// 1:  .word -17828, -17828, -17828, -17828
    /// ```
    fn is_vector(&self, address: Addr) -> bool {
        let mentions = self.survey.mentions_in(address..address + 1);
        !mentions.is_empty() && mentions.iter().all(|it| matches!(it.kind, MentionKind::Accessed(SMALLEST_VECTOR..)))
    }

    /// Whether the first record of `object` has an instruction that is worth listing, and more than chance would give.
    fn starts_table(&self, form: Form, object: &Range<Addr>) -> bool {
        let (program, size) = (self.program, u64::from(form.size()));
        let field = |index: u64| {
            let place = object.start + index * size;
            (place + size <= object.end).then(|| self.site(form, object.start, place)).flatten()
        };
        let Some(first) = object.start.0.is_multiple_of(4).then(|| field(0)).flatten() else { return false };
        let is_nop = first.instruction.traits.contains(Traits::NOP);
        if !self.is_worth_listing(first) || !matches!(form, Form::Absolute(_)) && self.is_vector(object.start) {
            return false;
        }
        let is_relocated = matches!(form, Form::Absolute(_)) && program.image.kind != Kind::Fixed;
        if first.kind == SiteKind::Inner && (is_relocated || is_nop && first.instruction.size >= SMALLEST_PATCH) {
            return true;
        }
        // Where all instructions have one length, most numbers that are near the code lead to one.
        let is_telling = first.kind == SiteKind::Inner
            && !matches!(form, Form::Absolute(_))
            && program.abi().instruction_alignment == 1;
        let is_partner = |other: Site| {
            let (address, graph) = (other.instruction.address, &self.routines[first.routine].body.graph);
            let is_way_on = other.routine == first.routine
                && address > first.instruction.address
                && (is_telling
                    || is_relocated
                    || address == first.instruction.end()
                    || graph.block_at(address).is_some());
            is_way_on || is_telling && (other.kind == SiteKind::Hidden || self.is_worth_listing(other))
        };
        (1..MOST_FIELDS).filter_map(field).any(is_partner) || is_telling && object.end - object.start == size
    }

    fn is_worth_listing(&self, site: Site) -> bool {
        let instruction = &site.instruction;
        let is_switch = instruction.traits.contains(Traits::NOP) || matches!(instruction.flow, Flow::Jump(_));
        let raises_signal =
            matches!(instruction.flow, Flow::Trap | Flow::SystemCall) || self.program.may_fault(instruction);
        match site.kind {
            SiteKind::Inner => self.may_patch && is_switch || self.may_look_up && raises_signal,
            SiteKind::Entry => self.may_look_up && raises_signal,
            SiteKind::Sled => self.may_patch,
            SiteKind::Hidden => false,
        }
    }

    /// What the field at `place` leads to, unless it serves the jumps of that routine.
    fn site(&self, form: Form, table: Addr, place: Addr) -> Option<Site> {
        let image = &self.program.image;
        let distance = |size| image.read(place, size).map(|field| extend(field, size, true));
        let target = match form {
            Form::Absolute(size) if size == image.word => image.pointer_at(place)?,
            Form::Absolute(size) => Addr(image.read(place, size)?),
            Form::FromField(size) => place.offset(distance(size)?),
            Form::FromTable(size) => table.offset(distance(size)?),
        };
        let site = self.site_at(target)?;
        let routine = &self.routines[site.routine];
        let is_case = ranges::contain(&self.switches, place);
        let has_jumps = routine.body.dispatch != Dispatch::None || !routine.body.handovers.is_empty();
        let is_label = has_jumps && routine.body.labels.binary_search(&target).is_ok();
        let is_own = || self.readers(table).any(|reader| reader == site.routine);
        let may_dispatch = has_jumps || !routine.body.switches.is_empty() || site.kind == SiteKind::Hidden;
        let serves_jumps = is_case || is_label || may_dispatch && is_own();
        (!serves_jumps).then_some(site)
    }

    fn site_at(&self, target: Addr) -> Option<Site> {
        let (program, routines) = (self.program, self.routines);
        if !program.is_text(target) || !self.survey.is_boundary(target) {
            return None;
        }
        let instruction = program.decode(target)?;
        if let Some(routine) = self.after_sled(target) {
            return Some(Site { routine, kind: SiteKind::Sled, instruction });
        }
        let routine = routines.holding(target)?;
        let kind = match routines[routine].body.instruction_at(target) {
            _ if target == routines[routine].fragments[0].start => match self.starts_with_sled(routine) {
                true => SiteKind::Sled,
                false => SiteKind::Entry,
            },
            Some(_) => SiteKind::Inner,
            None => SiteKind::Hidden,
        };
        Some(Site { routine, kind, instruction })
    }

    /// The routine that the `nop`s at `address` run into, as with `-fpatchable-function-entry=5,2`.
    fn after_sled(&self, start: Addr) -> Option<RoutineId> {
        let mut address = start;
        while address - start < LONGEST_SLED {
            address = self.program.decode(address).filter(is_filler)?.end();
            if let Some((routine, _)) = self.routines.entry(address) {
                return Some(routine);
            }
        }
        None
    }

    /// Whether the routine starts with a `nop`, a jump over one, or the call of a tracer.
    fn starts_with_sled(&self, id: RoutineId) -> bool {
        let (program, routine) = (self.program, &self.routines[id]);
        let Some(entry) = routine.body.graph.block_at(routine.fragments[0].start) else { return false };
        let first = routine.body.graph.instructions(entry)[0];
        match first.flow {
            Flow::Jump(target) => {
                routine.fragments[0].contains(&target) && program.decode(first.end()).as_ref().is_some_and(is_filler)
            }
            Flow::Call(_) | Flow::IndirectCall => routine.body.callee(entry) == Callee::Import(Library::Hook),
            _ => is_filler(&first),
        }
    }
}

fn is_filler(instruction: &Instruction) -> bool {
    instruction.flow == Flow::Next && instruction.traits.contains(Traits::PADDING)
}
