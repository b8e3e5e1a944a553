//! Composes footprints bottom-up, and hands each reuse of a line to [`Conflicts`] where it first shows.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;

use super::conflicts::{Conflicts, Touch};
use super::store::{Part, Region, Store};
use super::structure::{Body, Loop, Structure};
use crate::map::Block;
use crate::model::sum;

/// For each line, the chance that one execution of some code touches it.
pub(super) type Footprint = Vec<(u32, f64)>;

// These three were fitted on lua, python and sqlite, and docs/figures.md has the error on other workloads too.
/// Counts do not show that the entries of a loop differ, and that within one a rare line comes back sooner than on average.
/// A loop that makes this many passes has seen all its cases, and one that makes fewer is burstier by that power of the ratio.
const STEADY_PASSES: f64 = 320.0;
const BURSTINESS: f64 = 0.4;
/// Nor do they show that in recursive code a few activations do most of the work, as the outermost one of an interpreter
/// does. So a usual entry of such a loop makes only this power of the average number of passes.
const RECURSIVE_SKEW: f64 = 0.8;
/// A line that a routine touches more rarely than this is taken to miss each time, which keeps footprints small.
const RAREST: f64 = 1e-4;
/// So are the rarest lines of a footprint that would fill the largest cache more often than this.
const MOST_CACHEFULS: u64 = 8;
/// A footprint may have this many lines, however small the caches are.
const LEAST_LIMIT: u64 = 8192;

/// The lines that hold code which ran, numbered densely.
pub(super) struct Lines {
    size: u64,
    /// The address of each, divided by the size.
    pub numbers: Vec<u64>,
    /// The routine that ran each most, by its place in the structure.
    pub owners: Vec<usize>,
}

impl Lines {
    pub fn new(structure: &Structure<'_>, size: u64) -> Self {
        let mut busiest = BTreeMap::new();
        for (place, body) in structure.routines.iter().enumerate() {
            for (block, &count) in body.routine.blocks.iter().zip(&body.flow.blocks).filter(|&(_, &count)| count > 0) {
                for number in numbers_of(block, size) {
                    let owner = busiest.entry(number).or_insert((count, place));
                    *owner = (count, place).max(*owner);
                }
            }
        }
        Self { size, owners: busiest.values().map(|owner| owner.1).collect(), numbers: busiest.into_keys().collect() }
    }

    /// Of a block that ran.
    fn of(&self, block: &Block) -> RangeInclusive<u32> {
        let numbers = numbers_of(block, self.size);
        let dense = |number| self.numbers.partition_point(|&lower| lower < number) as u32;
        dense(*numbers.start())..=dense(*numbers.end())
    }
}

fn numbers_of(block: &Block, size: u64) -> RangeInclusive<u64> {
    block.address / size..=(block.address + block.size().saturating_sub(1)) / size
}

/// How one pass through a loop's body uses a line.
#[derive(Clone, Copy, Default)]
struct Use {
    /// The expected number of its own blocks that enter the line. They are mostly alternatives.
    own: f64,
    /// The expected number of inner loops and callees that touch it, and the chance that any does.
    inner: f64,
    any_inner: f64,
}

impl Use {
    fn chance(self) -> f64 {
        either(self.own.min(1.0), self.any_inner)
    }

    fn touches(self) -> f64 {
        self.own + self.inner
    }
}

type Uses = FxHashMap<u32, Use>;

fn either(a: f64, b: f64) -> f64 {
    a + b - a * b
}

/// That something with this chance happens within so many tries.
fn within(chance: f64, tries: f64) -> f64 {
    1.0 - (1.0 - chance.min(1.0)).powf(tries)
}

struct Composer<'c> {
    lines: &'c Lines,
    conflicts: &'c mut Conflicts,
    store: Store,
    /// Of each routine so far.
    routines: Vec<Region>,
    /// The most lines in a footprint.
    limit: usize,
    /// For each line, the misses that it got for being dropped from footprints.
    dropped: Vec<f64>,
}

/// `largest` is the number of lines in the largest cache.
pub(super) fn compose(structure: &Structure<'_>, lines: &Lines, largest: u64, conflicts: &mut Conflicts) {
    let runs = sum(structure.routines.iter().flat_map(|body| &body.loops).map(|part| part.entries));
    let mut composer = Composer {
        lines,
        conflicts,
        store: Store::new(runs),
        routines: Vec::new(),
        limit: largest.saturating_mul(MOST_CACHEFULS).max(LEAST_LIMIT) as usize,
        dropped: vec![0.0; lines.numbers.len()],
    };
    for body in &structure.routines {
        let region = composer.routine(body);
        composer.routines.push(region);
    }
    // Each line misses at its first use, which is among those of a line that was dropped.
    for (line, dropped) in (0..).zip(composer.dropped) {
        conflicts.miss(line, dropped.max(1.0));
    }
}

impl Composer<'_> {
    fn routine(&mut self, body: &Body<'_>) -> Region {
        // A callee's footprint has to last until all returns from it have been noted.
        let own_uses: Vec<Uses> = body.loops.iter().map(|part| self.own_uses(body, part)).collect();
        let mut regions: Vec<Region> = Vec::new();
        for (part, own) in body.loops.iter().zip(own_uses) {
            let mut parts = Vec::new();
            for &block in &part.blocks {
                for &(callee, count) in body.callees.get(&block).into_iter().flatten() {
                    parts.extend(Store::parts(&self.routines[callee], count, block));
                }
            }
            for &inner in &part.inner {
                let Loop { entries, header, .. } = body.loops[inner];
                parts.extend(Store::parts(&regions[inner], entries, header.unwrap_or(0)));
            }
            let is_whole = part.header.is_none();
            let users = if is_whole { body.callers } else { 1 };
            let (parts, deferred) = self.store.choose(parts, users);
            let pass = one_pass(own, parts.clone(), part.iterations, &self.store, self.conflicts);
            for composed in parts {
                self.store.release(composed, self.conflicts);
            }
            let skew = if body.is_recursive { RECURSIVE_SKEW } else { 1.0 };
            let mut footprint = across_passes(pass, part.entries, part.iterations, skew, self.conflicts);
            self.drop_rare_lines(&mut footprint, if is_whole { RAREST } else { 0.0 }, part.entries);
            regions.push(self.store.keep(footprint, &deferred, part.entries, users));
        }
        regions.pop().expect("the last loop is the routine as a whole")
    }

    /// How one pass of `part` uses the lines of its own blocks.
    fn own_uses(&mut self, body: &Body<'_>, part: &Loop) -> Uses {
        let mut own = Uses::default();
        // A killed process leaves edges into blocks that it never counted.
        for &block in part.blocks.iter().filter(|&&block| body.flow.blocks[block as usize] > 0) {
            self.enter_lines(body, part, block, |line, count| {
                own.entry(line).or_default().own += count as f64 / part.iterations as f64
            });
        }
        own
    }

    /// Takes the lines that are rarer than `rarest`, or beyond the limit, to miss in each of so many `entries`.
    fn drop_rare_lines(&mut self, footprint: &mut Footprint, rarest: f64, entries: u64) {
        let mut dropped: Footprint = footprint.extract_if(.., |&mut (_, chance)| chance < rarest).collect();
        if footprint.len() > self.limit {
            footprint.select_nth_unstable_by(self.limit, |a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
            dropped.extend(footprint.drain(self.limit..));
            footprint.shrink_to_fit();
        }
        for (line, chance) in dropped {
            self.dropped[line as usize] += chance * entries as f64;
        }
    }

    /// Tells how often `block` enters each of its lines. Going on within a line always hits, unless a call came between.
    fn enter_lines(&mut self, body: &Body<'_>, part: &Loop, block: u32, mut enter: impl FnMut(u32, u64)) {
        let lines = self.lines.of(&body.routine.blocks[block as usize]);
        let count = body.flow.blocks[block as usize];
        let first = *lines.start();
        let mut staying = 0u64;
        for &(from, taken) in body.sources[block as usize].iter().filter(|_| part.header != Some(block)) {
            if *self.lines.of(&body.routine.blocks[from as usize]).end() == first {
                staying = staying.saturating_add(taken);
                for &(callee, calls) in body.callees.get(&from).into_iter().flatten() {
                    self.store.add_returns(&self.routines[callee], first, calls.min(taken));
                }
            }
        }
        for line in lines {
            enter(line, if line == first { count.saturating_sub(staying) } else { count });
        }
    }
}

/// Parts that ran equally often are taken to run together, and so are composed first: a rare branch that calls a routine
/// five times does not call it in five passes. Likewise, calls of one routine in a row are a loop.
fn one_pass(mut uses: Uses, mut parts: Vec<Part>, passes: u64, store: &Store, conflicts: &mut Conflicts) -> Footprint {
    parts.sort_by_key(|part| (part.count, part.block));
    for together in parts.chunk_by(|a, b| a.count == b.count) {
        let count = together[0].count;
        let mut joint = Uses::default();
        if let [only] = together {
            include(&mut uses, store.lines(only.footprint), count as f64 / passes as f64);
            continue;
        }
        for row in together.chunk_by(|a, b| a.footprint == b.footprint) {
            let repeated = across_passes(
                store.lines(row[0].footprint).clone(),
                count,
                count.saturating_mul(row.len() as u64),
                1.0,
                conflicts,
            );
            include(&mut joint, &repeated, 1.0);
        }
        include(&mut uses, &within_passes(joint, count, conflicts), count as f64 / passes as f64);
    }
    within_passes(uses, passes, conflicts)
}

/// Adds a part that runs this often in a pass.
fn include(uses: &mut Uses, part: &Footprint, rate: f64) {
    for &(line, chance) in part {
        let used = uses.entry(line).or_default();
        let touches = chance * rate;
        used.inner += touches;
        used.any_inner = either(used.any_inner, touches.min(1.0));
    }
}

/// Where several parts of one pass touch a line, they are taken to be spread evenly over the pass.
fn within_passes(uses: Uses, passes: u64, conflicts: &mut Conflicts) -> Footprint {
    let uses: Vec<_> = uses.into_iter().filter(|(_, used)| used.chance() > 0.0).collect();
    let passes = passes as f64;
    let reuse =
        |used: Use| (passes * (used.touches() - used.chance()), 1.0 / (used.touches() / used.chance()).max(2.0));
    let chance = |used: Use, gap: f64| used.chance() * within(gap, used.touches() / used.chance());
    by_gap(&uses, reuse, chance, conflicts);
    uses.into_iter().map(|(line, used)| (line, used.chance())).collect()
}

/// Counts the reuses from one pass to a later one, and returns the footprint of the whole loop.
fn across_passes(pass: Footprint, entries: u64, iterations: u64, skew: f64, conflicts: &mut Conflicts) -> Footprint {
    if iterations == entries {
        return pass;
    }
    let trips = iterations as f64 / entries as f64;
    let usual = trips.powf(skew);
    let sooner = (STEADY_PASSES / trips).powf(BURSTINESS).max(1.0);
    let gap = |chance: f64| (1.0 / (chance + 1.0 / trips) / sooner).max(1.0);
    let reuse = |chance: f64| (entries as f64 * (trips * chance - within(chance, usual)), gap(chance));
    by_gap(&pass, reuse, within, conflicts);
    pass.into_iter().map(|(line, chance)| (line, within(chance, usual))).collect()
}

/// `reuse` tells how often a line is reused and after how many passes, and `chance` whether a line is touched in so
/// many. Gaps are shared between the two nearest powers of two, so that few kinds of stretch serve all lines.
fn by_gap<T: Copy>(
    lines: &[(u32, T)],
    reuse: impl Fn(T) -> (f64, f64),
    chance: impl Fn(T, f64) -> f64,
    conflicts: &mut Conflicts,
) {
    let reuses: Vec<_> =
        lines.iter().map(|&(_, line)| reuse(line)).map(|(count, gap)| (count.max(0.0), gap.log2())).collect();
    let at = |power: i32, (count, exact): (f64, f64)| count * (1.0 - (exact - f64::from(power)).abs()).max(0.0);
    let mut totals = BTreeMap::<i32, f64>::new();
    for &reuse in reuses.iter().filter(|reuse| reuse.0 > 0.0) {
        let below = reuse.1.floor() as i32;
        for power in [below, below + 1] {
            *totals.entry(power).or_default() += at(power, reuse);
        }
    }
    totals.retain(|_, total| conflicts.matters(*total));
    for power in totals.into_keys() {
        let gap = f64::from(power).exp2();
        let touch = |(&(line, used), &reuse): (&(u32, T), _)| Touch {
            line,
            chance: chance(used, gap) as f32,
            reuses: at(power, reuse) as f32,
        };
        conflicts.stretch(lines.iter().zip(&reuses).map(touch));
    }
}
