//! Gives back the time of code that ran in the shadow of its probes.
//!
//! A processor works on many instructions at once, and a sample names the one that holds up the rest. In a loop of a few
//! cheap instructions that is always the probe. But no instruction takes no time, so a block whose samples say less than
//! the least that it can have taken gets the rest from the samples in its routine's probes.

use crate::model::{Hits, Object, Samples};

/// The quickest processors finish this many instructions in a nanosecond.
const MOST_INSTRUCTIONS_IN_NANOSECOND: u64 = 16;

/// `in_probes` are the samples of time beside the code of `routine`, in the object at `position`.
pub(super) fn give_back(samples: &mut Samples, (position, object): (usize, &Object), routine: usize, in_probes: Hits) {
    let Some(flow) = object.flow(routine) else { return };
    let period = (in_probes.amount / in_probes.samples.max(1)).max(1);
    let sampled = samples.routines.entry((position, routine)).or_default();

    let mut shortfalls = Vec::new();
    for (block, &count) in object.map.routines[routine].blocks.iter().zip(&flow.blocks) {
        let least = count.saturating_mul(block.sizes.len() as u64) / MOST_INSTRUCTIONS_IN_NANOSECOND;
        let mut seen = Hits::default();
        for (_, it) in sampled.range(block.address..block.address.saturating_add(block.size())) {
            seen.add(it.own);
        }
        shortfalls.push((least.saturating_sub(seen.amount) / period, block));
    }
    // The recording may be of a part of the run, so all shrink alike to what the probes have.
    let wanted: u128 = shortfalls.iter().map(|&(shortfall, _)| u128::from(shortfall)).sum();
    let granted = wanted.min(in_probes.samples.into());
    for (shortfall, block) in shortfalls.into_iter().filter(|&(shortfall, _)| shortfall > 0) {
        let mut left = (u128::from(shortfall) * granted / wanted) as u64;
        for (address, instructions_left) in block.addresses().zip((1..=block.sizes.len() as u64).rev()) {
            let share = left / instructions_left;
            left -= share;
            if share > 0 {
                let hits = Hits { amount: share * period, samples: share };
                sampled.entry(address).or_default().own.add(hits);
                samples.total.add(hits);
                samples.in_probes = samples.in_probes.without(hits);
            }
        }
    }
}
