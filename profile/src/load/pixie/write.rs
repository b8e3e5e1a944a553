//! Block counts as pixie's pair of files, and as prof's `mon.out`.

use std::collections::{BTreeMap, BTreeSet};

use super::{MAGIC, Text, WORD};
use crate::model::{Flow, Need, Object, Profile, add, sum};
use crate::original::Original;
use crate::{Error, Result};

/// The magic number of `mon.out`, with the flag for block counts.
const MON_MAGIC: u32 = 0x0f0e_0000 | 4;

/// The contents of `N` files.
pub struct Files<const N: usize> {
    /// Each file's bytes.
    pub contents: [Vec<u8>; N],
    /// What a reader should know before trusting the counts.
    pub warning: Option<String>,
}

/// The two files, in the order of [`SUFFIXES`](super::SUFFIXES), for the [main object](Profile::main_object).
pub fn pair(profile: &Profile, with_branch_counts: bool) -> Result<Files<2>> {
    let original = counted(profile)?;
    let text = Text::of(&original)?;
    let taken = if with_branch_counts { taken_branches(&original, &text) } else { BTreeMap::new() };
    let blocks = blocks(original.object, &text);
    let mut entries = Vec::new();
    let ends = blocks.iter().skip(1).map(|&(start, _)| start).chain([text.len()]);
    for (&(start, count), end) in blocks.iter().zip(ends) {
        entries.push((start, count));
        entries.extend(taken.range(start..end).next().map(|(_, &taken)| (0, taken)));
    }
    let (counts, warning) = saturated(entries.iter().map(|&(_, count)| count));
    let offsets = entries.iter().map(|&(offset, _)| offset).chain([text.len()]);
    let [addrs_header, counts_header] = MAGIC.map(|magic| [magic, text.hash()].into_iter());
    Ok(Files {
        contents: [text.encode(addrs_header.chain(offsets)), text.encode(counts_header.chain(counts))],
        warning,
    })
}

/// A `mon.out` without samples. It has a word for each two instructions: how often blocks started there.
pub fn mon(profile: &Profile) -> Result<Files<1>> {
    let original = counted(profile)?;
    let text = Text::of(&original)?;
    if text.code.machine.word != 4 {
        let binary = original.object.path.clone();
        return Err(Error::Lacks { binary, what: "32-bit addresses", remedy: "use --format pixie, which needs none" });
    }
    let mut pairs = vec![0; text.len().div_ceil(2) as usize];
    for (start, count) in blocks(original.object, &text) {
        add(&mut pairs[start as usize / 2], count);
    }
    let low = text.start as u32;
    let size = pairs.len() as u32 * WORD as u32;
    let (counts, warning) = saturated(pairs);
    let header = [MON_MAGIC, low, low.wrapping_add(size.wrapping_mul(2)), 0, size];
    Ok(Files { contents: [text.encode(header.into_iter().chain(counts))], warning })
}

fn counted(profile: &Profile) -> Result<Original<'_>> {
    let object = profile.main_object()?;
    object.require(Need::Flow)?;
    profile.require_kept_routines()?;
    Ok(Original::new(object))
}

/// The offset and count of each block. Each reaches to the next, so whatever lies between the routines' own blocks is
/// one too, and so is a delay slot that runs more or less often than its branch.
fn blocks(object: &Object, text: &Text<'_, '_>) -> Vec<(u32, u64)> {
    let counts = object.instruction_counts();
    let count = |offset| counts.get(&text.address(offset)).copied().unwrap_or(0);
    let all = object.map.routines.iter().flat_map(|routine| &routine.blocks);
    let bounds = all.flat_map(|block| [block.address, block.address.wrapping_add(block.size())]);
    let changes = (1..text.len()).filter(|&offset| count(offset) != count(offset - 1));
    let starts: BTreeSet<u32> = bounds.filter_map(|address| text.offset(address)).chain(changes).chain([0]).collect();
    starts.range(..text.len()).map(|&start| (start, count(start))).collect()
}

/// How often each conditional branch was taken, by its offset.
fn taken_branches(original: &Original<'_>, text: &Text<'_, '_>) -> BTreeMap<u32, u64> {
    let mut taken = BTreeMap::new();
    for (index, routine) in original.object.map.routines.iter().enumerate() {
        let flow = original
            .object
            .flow(index)
            .filter(|_| original.object.is_kept(index))
            .unwrap_or_else(|| Flow::idle(routine));
        let mut edges: Vec<_> = flow.edges.iter().map(|(&(from, to), &count)| (from, to, count)).collect();
        edges.sort_unstable();
        for (number, block) in (0..).zip(&routine.blocks) {
            let Some(branch) = original.instructions(block).pop() else { continue };
            let (eelrs_arch::Flow::Branch(target), Some(offset)) = (branch.flow, text.offset(branch.address.0)) else {
                continue;
            };
            let own = edges[edges.partition_point(|edge| edge.0 < number)..].iter().take_while(|edge| edge.0 == number);
            let to =
                |address| sum(own.clone().filter(|it| routine.blocks[it.1 as usize].address == address).map(|it| it.2));
            let leaves = to(target.0) == 0
                && !(routine.address..routine.address.saturating_add(routine.size)).contains(&target.0);
            let count = match branch.slot {
                eelrs_arch::DelaySlot::IfTaken => flow.slots.get(&number).copied().unwrap_or(0),
                _ if leaves => flow.exits.get(&number).copied().unwrap_or(0),
                _ => to(target.0),
            };
            add(taken.entry(offset).or_default(), count);
        }
    }
    taken
}

/// `counts` as words, and a warning if some did not fit.
fn saturated(counts: impl IntoIterator<Item = u64>) -> (Vec<u32>, Option<String>) {
    let words: Vec<Option<u32>> = counts.into_iter().map(|count| count.try_into().ok()).collect();
    let too_large = words.iter().filter(|word| word.is_none()).count();
    let warning = (too_large > 0)
        .then(|| format!("counts that need more than 32 bits are written as {}: {too_large} of them", u32::MAX));
    (words.into_iter().map(|word| word.unwrap_or(u32::MAX)).collect(), warning)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_saturate_with_a_warning() {
        assert_eq!(saturated([7, u32::MAX.into()]), (vec![7, u32::MAX], None));
        let (words, warning) = saturated([1 << 32, 7, u64::MAX]);
        assert_eq!(words, [u32::MAX, 7, u32::MAX]);
        assert!(warning.unwrap().ends_with("2 of them"));
    }
}
