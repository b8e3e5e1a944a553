//! Searching sorted ranges of addresses.

use std::ops::Range;

use eelrs_arch::Addr;

/// The index of the last of the `sorted` ranges to start at or before `address`, if it holds that address.
pub(crate) fn position<A: Ord>(sorted: &[Range<A>], address: A) -> Option<usize> {
    let index = sorted.partition_point(|range| range.start <= address).checked_sub(1)?;
    sorted[index].contains(&address).then_some(index)
}

/// The range at that [`position`].
pub(crate) fn around(sorted: &[Range<Addr>], address: Addr) -> Option<&Range<Addr>> {
    Some(&sorted[position(sorted, address)?])
}

/// Whether there is one.
pub(crate) fn contain<A: Ord>(sorted: &[Range<A>], address: A) -> bool {
    position(sorted, address).is_some()
}
