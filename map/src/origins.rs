//! From places in the new code back to the original, as samples, debug information and messages need.

use std::io::{Read, Write};

use eelrs_arch::assembler::Origin;
use eelrs_arch::{Addr, NewAddr};
use flate2::Compression;
use flate2::read::ZlibDecoder;
use flate2::write::ZlibEncoder;
use serde::{Deserialize, Serialize};

/// The section that has the [`AddressMap`]: a byte for the version, and the rest compressed. It is not loaded.
pub const ORIGINS_SECTION: &str = ".eelrs.origins";
const VERSION: u8 = 1;
/// It would take more code than a file can have.
const MAX_SIZE: u64 = 1 << 31;

/// The origins of one object's code. Each is stored as its kind and the distances from the last, in about three bytes.
#[derive(Default, Serialize, Deserialize)]
pub struct Origins(Box<[u8]>);

/// Where all of a file's new code comes from.
#[derive(Default)]
pub struct AddressMap(Vec<Copied>);

/// The new code of one routine, or a stub.
#[derive(Serialize, Deserialize)]
pub struct Copied {
    address: u64,
    /// Its bytes.
    pub size: u32,
    /// What they stand for.
    pub origins: Origins,
}

impl Copied {
    /// Where it starts.
    pub fn address(&self) -> NewAddr {
        NewAddr(self.address)
    }
}

const KINDS: [fn(Addr) -> Origin; 3] = [Origin::Same, Origin::Rewritten, Origin::Added];

impl Origins {
    /// From ascending offsets, each with what the code from there on stands for.
    pub fn new(all: impl Iterator<Item = (u32, Origin)>) -> Self {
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

    /// What [`Self::new`] was given.
    pub fn iter(&self) -> impl Iterator<Item = (u32, Origin)> {
        let (mut rest, mut offset, mut address) = (&self.0[..], 0, Addr(0));
        std::iter::from_fn(move || {
            let (advance, distance): (u64, i64);
            ((advance, distance), rest) = postcard::take_from_bytes(rest).ok()?;
            offset = u32::checked_add(offset, (advance >> 2) as u32)?;
            address = address.offset(distance);
            Some((offset, KINDS.get(advance as usize & 3)?(address)))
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
    pub fn push(&mut self, address: NewAddr, size: u32, origins: Origins) {
        self.0.push(Copied { address: address.0, size, origins });
    }

    /// Raises all new addresses by `distance`.
    pub fn shift(&mut self, distance: u64) {
        for object in &mut self.0 {
            object.address = object.address.wrapping_add(distance);
        }
    }

    /// By address.
    pub fn objects(&self) -> &[Copied] {
        &self.0
    }

    /// The one that has `address`, and the offset in it.
    pub fn object_at(&self, address: NewAddr) -> Option<(&Copied, u32)> {
        let object = self.0[..self.0.partition_point(|object| object.address <= address.0)].last()?;
        let offset = u32::try_from(address.0.checked_sub(object.address)?).ok()?;
        (offset < object.size).then_some((object, offset))
    }

    /// What the byte at `address` stands for, if it is in the copy of a routine.
    pub fn origin(&self, address: NewAddr) -> Option<Origin> {
        let (object, offset) = self.object_at(address)?;
        object.origins.at(offset)
    }

    /// The contents of [`ORIGINS_SECTION`].
    pub fn encode(&self) -> Vec<u8> {
        const FITS: &str = "a vector has room for any value";
        let mut encoder = ZlibEncoder::new(vec![VERSION], Compression::fast());
        for object in &self.0 {
            encoder.write_all(&postcard::to_extend(object, Vec::new()).expect(FITS)).expect(FITS);
        }
        encoder.finish().expect(FITS)
    }

    /// The inverse of [`Self::encode`].
    pub fn decode(section: &[u8]) -> Option<Self> {
        let mut bytes = Vec::new();
        ZlibDecoder::new(section.strip_prefix(&[VERSION])?).take(MAX_SIZE).read_to_end(&mut bytes).ok()?;
        let (mut map, mut rest) = (Self::default(), &bytes[..]);
        while !rest.is_empty() {
            let object;
            (object, rest) = postcard::take_from_bytes(rest).ok()?;
            map.0.push(object);
        }
        Some(map)
    }
}
