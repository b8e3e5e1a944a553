//! From places in the new code back to the original, as debug information and messages need.

use eelrs_arch::assembler::Origin;
use eelrs_arch::{Addr, NewAddr};

/// The origins of one object's code. Each is stored as its kind and the distances from the last, in about three bytes.
#[derive(Default)]
pub(crate) struct Origins(Box<[u8]>);

/// Where all of a file's new code comes from.
#[derive(Default)]
pub struct AddressMap(Vec<(NewAddr, u32, Origins)>);

const KINDS: [fn(Addr) -> Origin; 3] = [Origin::Same, Origin::Rewritten, Origin::Added];

impl Origins {
    /// From ascending offsets, each with what the code from there on stands for.
    pub(super) fn new(all: impl Iterator<Item = (u32, Origin)>) -> Self {
        let (mut bytes, mut last_offset, mut last_address) = (Vec::with_capacity(256), 0, Addr(0));
        for (offset, origin) in all {
            let kind = match origin {
                Origin::Same(_) => 0,
                Origin::Rewritten(_) => 1,
                Origin::Added(_) => 2,
            };
            let step = (u64::from(offset - last_offset) << 2 | kind, (origin.address() - last_address) as i64);
            bytes = postcard::to_extend(&step, bytes).expect("a vector has room for any value");
            (last_offset, last_address) = (offset, origin.address());
        }
        Self(bytes.as_slice().into())
    }

    fn iter(&self) -> impl Iterator<Item = (u32, Origin)> {
        let (mut rest, mut offset, mut address) = (&self.0[..], 0, Addr(0));
        std::iter::from_fn(move || {
            let (advance, distance): (u64, i64);
            ((advance, distance), rest) = postcard::take_from_bytes(rest).ok()?;
            offset += (advance >> 2) as u32;
            address = address.offset(distance);
            Some((offset, KINDS[advance as usize & 3](address)))
        })
    }

    /// What the byte at `offset` stands for.
    pub fn at(&self, offset: u32) -> Option<Origin> {
        match self.iter().take_while(|&(start, _)| start <= offset).last()? {
            (start, Origin::Same(address)) => Some(Origin::Same(address + (offset - start).into())),
            (_, origin) => Some(origin),
        }
    }
}

impl AddressMap {
    /// Adds the object that follows the others, and has `size` bytes at `address`.
    pub(crate) fn push(&mut self, address: NewAddr, size: u32, origins: Origins) {
        self.0.push((address, size, origins));
    }

    /// What the byte at `address` stands for, if it is in the copy of a routine.
    pub fn origin(&self, address: NewAddr) -> Option<Origin> {
        let (start, size, origins) = self.0[..self.0.partition_point(|(start, ..)| *start <= address)].last()?;
        (address - *start < u64::from(*size)).then(|| origins.at((address - *start) as u32))?
    }
}
