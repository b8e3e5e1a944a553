//! The contexts of all objects, merged by name, for the formats that know nothing else.

use rustc_hash::FxHashMap;

use crate::model::{ContextTree, Frame, JoinedTree, Profile, Weight, add};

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

impl Stacks {
    /// `spell` makes a name fit for the format.
    pub fn new(profile: &Profile, weight: Weight<'_>, spell: fn(&str) -> String) -> Self {
        let mut names = Vec::new();
        let mut stacks = vec![Stack::default()];
        let mut name_ids = FxHashMap::default();
        let mut stack_ids = FxHashMap::default();
        let tree = JoinedTree::of(&profile.objects);
        let weights = tree.weights(|position| profile.objects[position].context_weights(weight));
        let mut name_of = |owner: usize, frame: Frame| {
            *name_ids.entry(spell(&frame.name(&profile.objects[owner].map))).or_insert_with_key(|text| {
                names.push(text.clone());
                names.len() - 1
            })
        };
        let mut frame_names = FxHashMap::default();
        let mut merged = vec![0; tree.nodes.len()];
        for (id, node) in tree.nodes.iter().enumerate().filter(|&(id, _)| id != ContextTree::START) {
            let parent = node.parent.map_or(0, |parent| merged[parent]);
            let owner = tree.owners[id];
            let name = *frame_names.entry((owner, node.frame)).or_insert_with(|| name_of(owner, node.frame));
            merged[id] = *stack_ids.entry((parent, name)).or_insert_with(|| {
                let new = stacks.len();
                stacks.push(Stack { name, ..Stack::default() });
                stacks[parent].children.push(new);
                new
            });
            add(&mut stacks[merged[id]].weight, weights[id]);
        }
        Self { names, stacks }
    }
}
