//! The contexts of all objects, merged by name, for the formats that know nothing else.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::Frames;
use crate::attribution::Attribution;
use crate::demangle;
use crate::model::{ContextTree, JoinedTree, Profile, RoutineKey, Weight, add, sum};
use crate::original::{Original, SourceFrame};

/// Stack 0 is the empty one, and each other comes after its parent.
pub(super) struct Stacks {
    pub names: Vec<String>,
    pub stacks: Vec<Stack>,
}

#[derive(Default)]
pub(super) struct Stack {
    /// The index of its innermost frame's name.
    pub name: usize,
    /// Without its children's.
    pub weight: u64,
    pub children: Vec<usize>,
}

/// The names of some inlined functions, outermost first.
type Chain = Vec<usize>;

struct Builder {
    done: Stacks,
    spell: fn(&str) -> String,
    name_ids: FxHashMap<String, usize>,
    stack_ids: FxHashMap<(usize, usize), usize>,
}

impl Stacks {
    /// `spell` makes a name fit for the format.
    pub fn new(profile: &Profile, weight: Weight<'_>, frames: Frames, spell: fn(&str) -> String) -> Self {
        let done = Self { names: Vec::new(), stacks: vec![Stack::default()] };
        let mut builder = Builder { done, spell, name_ids: FxHashMap::default(), stack_ids: FxHashMap::default() };
        let tree = JoinedTree::of(&profile.objects);
        let weights = tree.weights(|position| profile.objects[position].context_weights(weight));
        let originals = Original::all(profile);
        let mut shares = FxHashMap::default();
        if frames == Frames::Inlined && weight == Weight::Instructions {
            shares = builder.inlined_shares(&Attribution::new(profile, &originals));
        }
        let (mut frame_names, mut site_chains) = (FxHashMap::default(), FxHashMap::default());
        let mut merged = vec![0; tree.nodes.len()];
        for (id, node) in tree.nodes.iter().enumerate().filter(|&(id, _)| id != ContextTree::START) {
            let mut parent = node.parent.map_or(0, |parent| merged[parent]);
            if let Some(site) = node.site.filter(|_| frames == Frames::Inlined) {
                let caller = tree.owner_of_site(id);
                let chain = site_chains.entry((caller, site));
                let chain = chain.or_insert_with(|| builder.chain(&originals[caller].lines.frames(site)));
                parent = builder.descend(parent, chain);
            }
            let owner = tree.owners[id];
            let name = frame_names.entry((owner, node.frame));
            let name = *name.or_insert_with(|| builder.name(&node.frame.name(&profile.objects[owner].map)));
            merged[id] = builder.descend(parent, &[name]);
            builder.share_out(merged[id], weights[id], tree.routine_of(id).and_then(|routine| shares.get(&routine)));
        }
        builder.done
    }
}

impl Builder {
    fn name(&mut self, text: &str) -> usize {
        *self.name_ids.entry((self.spell)(text)).or_insert_with_key(|text| {
            self.done.names.push(text.clone());
            self.done.names.len() - 1
        })
    }

    /// The inlined ones among `frames`.
    fn chain(&mut self, frames: &[SourceFrame<'_>]) -> Chain {
        let named = frames.iter().rev().skip(1).filter(|frame| !frame.symbol.is_empty());
        named.map(|frame| self.name(&demangle(frame.symbol))).collect()
    }

    /// The stack that has `names` on top of `stack`.
    fn descend(&mut self, mut stack: usize, names: &[usize]) -> usize {
        let stacks = &mut self.done.stacks;
        for &name in names {
            stack = *self.stack_ids.entry((stack, name)).or_insert_with(|| {
                let new = stacks.len();
                stacks.push(Stack { name, ..Stack::default() });
                stacks[stack].children.push(new);
                new
            });
        }
        stack
    }

    /// For each routine, the instructions that it ran within each chain.
    fn inlined_shares(&mut self, attribution: &Attribution<'_, '_>) -> FxHashMap<RoutineKey, BTreeMap<Chain, u64>> {
        let mut shares = FxHashMap::<_, BTreeMap<_, _>>::default();
        let mut chains = FxHashMap::default();
        for charge in attribution.all() {
            let copy = (charge.routine.0, charge.frames.first().map(|frame| frame.copy));
            let chain = chains.entry(copy).or_insert_with(|| self.chain(&charge.frames));
            add(shares.entry(charge.routine).or_default().entry(chain.clone()).or_default(), charge.cost.executed);
        }
        shares
    }

    /// Gives `weight` to `stack`, or in the proportions of `shares` to the chains on top of it. None is lost to rounding.
    fn share_out(&mut self, stack: usize, mut weight: u64, shares: Option<&BTreeMap<Chain, u64>>) {
        let mut whole = sum(shares.into_iter().flat_map(BTreeMap::values).copied());
        for (chain, &part) in shares.into_iter().flatten() {
            let share =
                (u128::from(weight) * u128::from(part.min(whole))).checked_div(whole.into()).unwrap_or(0) as u64;
            weight -= share;
            whole = whole.saturating_sub(part);
            if share > 0 {
                let inner = self.descend(stack, chain);
                add(&mut self.done.stacks[inner].weight, share);
            }
        }
        add(&mut self.done.stacks[stack].weight, weight);
    }
}
