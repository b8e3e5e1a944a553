//! What Callgrind's format takes for functions, each with its instructions and its calls.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use crate::attribution::Attribution;
use crate::demangle;
use crate::export::Frames;
use crate::model::{Flow, Need, Profile, RoutineKey, Weight, add};
use crate::original::{Callee, Original, SourceFrame, SourceLine, call_table};

/// The caller of routines that are also called from elsewhere.
const UNKNOWN_CALLER: &str = "[outside]";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Key<'o> {
    Routine(RoutineKey),
    /// All copies in the object at this position of a function with this symbol and declaration.
    Inlined(usize, &'o str, Option<SourceLine<'o>>),
    UnknownCaller,
}

/// An instruction.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position<'o> {
    pub address: u64,
    pub line: Option<SourceLine<'o>>,
}

#[derive(Default)]
pub(super) struct Function<'o> {
    pub name: String,
    pub object: Option<usize>,
    pub start: Position<'o>,
    /// How often each ran.
    pub instructions: Vec<(Position<'o>, u64)>,
    pub calls: BTreeMap<(Position<'o>, Key<'o>), Calls>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Calls {
    pub count: u64,
    /// With those of their callees.
    pub instructions: u64,
}

pub(super) type Functions<'o> = BTreeMap<Key<'o>, Function<'o>>;

/// Each routine that ran, calls or is called, and as `frames` say the functions that are inlined into those.
pub(super) fn of<'o, 'a>(profile: &'a Profile, originals: &'o [Original<'a>], frames: Frames) -> Functions<'o> {
    let mut builder = Builder { originals, functions: Functions::new(), nests: BTreeMap::new() };
    let attribution = (frames == Frames::Inlined).then(|| Attribution::new(profile, originals));
    for (position, object) in profile.objects.iter().enumerate() {
        for (index, flow) in object.counted_flows() {
            match &attribution {
                Some(attribution) => builder.add_with_inlined(attribution, (position, index), &flow),
                None => builder.add_whole((position, index), &flow),
            }
        }
    }
    if profile.has(Need::Contexts) {
        builder.add_calls(profile);
    }
    builder.functions
}

/// The functions that an instruction is in, outermost first, each with the place in it that leads there.
type Nest<'o> = Vec<(Key<'o>, Position<'o>)>;

struct Builder<'o, 'a> {
    originals: &'o [Original<'a>],
    functions: Functions<'o>,
    /// For the calls that inlined functions make, by routine and address.
    nests: BTreeMap<(RoutineKey, u64), Nest<'o>>,
}

impl<'o> Builder<'o, '_> {
    fn position(&self, object: usize, address: u64) -> Position<'o> {
        Position { address, line: self.originals[object].lines.at(address) }
    }

    fn routine(&mut self, key @ (object, index): RoutineKey) -> &mut Function<'o> {
        let original = &self.originals[object];
        let start = self.position(object, original.object.map.routines[index].address);
        let new = || Function { name: original.name(index).into(), object: Some(object), start, ..Function::default() };
        self.functions.entry(Key::Routine(key)).or_insert_with(new)
    }

    fn inlined(&mut self, object: usize, frame: &SourceFrame<'o>, address: u64) -> Key<'o> {
        let key = Key::Inlined(object, frame.symbol, frame.declaration);
        self.functions.entry(key).or_insert_with(|| Function {
            name: format!("{} [inlined]", demangle(frame.symbol)),
            object: Some(object),
            start: Position { address, line: frame.declaration.or(frame.line) },
            ..Function::default()
        });
        key
    }

    fn add_whole(&mut self, key @ (object, index): RoutineKey, flow: &Flow) {
        let mut counts = flow.instructions(&self.originals[object].object.map.routines[index]);
        counts.sort_unstable();
        let instructions = counts.into_iter().map(|(address, count)| (self.position(object, address), count)).collect();
        self.routine(key).instructions = instructions;
    }

    /// Each copy of an inlined function passes for a callee, which is called as often as its first instruction runs.
    fn add_with_inlined(&mut self, attribution: &Attribution<'o, '_>, key @ (object, index): RoutineKey, flow: &Flow) {
        self.routine(key);
        let transfers = &self.originals[object].object.map.routines[index].transfers;
        let sites: FxHashSet<u64> = transfers.iter().map(|transfer| transfer.address).collect();
        let mut starts = BTreeMap::new();
        for charge in attribution.charges(key, flow) {
            let (address, executed) = (charge.address, charge.cost.executed);
            let (mut nest, mut current) = (Nest::new(), Key::Routine(key));
            for pair in charge.frames.windows(2).rev().filter(|pair| !pair[0].symbol.is_empty()) {
                let (inner, outer) = (&pair[0], &pair[1]);
                let start = *starts.entry(inner.copy).or_insert(address);
                let (site, callee) =
                    (Position { address: start, line: outer.line }, self.inlined(object, inner, start));
                let count = if start == address { executed } else { 0 };
                self.add_call(current, site, callee, Calls { count, instructions: executed });
                nest.push((std::mem::replace(&mut current, callee), site));
            }
            let position = Position { address, line: charge.line };
            self.functions.entry(current).or_default().instructions.push((position, executed));
            if !nest.is_empty() && sites.contains(&address) {
                nest.push((current, position));
                self.nests.insert((key, address), nest);
            }
        }
    }

    fn add_calls(&mut self, profile: &Profile) {
        let is_kept = |(position, index): RoutineKey| profile.objects[position].is_kept(index);
        let (mut has_caller, mut from_outside) = (FxHashSet::default(), Vec::new());
        for row in call_table(&self.originals.iter().collect::<Vec<_>>(), Some(Weight::Instructions)) {
            // Only contexts tell what a call costs.
            let Callee::Routine(callee) = row.callee else { continue };
            if !profile.objects[callee.0].has(Need::Contexts) || !is_kept(callee) {
                continue;
            }
            self.routine(callee);
            let calls = Calls { count: row.count, instructions: row.weight };
            if let Some((caller, site)) = row.caller.filter(|&(caller, _)| is_kept(caller)) {
                self.add_call_of_routine(caller, site, callee, calls);
                has_caller.insert(callee);
            } else {
                from_outside.push((callee, calls));
            }
        }
        // Readers take a routine's inclusive cost from the calls of it, as soon as it has any.
        for (callee, calls) in from_outside.into_iter().filter(|(callee, _)| has_caller.contains(callee)) {
            self.functions.entry(Key::UnknownCaller).or_insert_with(|| Function {
                name: UNKNOWN_CALLER.into(),
                instructions: vec![Default::default()],
                ..Function::default()
            });
            self.add_call(Key::UnknownCaller, Position::default(), Key::Routine(callee), calls);
        }
    }

    fn add_call_of_routine(&mut self, caller: RoutineKey, site: u64, callee: RoutineKey, calls: Calls) {
        self.routine(caller);
        let plain = || vec![(Key::Routine(caller), self.position(caller.0, site))];
        let (mut callee, mut calls) = (Key::Routine(callee), calls);
        for (function, site) in self.nests.get(&(caller, site)).cloned().unwrap_or_else(plain).into_iter().rev() {
            self.add_call(function, site, callee, calls);
            (callee, calls.count) = (function, 0);
        }
    }

    fn add_call(&mut self, caller: Key<'o>, site: Position<'o>, callee: Key<'o>, calls: Calls) {
        let sum = self.functions.entry(caller).or_default().calls.entry((site, callee)).or_default();
        add(&mut sum.count, calls.count);
        add(&mut sum.instructions, calls.instructions);
    }
}
