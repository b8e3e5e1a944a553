//! Where each object, constant and table goes, and what its relocations then lead to.

use std::ops::Range;

use eelrs_arch::assembler::{Placement, Target};
use eelrs_arch::{Addr, Isa, NewAddr};
use eelrs_map as map;
use rayon::prelude::*;

use super::{Added, Extras, Runtime};
use crate::analysis::{Analysis, Executable, RoutineId, RoutineMap};
use crate::splice::{Object, Table};
use crate::unwind::{RuntimeFrames, Tables};
use crate::{Error, Result};

const CONSTANT_SIZE: u64 = 16;

/// Where everything is.
pub(super) struct Layout<'a> {
    executable: &'a Executable<'a>,
    pub analysis: &'a Analysis<'a>,
    pub isa: &'a dyn Isa,
    runtime: Option<&'a Runtime>,
    pub added: Option<&'a Added<'a>>,
    /// Those of the routines, then the stubs, and then the helpers, sorted.
    objects: &'a mut [Object],
    /// By object.
    pub addresses: Vec<NewAddr>,
    /// By object, and then by table.
    table_addresses: Vec<Vec<NewAddr>>,
    /// The index of each routine's object.
    object_of: RoutineMap<Option<u32>>,
    /// The index of the first helper.
    first_helper: usize,
    /// Sorted.
    constants: Vec<i64>,
    pub data: Range<NewAddr>,
    /// Where the tool's own functions are.
    pub module: NewAddr,
    pub text: Range<NewAddr>,
    pub runtime_bias: u64,
    /// Where the state area is, given that bias.
    state: NewAddr,
    state_size: u64,
}

impl<'a> Layout<'a> {
    /// Places all that comes before the code, from `start` on.
    pub fn new(executable: &'a Executable<'a>, objects: &'a mut [Object], extras: &Extras<'a>, start: NewAddr) -> Self {
        let mut constants: Vec<i64> = objects.iter().flat_map(|object| &object.constants).copied().collect();
        constants.sort_unstable();
        constants.dedup();

        let start = start.align_up(CONSTANT_SIZE);
        let mut end = start + constants.len() as u64 * CONSTANT_SIZE;
        let mut place_table = |table: &Table| {
            let address = end.align_up(table.entry_size.into());
            end = address + u64::from(table.length) * u64::from(table.entry_size);
            address
        };
        let table_addresses =
            objects.iter().map(|object| object.tables.iter().map(&mut place_table).collect()).collect();

        let mut object_of = executable.analysis.routines.map_of(None);
        for (index, object) in (0..).zip(objects.iter()) {
            if let Some(routine) = object.routine {
                object_of[routine] = Some(index);
            }
        }
        let module = extras.added.map_or(end, |added| end.align_up(added.module.alignment()));
        let text = (module + extras.added.map_or(0, Added::size)).align_up(map::ALIGNMENT as u64);
        Self {
            executable,
            analysis: &executable.analysis,
            isa: executable.isa(),
            runtime: extras.runtime.map(|(runtime, _)| runtime),
            added: extras.added,
            first_helper: objects.partition_point(|object| object.as_helper.is_none()),
            objects,
            addresses: Vec::new(),
            table_addresses,
            object_of,
            constants,
            data: start..end,
            module,
            text: text..text,
            runtime_bias: 0,
            state: NewAddr(0),
            state_size: extras.runtime.map_or(0, |(_, config)| config.size().into()),
        }
    }

    /// Places and relocates the code until every relocation reaches, and returns the unwind tables that go with it.
    pub fn settle(&mut self) -> Result<Tables> {
        loop {
            let tables = self.place()?;
            let short = self.relocate();
            if short.iter().all(Vec::is_empty) {
                return Ok(tables);
            }
            self.grow(&short)?;
        }
    }

    /// Gives the code and the runtime their addresses.
    fn place(&mut self) -> Result<Tables> {
        self.avoid_errata();
        self.addresses.clear();
        self.text.end = self.text.start;
        let mut frames = Vec::new();
        for object in self.objects.iter() {
            let address = self.text.end;
            for fragment in &object.fragments {
                frames.extend(fragment.frames.iter().map(|(offset, frame)| (address + u64::from(*offset), frame)));
            }
            self.addresses.push(address);
            self.text.end = address + object.bytes.len() as u64;
        }

        let program = &self.analysis.program;
        let Some(runtime) = self.runtime else { return program.frames.write(self.text.end, &frames, None) };
        let (model, mut own_frames) = (runtime.frameless()?, Vec::new());
        for (object, &address) in self.objects.iter().zip(&self.addresses) {
            own_frames.extend(object.own_frame(&model, program.abi()).transpose()?.map(|frame| (address, frame)));
        }
        let helpers: Vec<_> = own_frames.iter().map(|(address, frame)| (*address, frame)).collect();
        let bias = |start: NewAddr| runtime.bias(start, program.image.page_size) as i64;
        let tables = program.frames.write(
            self.text.end,
            &frames,
            Some(RuntimeFrames { frames: &runtime.frames, bias: &bias, helpers: &helpers }),
        )?;
        self.runtime_bias = bias(tables.end) as u64;
        self.state = runtime.state(self.runtime_bias);
        Ok(tables)
    }

    /// Moves each object on from where a processor would run it wrongly, by padding what comes before it.
    fn avoid_errata(&mut self) {
        const SHIFTS: Range<u64> = 0..4096;
        let mut address = self.text.start;
        for index in 0..self.objects.len() {
            let mut shifts = SHIFTS.step_by(Object::ALIGNMENT as usize);
            let shift = shifts.find(|&shift| !self.isa.is_ill_placed(&self.objects[index].bytes, address + shift));
            match (shift, index.checked_sub(1)) {
                (None | Some(0), _) => {}
                (Some(shift), None) => self.text.start = address + shift,
                (Some(shift), Some(previous)) => {
                    self.objects[previous].bytes.extend(self.isa.trap().iter().cycle().take(shift as usize));
                }
            }
            address = address + shift.unwrap_or(0) + self.objects[index].bytes.len() as u64;
        }
    }

    /// Fills the holes, and returns for each object the indices of the relocations that do not reach.
    fn relocate(&mut self) -> Vec<Vec<usize>> {
        // One object's relocations look at the entries of others, so the bytes are taken out meanwhile.
        let mut texts: Vec<Vec<u8>> = self.objects.iter_mut().map(|object| std::mem::take(&mut object.bytes)).collect();
        let relocate_one = |(object, bytes): (usize, &mut Vec<u8>)| {
            let mut short = Vec::new();
            for (index, (offset, reference)) in self.objects[object].relocations.iter().enumerate() {
                let at = self.addresses[object] + offset.into();
                let hole = &mut bytes[offset as usize..][..reference.size.into()];
                if !self.isa.fill(&reference, Placement { at, target: self.resolve(object, reference.target) }, hole) {
                    short.push(index);
                }
            }
            short
        };
        let short = texts.par_iter_mut().enumerate().map(relocate_one).collect();
        for (object, bytes) in self.objects.iter_mut().zip(texts) {
            object.bytes = bytes;
        }
        short
    }

    fn grow(&mut self, short: &[Vec<usize>]) -> Result<()> {
        let executable = self.executable;
        let grow_one = |((object, short), &address): ((&mut Object, &Vec<usize>), &NewAddr)| {
            let (offset, _) = object.relocations.iter().nth(*short.first()?)?;
            let frames = object.routine.filter(|_| object.can_grow()).map(|id| executable.routine(id).frames());
            let has_grown = object.grow(short, address, &executable.analysis.program, frames.as_ref()).is_some();
            (!has_grown).then(|| object.origins.at(offset))
        };
        let stuck =
            self.objects.par_iter_mut().zip(short).zip(&self.addresses).filter_map(grow_one).find_first(|_| true);
        let Some(origin) = stuck else { return Ok(()) };
        let place = origin.map_or(String::new(), |origin| format!(" for {}", origin.address()));
        Err(Error::Unsupported(format!(
            "the new code{place} is too far from what it refers to; instrument fewer routines, with --only"
        )))
    }

    /// The address of `target`, as the object with this index means it.
    fn resolve(&self, object: usize, target: Target) -> NewAddr {
        match target {
            Target::State(offset) => self.state + offset.into(),
            Target::Label(offset) => self.addresses[object] + offset.0.into(),
            Target::Original(address) => address.into(),
            Target::Entry(address) if let Some(stub) = self.stub_for(address) => stub,
            Target::Entry(address) | Target::Prepared(address) => {
                let entry = |object: &Object| match target {
                    Target::Entry(_) => object.unprepared_entry(address),
                    _ => object.entry(address),
                };
                let callee = self.analysis.routines.entry(address);
                callee.and_then(|(id, _)| self.within(id, entry)).unwrap_or(address.into())
            }
            Target::Body(address) => {
                let routine = self.analysis.routines.holding(address);
                let body = routine.and_then(|id| self.within(id, |object| object.way_in(address)));
                body.expect("only moved routines are diverted")
            }
            Target::Added(offset) => self.module + offset.into(),
            Target::AddedData(offset) => self.state + self.state_size + offset.into(),
            Target::Stub(index) => self.stub(index),
            Target::Helper(variant) => {
                let is_earlier = |object: &Object| object.as_helper.is_some_and(|it| it < variant);
                self.addresses[self.first_helper + self.objects[self.first_helper..].partition_point(is_earlier)]
            }
            Target::Runtime(service) => {
                self.runtime.expect("snippets that use the runtime come with one").service(service, self.runtime_bias)
            }
            Target::Table(index) => self.table_addresses[object][index as usize],
            Target::Constant(number) => {
                self.data.start + self.constants.partition_point(|&other| other < number) as u64 * CONSTANT_SIZE
            }
        }
    }

    /// The address of the offset that `find` picks in the object of `routine`.
    fn within(&self, routine: RoutineId, find: impl FnOnce(&Object) -> Option<u32>) -> Option<NewAddr> {
        let index = self.object_of[routine]? as usize;
        Some(self.addresses[index] + find(&self.objects[index])?.into())
    }

    /// Where control that arrives at the entry or label `site` of the original goes on.
    pub fn way_in(&self, routine: RoutineId, site: Addr) -> Result<NewAddr> {
        let new = self.stub_for(site).or_else(|| self.within(routine, |object| object.way_in(site)));
        new.ok_or_else(|| Error::Internal(format!("the routine at {site} has no new code")))
    }

    /// Where the helpers start, and the rest of the code ends.
    pub fn helpers(&self) -> NewAddr {
        self.addresses.get(self.first_helper).copied().unwrap_or(self.text.end)
    }

    /// The address of the last object before them.
    pub fn last_stub(&self) -> Option<NewAddr> {
        self.addresses[..self.first_helper].last().copied()
    }

    pub fn stub(&self, index: u32) -> NewAddr {
        self.addresses[self.objects.partition_point(|object| object.routine.is_some()) + index as usize]
    }

    /// The stub that takes the calls of this entry, if there is one.
    fn stub_for(&self, entry: Addr) -> Option<NewAddr> {
        Some(self.stub(*self.added?.diverted_entries.get(&entry)?))
    }

    /// The constants and the tables.
    pub fn write_data(&self) -> Vec<u8> {
        let image = &self.analysis.program.image;
        let mut data = vec![0; (self.data.end - self.data.start) as usize];
        let mut put = |address: NewAddr, size: u8, value: u64| {
            image.format().set(&mut data[(address - self.data.start) as usize..][..size.into()], value);
        };
        for (index, &number) in (0..).zip(&self.constants) {
            put(self.data.start + index * CONSTANT_SIZE, image.word, number as u64);
        }
        for (object, addresses) in self.table_addresses.iter().enumerate() {
            for (table, &address) in self.objects[object].tables.iter().zip(addresses) {
                for &(index, target, origin) in &table.entries {
                    let distance = (self.resolve(object, target).0 as i64).wrapping_sub(origin);
                    let value = (distance / i64::from(table.scale)) as u64;
                    put(address + u64::from(index) * u64::from(table.entry_size), table.entry_size, value);
                }
            }
        }
        data
    }

    /// Where calls enter the copy of the routine that starts at `address`, and the bytes from there to its first
    /// fragment's end.
    pub fn copy_of(&self, address: Addr) -> (NewAddr, u64) {
        let find = || {
            let index = self.object_of[self.analysis.routines.holding(address)?]? as usize;
            super::fragment_copies(&self.objects[index], self.addresses[index]).next()
        };
        find().map_or(Default::default(), |copy| (copy.entry, copy.new.end - copy.entry))
    }
}
