//! Pixie's files as a profile that has block counts and nothing else.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use object::{Object as _, ObjectSymbol, SymbolKind};

use super::{MAGIC, SUFFIXES, Text, WORD};
use crate::error::PixieFault;
use crate::file::{FileId, map_file};
use crate::load::binary::any_binary;
use crate::map::{Block, Routine};
use crate::model::{Flow, Object, Profile, add};
use crate::original::Original;
use crate::{Error, Result};

/// By the offset of each block: how often it ran, and how often its branch was taken.
type Counts = BTreeMap<u32, (u64, u64)>;

/// The name that the files of a pair share, if `path` is one of them or that name.
fn prefix(path: &Path) -> Option<PathBuf> {
    let is_suffix = |suffix: &&str| path.extension().is_some_and(|extension| extension == &suffix[1..]);
    let stands_for_pair = || !path.exists() && SUFFIXES.iter().all(|suffix| with_suffix(path, suffix).exists());
    if SUFFIXES.iter().any(is_suffix) { Some(path.with_extension("")) } else { stands_for_pair().then(|| path.into()) }
}

fn with_suffix(prefix: &Path, suffix: &str) -> PathBuf {
    [prefix.as_os_str(), suffix.as_ref()].into_iter().collect::<std::ffi::OsString>().into()
}

/// Whether `path` names a pair of pixie's files: as either of them, or as what their names share.
pub fn is_pair(path: &Path) -> bool {
    prefix(path).is_some()
}

/// Sums the pairs that `paths` name, all of which are of the one binary.
pub(crate) fn load(paths: &[PathBuf], binaries: &[PathBuf]) -> Result<Profile> {
    let prefix = |path: &PathBuf| prefix(path).ok_or_else(|| Error::BadPixie(path.clone(), PixieFault::Magic));
    let mut prefixes = paths.iter().map(prefix).collect::<Result<Vec<_>>>()?;
    // Nothing in these files tells runs apart, so a copy passes for another run. A second name does not.
    let mut seen = BTreeSet::new();
    prefixes.retain(|prefix| FileId::of(&with_suffix(prefix, SUFFIXES[1])).is_none_or(|counts| seen.insert(counts)));
    let [binary] = binaries else { return Err(Error::BadPixie(paths[0].clone(), PixieFault::NoBinary)) };
    let mut object = any_binary(binary)?;
    let original = Original::new(&object);
    let text = Text::of(&original)?;
    let pairs = prefixes.iter().map(|prefix| read_pair(prefix, &text)).collect::<Result<Vec<_>>>()?;
    let (routines, flows) = routines(&object, &text, &total(&pairs));
    object.keep_only_blocks(routines, flows);
    object.processes = pairs.len() as u64;
    Ok(Profile { objects: vec![object], ..Profile::default() })
}

fn read_pair(prefix: &Path, text: &Text<'_, '_>) -> Result<Counts> {
    let paths = SUFFIXES.map(|suffix| with_suffix(prefix, suffix));
    let bad = |file: usize, fault| Error::BadPixie(paths[file].clone(), fault);
    let body = |file: usize| {
        let bytes = map_file(&paths[file]).map_err(|error| Error::Unreadable(paths[file].clone(), error))?;
        let (words, rest) = bytes.as_chunks();
        let mut words = words.iter().map(|&word| text.decode(word));
        if words.next() != Some(MAGIC[file]) || !rest.is_empty() {
            return Err(bad(file, PixieFault::Magic));
        }
        let found = words.next().ok_or_else(|| bad(file, PixieFault::Magic))?;
        let expected = text.hash();
        if found != expected {
            return Err(bad(file, PixieFault::Hash { found, expected }));
        }
        Ok(words.collect::<Vec<u32>>())
    };
    let mut offsets = body(0)?;
    let counts = body(1)?;
    offsets.pop().filter(|&length| length == text.len()).ok_or_else(|| bad(0, PixieFault::Blocks))?;
    if offsets.len() != counts.len() {
        return Err(bad(1, PixieFault::Counts));
    }
    let mut blocks = Counts::new();
    for (offset, count) in offsets.into_iter().zip(counts) {
        match blocks.last_entry() {
            Some(mut last) if offset == 0 => last.get_mut().1 = count.into(),
            last if offset >= text.len() || last.as_ref().is_some_and(|last| offset <= *last.key()) => {
                return Err(bad(0, PixieFault::Blocks));
            }
            _ => _ = blocks.insert(offset, (count.into(), 0)),
        }
    }
    Ok(blocks)
}

/// The sum of runs that need not agree on where blocks start.
fn total(pairs: &[Counts]) -> Counts {
    let mut total: Counts = pairs.iter().flat_map(Counts::keys).map(|&start| (start, (0, 0))).collect();
    for pair in pairs {
        let ends = pair.keys().skip(1).copied().chain([u32::MAX]);
        for ((&start, &(runs, taken)), end) in pair.iter().zip(ends) {
            for (_, sums) in total.range_mut(start..end) {
                add(&mut sums.0, runs);
            }
            if let Some((_, last)) = total.range_mut(start..end).next_back() {
                add(&mut last.1, taken);
            }
        }
    }
    total
}

/// Deals the blocks out to the routines of the map or, in an original, of the symbols.
fn routines(object: &Object, text: &Text<'_, '_>, counts: &Counts) -> (Vec<Routine>, Vec<Flow>) {
    let file = text.code.file();
    let functions =
        file.symbols().chain(file.dynamic_symbols()).filter(|it| it.kind() == SymbolKind::Text && it.is_definition());
    let symbols = functions.filter(|_| object.map.routines.is_empty()).map(|it| (it.address(), it.name().ok(), None));
    let mapped = object.map.routines.iter().map(|it| (it.address, it.name.as_deref(), it.left_alone.as_ref()));
    let mut starts = BTreeMap::from([(0, (None, None))]);
    for (address, name, left_alone) in symbols.chain(mapped) {
        starts.extend(
            text.offset(address).filter(|&offset| offset < text.len()).map(|offset| (offset, (name, left_alone))),
        );
    }
    let ends = starts.keys().skip(1).copied().chain([text.len()]);
    let routine = |start: u32, end: u32, name: Option<&str>, left_alone: Option<&String>| {
        let (address, size) = (text.address(start), u64::from(end - start) * WORD);
        let mut routine = Routine { name: name.map(str::to_owned), address, size, ..Routine::default() };
        let (blocks, flow) = blocks(text, counts, start, end);
        routine.left_alone = left_alone.filter(|_| flow.blocks.iter().all(|&count| count == 0)).cloned();
        routine.blocks = if routine.left_alone.is_none() { blocks } else { Vec::new() };
        (routine, flow)
    };
    starts.iter().zip(ends).map(|((&start, &(name, left_alone)), end)| routine(start, end, name, left_alone)).unzip()
}

/// The blocks from `start` to `end`. Calls are the runs of the first, less the branches to it that the counts show.
fn blocks(text: &Text<'_, '_>, counts: &Counts, start: u32, end: u32) -> (Vec<Block>, Flow) {
    let first = counts.range(..=start).next_back().map_or((0, 0), |(_, &counts)| counts);
    let all: Vec<_> =
        [(start, first)].into_iter().chain(counts.range(start + 1..end).map(|(&at, &it)| (at, it))).collect();
    let mut blocks = Vec::new();
    let mut flow = Flow { entries: first.0, ..Flow::default() };
    for (&(from, (runs, taken)), to) in all.iter().zip(all.iter().skip(1).map(|next| next.0).chain([end])) {
        let last = text.code.decode(text.address(from), text.address(to), &mut Vec::new()).pop();
        flow.entries = flow.entries.saturating_sub(match last.map(|last| last.flow) {
            Some(eelrs_arch::Flow::Jump(target)) if target.0 == text.address(start) => runs,
            Some(eelrs_arch::Flow::Branch(target)) if target.0 == text.address(start) => taken,
            _ => 0,
        });
        blocks.push(Block {
            address: text.address(from),
            sizes: vec![WORD as u8; (to - from) as usize],
            arrivals: Vec::new(),
        });
        flow.blocks.push(runs);
    }
    (blocks, flow)
}
