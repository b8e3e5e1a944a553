//! pprof's gzipped protocol buffer: a sample for each context, or without contexts for each instruction.
//!
//! Messages that follow each other merge, so each item is written as a profile of its own and none is kept.

use std::io::{self, Write};
use std::ops::Range;

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;
use rustc_hash::FxHashMap;

use crate::demangle;
use crate::model::{self, ContextTree, Frame, JoinedTree, Need, Weight};
use crate::original::{Code, Original, SourceLine};

#[derive(Message)]
struct Profile {
    #[prost(message, optional, tag = 1)]
    sample_type: Option<ValueType>,
    #[prost(message, optional, tag = 2)]
    sample: Option<Sample>,
    #[prost(message, optional, tag = 3)]
    mapping: Option<Mapping>,
    #[prost(message, optional, tag = 4)]
    location: Option<Location>,
    #[prost(message, optional, tag = 5)]
    function: Option<Function>,
    #[prost(string, optional, tag = 6)]
    string: Option<String>,
}

#[derive(Message)]
struct ValueType {
    #[prost(uint64)]
    name: u64,
    #[prost(uint64)]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    /// Leaf first.
    #[prost(uint64, repeated)]
    locations: Vec<u64>,
    #[prost(int64, repeated)]
    values: Vec<i64>,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64)]
    id: u64,
    #[prost(uint64)]
    start: u64,
    #[prost(uint64)]
    limit: u64,
    #[prost(uint64)]
    offset: u64,
    #[prost(uint64)]
    file: u64,
    #[prost(uint64)]
    build_id: u64,
    #[prost(bool)]
    has_functions: bool,
    #[prost(bool)]
    has_filenames: bool,
    #[prost(bool)]
    has_line_numbers: bool,
    #[prost(bool)]
    has_inline_frames: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64)]
    id: u64,
    #[prost(uint64)]
    mapping: u64,
    #[prost(uint64)]
    address: u64,
    /// Innermost first.
    #[prost(message, repeated)]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64)]
    function: u64,
    #[prost(uint32)]
    line: u32,
}

#[derive(Message)]
struct Function {
    #[prost(uint64)]
    id: u64,
    #[prost(uint64)]
    name: u64,
    #[prost(uint64)]
    symbol: u64,
    #[prost(uint64)]
    file: u64,
}

/// What a location is made for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Point {
    /// A frame as a whole, which whatever is inlined at its entry does not stand for.
    Whole(Frame),
    Instruction(Frame, u64),
}

struct Writer<'w> {
    out: io::BufWriter<GzEncoder<&'w mut dyn Write>>,
    strings: FxHashMap<String, u64>,
    functions: FxHashMap<[u64; 3], u64>,
    /// The object and the addresses of each mapping, whose id is one more than its index.
    mappings: Vec<(usize, Range<u64>)>,
    /// By object.
    locations: FxHashMap<(usize, Point), u64>,
}

pub(super) fn write(profile: &model::Profile, out: &mut dyn Write) -> io::Result<()> {
    let out = io::BufWriter::new(GzEncoder::new(out, Compression::fast()));
    let (strings, functions, mappings, locations) = Default::default();
    let mut writer = Writer { out, strings, functions, mappings, locations };
    writer.string("")?;
    // Viewers show the last type first.
    let mut weights = profile.weights();
    // Only contexts have metrics, and all samples need the same types.
    let has_metrics = profile.objects.iter().all(|object| object.has(Need::Contexts));
    weights.retain(|weight| has_metrics || !matches!(weight, Weight::Metric(_)));
    weights.reverse();
    for weight in &weights {
        let unit = if profile.is_time(*weight) { "nanoseconds" } else { "count" };
        let sample_type = Some(ValueType { name: writer.string(weight.unit())?, unit: writer.string(unit)? });
        writer.put(Profile { sample_type, ..Profile::default() })?;
    }
    let originals = Original::all(profile);
    // The first mapping is the one that a binary on pprof's command line stands for.
    let mut programs_first: Vec<_> = originals.iter().enumerate().collect();
    programs_first.sort_by_key(|(_, original)| !original.object.is_executable);
    for (position, original) in programs_first {
        writer.add_mappings(position, original)?;
        if !original.object.has(Need::Contexts) {
            writer.instructions(position, original)?;
        }
    }
    writer.contexts(&JoinedTree::of(&profile.objects), &originals, &weights)?;
    writer.out.into_inner()?.finish().map(drop)
}

impl Writer<'_> {
    /// pprof finds an address in the file by its distance from the start of its mapping, so each segment needs its own.
    fn add_mappings(&mut self, position: usize, original: &Original<'_>) -> io::Result<()> {
        let segments = original.code().map_or(vec![(0..u64::MAX, 0)], |code| code.text_segments().collect());
        for (span, offset) in segments {
            let mapping = Mapping {
                id: self.mappings.len() as u64 + 1,
                start: span.start,
                limit: span.end,
                offset,
                file: self.string(&original.object.path.to_string_lossy())?,
                build_id: self.string(&original.code().and_then(Code::build_id).unwrap_or_default())?,
                has_functions: true,
                has_filenames: true,
                has_line_numbers: true,
                has_inline_frames: true,
            };
            self.mappings.push((position, span));
            self.put(Profile { mapping: Some(mapping), ..Profile::default() })?;
        }
        Ok(())
    }

    fn contexts(
        &mut self,
        tree: &JoinedTree<'_>,
        originals: &[Original<'_>],
        weights: &[Weight<'_>],
    ) -> io::Result<()> {
        let column = |&weight: &Weight<'_>| tree.weights(|position| originals[position].object.context_weights(weight));
        let nodes = &tree.nodes;
        let columns: Vec<_> = weights.iter().map(column).collect();
        // For each node that has a caller, the location of its call.
        let mut calls = vec![None; nodes.len()];
        for (id, node) in nodes.iter().enumerate() {
            let Some(parent) = node.parent else { continue };
            let mut locate = |id: usize, point| self.location(tree.owners[id], &originals[tree.owners[id]], point);
            if parent != ContextTree::START {
                let caller = nodes[parent].frame;
                let point = node.site.map_or(Point::Whole(caller), |site| Point::Instruction(caller, site));
                calls[id] = Some(locate(parent, point)?);
            }
            if !originals[tree.owners[id]].object.is_kept_frame(node.frame) {
                continue;
            }
            let callers = std::iter::successors(Some(id), |&id| nodes[id].parent).map_while(|id| calls[id]);
            let locations = [locate(id, Point::Whole(node.frame))?].into_iter().chain(callers).collect();
            self.sample(locations, columns.iter().map(|column| column[id]))?;
        }
        Ok(())
    }

    fn instructions(&mut self, position: usize, original: &Original<'_>) -> io::Result<()> {
        for (index, flow) in original.object.counted_flows() {
            let whole = self.location(position, original, Point::Whole(Frame::Routine(index)))?;
            self.sample(vec![whole], [flow.entries, 0])?;
            for (address, count) in flow.instructions(&original.object.map.routines[index]) {
                let location = self.location(position, original, Point::Instruction(Frame::Routine(index), address))?;
                self.sample(vec![location], [0, count])?;
            }
        }
        Ok(())
    }

    fn sample(&mut self, locations: Vec<u64>, values: impl IntoIterator<Item = u64>) -> io::Result<()> {
        let values = values.into_iter().map(|value| i64::try_from(value).unwrap_or(i64::MAX)).collect();
        self.put(Profile { sample: Some(Sample { locations, values }), ..Profile::default() })
    }

    fn location(&mut self, position: usize, original: &Original<'_>, point: Point) -> io::Result<u64> {
        if let Some(&id) = self.locations.get(&(position, point)) {
            return Ok(id);
        }
        let (Point::Whole(frame) | Point::Instruction(frame, _)) = point;
        let routine = if let Frame::Routine(index) = frame { Some(&original.object.map.routines[index]) } else { None };
        let address = if let Point::Instruction(_, address) = point {
            Some(address)
        } else {
            routine.map(|routine| routine.address)
        };
        let mut inlined = address.map(|address| original.lines.frames(address)).unwrap_or_default();
        let outermost = inlined.pop().map_or_else(|| original.lines.at(address?), |frame| frame.line);
        let mut lines = Vec::new();
        for frame in inlined.iter().filter(|_| matches!(point, Point::Instruction(..))) {
            lines.push(self.line(&demangle(frame.symbol), frame.symbol, frame.line)?);
        }
        let name = frame.name(&original.object.map);
        lines.push(self.line(
            &name,
            routine.and_then(|routine| routine.name.as_deref()).unwrap_or(&name),
            outermost,
        )?);
        let id = self.locations.len() as u64 + 1;
        self.locations.insert((position, point), id);
        let holds =
            |(object, span): &(usize, Range<u64>)| *object == position && address.is_some_and(|it| span.contains(&it));
        let mapping = self.mappings.iter().position(holds).map_or(0, |index| index as u64 + 1);
        let location = Location { id, mapping, address: address.unwrap_or(0), lines };
        self.put(Profile { location: Some(location), ..Profile::default() }).map(|()| id)
    }

    fn line(&mut self, name: &str, symbol: &str, line: Option<SourceLine<'_>>) -> io::Result<Line> {
        let key @ [name, symbol, file] =
            [self.string(name)?, self.string(symbol)?, self.string(line.map_or("", |line| line.file.name()))?];
        let new = self.functions.len() as u64 + 1;
        let id = *self.functions.entry(key).or_insert(new);
        if id == new {
            self.put(Profile { function: Some(Function { id, name, symbol, file }), ..Profile::default() })?;
        }
        Ok(Line { function: id, line: line.map_or(0, |line| line.line) })
    }

    fn string(&mut self, text: &str) -> io::Result<u64> {
        let new = self.strings.len() as u64;
        let index = *self.strings.entry(text.into()).or_insert(new);
        if index == new {
            self.put(Profile { string: Some(text.into()), ..Profile::default() })?;
        }
        Ok(index)
    }

    fn put(&mut self, item: Profile) -> io::Result<()> {
        self.out.write_all(&item.encode_to_vec())
    }
}
