//! The files that sampled processes had mapped, and what their places are to the profile.

use std::cell::OnceCell;
use std::ops::Range;
use std::path::Path;

use eelrs_arch::assembler::Origin;
use eelrs_arch::{Abi, Flow, NewAddr};
use memmap2::Mmap;
use object::{File, Object as _, ObjectSection, ObjectSegment};
use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_128;

use super::unwinding::{Rule, Stack, Tables};
use crate::file::map_file;
use crate::image::{Symbols, path_of};
use crate::map::build_id;
use crate::map::{AddressMap, Location, ORIGINS_SECTION, stored_identity};
use crate::model::{Profile, RoutineKey};
use crate::original::Original;
use crate::{SampleFault, routine_name};

pub(super) const UNKNOWN: &str = "[unknown]";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct FileId(pub usize);

#[derive(Clone, Debug)]
pub(super) enum Place {
    /// An instruction of a routine that ran.
    Counted(RoutineKey, u64),
    /// Code that eelrs has added: beside such an instruction, or else in the runtime.
    Probe(Option<(RoutineKey, u64)>),
    /// Any other, by the names of its file and its routine.
    Elsewhere(String, String),
}

/// What a mapped file is to the profile.
enum Role {
    /// The original of the object at this position.
    Original(usize),
    Rewritten(usize),
    /// With its contents, if those can still be had.
    Other(Option<Mmap>, OnceCell<Symbols>),
}

struct MappedFile {
    path: Vec<u8>,
    role: Role,
}

pub(super) struct Files<'a> {
    profile: &'a Profile,
    objects: Vec<OnceCell<Profiled<'a>>>,
    /// What the recording says of the files, by path.
    build_ids: FxHashMap<Vec<u8>, Vec<u8>>,
    files: Vec<MappedFile>,
    ids: FxHashMap<Vec<u8>, FileId>,
    places: FxHashMap<(FileId, u64, bool), Place>,
    rules: FxHashMap<(FileId, u64), Option<Rule>>,
}

impl<'a> Files<'a> {
    pub fn new(profile: &'a Profile, build_ids: FxHashMap<Vec<u8>, Vec<u8>>) -> Self {
        let objects = profile.objects.iter().map(|_| OnceCell::new()).collect();
        let (files, ids, places, rules) = Default::default();
        Self { profile, objects, build_ids, files, ids, places, rules }
    }

    pub fn open(&mut self, path: &[u8], build_id: Option<Vec<u8>>) -> FileId {
        if let Some(&id) = self.ids.get(path) {
            return id;
        }
        let role = self.role(path_of(path), build_id.as_ref().or(self.build_ids.get(path)).map(Vec::as_slice));
        self.files.push(MappedFile { path: path.into(), role });
        *self.ids.entry(path.into()).or_insert(FileId(self.files.len() - 1))
    }

    /// A file is known by its contents. If it is gone, or has been rebuilt, its `recorded` build id has to do.
    fn role(&self, path: &Path, recorded: Option<&[u8]>) -> Role {
        // Old versions of perf pad an id with zeros.
        let is_recorded =
            |id: &[u8]| recorded.is_some_and(|recorded| recorded.starts_with(id) || id.starts_with(recorded));
        let id_of = |bytes| File::parse(bytes).ok().and_then(|file| build_id(&file));
        let objects = &self.profile.objects;
        let contents = path.is_absolute().then(|| map_file(path).ok()).flatten();
        let is_current = |bytes: &Mmap| {
            recorded.is_none() || File::parse(&bytes[..]).ok().and_then(|file| build_id(&file)).is_some_and(is_recorded)
        };
        let Some(contents) = contents.filter(is_current) else {
            for (position, object) in objects.iter().enumerate() {
                if id_of(object.image.bytes()).is_some_and(is_recorded) {
                    return Role::Rewritten(position);
                }
            }
            return Role::Other(None, OnceCell::new());
        };
        let added = File::parse(&contents[..]).ok().and_then(|file| Location::find(&file).ok());
        let role = match added.and_then(|added| stored_identity(added.map()).ok()) {
            Some(identity) => objects.iter().position(|it| it.map.identity == identity).map(Role::Rewritten),
            None => {
                let hash = xxh3_128(&contents).to_le_bytes();
                objects.iter().position(|it| it.map.original == hash).map(Role::Original)
            }
        };
        role.unwrap_or(Role::Other(Some(contents), OnceCell::new()))
    }

    pub fn is_profiled(&self, file: FileId) -> bool {
        !matches!(self.files[file.0].role, Role::Other(..))
    }

    pub fn has_profiled(&self) -> bool {
        (0..self.files.len()).any(|file| self.is_profiled(FileId(file)))
    }

    pub fn machine(&self) -> Option<&'static Abi> {
        (!self.objects.is_empty()).then(|| self.object(0).original.code()?.abi())?
    }

    fn object(&self, position: usize) -> &Profiled<'a> {
        self.objects[position].get_or_init(|| Profiled::new(self.profile, position))
    }

    /// The bytes that tell of `file`, and the address in them of its `offset`.
    fn address(&self, file: FileId, offset: u64) -> Option<(File<'_>, u64)> {
        let bytes = match &self.files[file.0].role {
            Role::Other(contents, _) => contents.as_deref()?,
            &Role::Original(position) | &Role::Rewritten(position) => self.profile.objects[position].image.bytes(),
        };
        let parsed = File::parse(bytes).ok()?;
        let within = |addresses: Range<u64>, start: u64| {
            Some(addresses.start.wrapping_add(offset.checked_sub(start)?)).filter(|it| addresses.contains(it))
        };
        let address = if let Role::Original(position) = self.files[file.0].role {
            let object = self.object(position);
            let mut segments = object.original.code()?.text_segments();
            segments.find_map(|(addresses, start)| within(addresses, start))?.wrapping_add(object.shift)
        } else {
            parsed.segments().find_map(|segment| {
                let (start, size) = segment.file_range();
                within(segment.address()..segment.address().saturating_add(size), start)
            })?
        };
        Some((parsed, address))
    }

    /// With `has_skid`, it may be the instruction before that is meant.
    pub fn place(&mut self, file: FileId, offset: u64, has_skid: bool) -> Result<Place, SampleFault> {
        if let Some(known) = self.places.get(&(file, offset, has_skid)) {
            return Ok(known.clone());
        }
        let place = self.find_place(file, offset, has_skid)?;
        Ok(self.places.entry((file, offset, has_skid)).or_insert(place).clone())
    }

    fn find_place(&self, id: FileId, offset: u64, has_skid: bool) -> Result<Place, SampleFault> {
        let file = &self.files[id.0];
        let path = path_of(&file.path);
        let mut name = match &file.path[..] {
            b"//anon" => "[anonymous memory]".into(),
            _ => path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
        };
        let Some((parsed, address)) = self.address(id, offset) else {
            let function = if name.starts_with('[') { name.clone() } else { UNKNOWN.into() };
            return Ok(Place::Elsewhere(name, function));
        };
        let (symbols, shift) = match &file.role {
            Role::Other(contents, symbols) => {
                (symbols.get_or_init(|| Symbols::find(contents.as_deref().unwrap_or_default(), path)), 0)
            }
            &Role::Original(position) | &Role::Rewritten(position) => {
                let (object, profiled) = (&self.profile.objects[position], self.object(position));
                let counted = profiled.instruction(address.wrapping_sub(profiled.shift));
                match counted {
                    Some((routine, address)) if matches!(file.role, Role::Original(_)) => {
                        return Ok(Place::Counted(routine, address));
                    }
                    // All that runs there is the jump to the new code.
                    Some(_) => return Ok(Place::Probe(counted)),
                    None if profiled.added.contains(&address) => return profiled.new_place(address, has_skid),
                    None => name = self.profile.object_name(position),
                }
                (object.image.symbols(&object.path), profiled.shift)
            }
        };
        let is_linkage = parsed.sections().any(|section| {
            section.name().is_ok_and(|name| name.starts_with(".plt"))
                && address.wrapping_sub(section.address()) < section.size()
        });
        let start = Tables::of(&parsed).and_then(|tables| tables.start(address)).map(|it| it.wrapping_sub(shift));
        let function = match start {
            _ if is_linkage => "[linkage table]".into(),
            Some(start) => routine_name(symbols.at(start).first().map(String::as_str), start).into_owned(),
            None => UNKNOWN.into(),
        };
        Ok(Place::Elsewhere(name, function))
    }

    /// Leaves the frame of `stack`, which is at `offset` in `file`.
    pub fn unwind(&mut self, file: FileId, offset: u64, stack: &mut Stack<'_>) -> Option<()> {
        if !self.rules.contains_key(&(file, offset)) {
            let rule =
                self.address(file, offset).and_then(|(it, address)| Tables::of(&it)?.rule(address, self.machine()?));
            self.rules.insert((file, offset), rule);
        }
        self.rules[&(file, offset)].as_ref()?.apply(stack)
    }
}

/// An object of the profile, by address.
struct Profiled<'a> {
    original: Original<'a>,
    position: usize,
    /// The code that ran, by start: the blocks, or else whole routines. Each has its routine and its block.
    ran: Vec<(Range<u64>, usize, Option<usize>)>,
    /// The addresses of what the rewriter has added, and by how much it has raised the original's.
    added: Range<u64>,
    shift: u64,
    origins: OnceCell<Option<AddressMap>>,
}

impl<'a> Profiled<'a> {
    fn new(profile: &'a Profile, position: usize) -> Self {
        let object = &profile.objects[position];
        let calls = object.contexts.calls_by_routine(&object.map);
        let mut ran = Vec::new();
        for (index, routine) in object.map.routines.iter().enumerate() {
            if calls[index] == 0 && !object.has_counts(index) {
                continue;
            }
            let blocks = routine.blocks.iter().enumerate();
            ran.extend(blocks.map(|(block, it)| (it.address..it.address + it.size(), index, Some(block))));
            if routine.blocks.is_empty() {
                ran.push((routine.address..routine.address.saturating_add(routine.size), index, None));
            }
        }
        ran.sort_by_key(|(code, ..)| code.start);
        let location = File::parse(object.image.bytes()).ok().and_then(|file| Location::find(&file).ok());
        let (added, shift) = location.map_or((0..0, 0), |it| {
            (it.segment_address..it.segment_address.saturating_add(it.segment.len() as u64), it.shift())
        });
        Self { original: Original::new(object), position, ran, added, shift, origins: OnceCell::new() }
    }

    fn code_at(&self, address: u64) -> Option<&(Range<u64>, usize, Option<usize>)> {
        self.ran[..self.ran.partition_point(|(code, ..)| code.start <= address)]
            .last()
            .filter(|it| it.0.contains(&address))
    }

    /// The instruction that has the byte at `address` of the original, if its routine ran.
    fn instruction(&self, address: u64) -> Option<(RoutineKey, u64)> {
        let &(_, routine, block) = self.code_at(address)?;
        let block = block.map(|block| &self.original.object.map.routines[routine].blocks[block]);
        let start = block.and_then(|block| block.addresses().take_while(|&start| start <= address).last());
        Some(((self.position, routine), start.unwrap_or(address)))
    }

    /// Whether the code after the instruction at `address` can run next.
    fn goes_on(&self, address: u64) -> bool {
        let decoded = self.original.code().map(|code| code.decode(address, address + 1, &mut Vec::new()));
        decoded.iter().flatten().all(|it| matches!(it.flow, Flow::Next | Flow::Branch(_)))
    }

    /// For an `address` in what the rewriter has added.
    fn new_place(&self, address: u64, has_skid: bool) -> Result<Place, SampleFault> {
        let object = self.original.object;
        let read = || {
            AddressMap::decode(File::parse(object.image.bytes()).ok()?.section_by_name(ORIGINS_SECTION)?.data().ok()?)
        };
        let origins =
            self.origins.get_or_init(read).as_ref().ok_or_else(|| SampleFault::NoOrigins(object.path.clone()))?;
        let Some(mut origin) = origins.origin(NewAddr(address)) else { return Ok(Place::Probe(None)) };
        // The time of a slow load must not go to the probe that follows it, nor a probe's to the program.
        let is_added = |origin| matches!(origin, Origin::Added(_));
        if has_skid
            && let Some(before) = origins.origin(NewAddr(address - 1)).filter(|&it| is_added(it) != is_added(origin))
            && (is_added(before) || self.instruction(before.address().0).is_some_and(|(_, it)| self.goes_on(it)))
        {
            origin = before;
        }
        Ok(match self.instruction(origin.address().0) {
            beside if is_added(origin) => Place::Probe(beside),
            Some((routine, address)) => Place::Counted(routine, address),
            // A routine that is only copied, or has a piece that the map does not list.
            None => {
                let routines = &object.map.routines;
                let holder = routines[..routines.partition_point(|it| it.address <= origin.address().0)].last();
                Place::Elsewhere(object.name(), holder.map_or(UNKNOWN.into(), |it| it.display_name().into_owned()))
            }
        })
    }
}
