//! How a map is stored in the rewritten file.
//!
//! | offset | size | field (little-endian on every target) |
//! |---|---|---|
//! | 0 | 8 | [`MAGIC`] |
//! | 8 | 8 | format version |
//! | 16 | 16 | the identity |
//! | 32 | 8 | size of the body once inflated |
//! | 40 | 8 | size of the body |
//! | 48 | | the body: a zlib stream of the postcard values of [`wire`](super::wire) |
//!
//! Addresses and block indices are stored as distances, which are short and repeat.

use std::io::{Read, Write};

use eelrs_runtime::interface::MAX_CHANNELS;
use flate2::Compression;
use flate2::bufread::ZlibDecoder;
use flate2::write::ZlibEncoder;
use serde::{Deserialize, Serialize};

use super::wire::{Stored, v1, v2};
use super::{Arrival, Departure, EndKind, Pin, ProgramMap, Routine, Target, Witness};

/// The allocated section that holds the map.
pub const SECTION: &str = ".eelrs";
/// The first bytes of a stored map.
pub const MAGIC: [u8; 8] = *b"\x7fEELRS\0\0";
/// The map's address is a multiple of this, so that it can be found without section headers.
pub const ALIGNMENT: usize = 64;
/// Where the identity is in a stored map. It is nowhere else, so it may be filled in after encoding.
pub const IDENTITY_OFFSET: usize = 16;

/// The newest version. A map without transfers is still written as version 1.
const VERSION: u64 = 2;
const VERSION_OFFSET: usize = 8;
const INFLATED_SIZE_OFFSET: usize = 32;
const BODY_SIZE_OFFSET: usize = 40;
const HEADER_SIZE: usize = 48;
/// Enough for tens of millions of blocks, and a limit on what a damaged header can make us allocate.
const MAX_INFLATED_SIZE: u64 = 1 << 30;
/// A body hardly ever inflates to more than this many times its size.
const USUAL_RATIO: usize = 8;

/// Why bytes are not a usable map.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    /// The magic number is missing.
    #[error("not rewritten by eelrs")]
    Absent,
    /// The map is in this other format.
    #[error("rewritten by another version of eelrs (map format {0}, where this one reads up to {VERSION})")]
    Version(u64),
    /// The map has this fault.
    #[error("its program map is damaged ({0})")]
    Damaged(&'static str),
}

/// One routine's part of a stored map. It takes a tenth of the memory of a [`Routine`].
pub struct EncodedRoutine(Box<[u8]>);

impl ProgramMap {
    /// The contents of [`SECTION`]. Equal maps give equal bytes.
    pub fn encode(&self) -> Vec<u8> {
        let (mut routines, mut previous) = (Vec::new(), 0);
        for routine in &self.routines {
            routines.push(self.encode_routine(routine, previous));
            previous = routine.address;
        }
        self.encode_with(routines)
    }

    /// A part for [`Self::encode_with`]. `previous` is the address of the routine before it, or zero.
    pub fn encode_routine(&self, routine: &Routine, previous: u64) -> EncodedRoutine {
        let mut stored = v1::Routine::store(routine);
        rebase(&mut stored, previous, Direction::Store);
        if !self.has_transfers {
            return EncodedRoutine(append(Vec::new(), &stored).into());
        }
        stored.call_sites.clear();
        let mut supplement = v2::Supplement::store(routine);
        rebase_transfers(&mut supplement, routine.address, Direction::Store);
        EncodedRoutine(append(Vec::new(), &(stored, supplement)).into())
    }

    /// As [`Self::encode`], with these `routines` in place of its own.
    pub fn encode_with(&self, routines: Vec<EncodedRoutine>) -> Vec<u8> {
        let mut plain = append(Vec::new(), &(v1::Settings::store(self), routines.len()));
        if self.has_transfers {
            plain = append(plain, &self.imports);
        }
        for routine in routines {
            plain.extend_from_slice(&routine.0);
        }
        let plain = append(plain, &self.replaced);

        let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
        let body = encoder.write_all(&plain).and_then(|()| encoder.finish()).expect("a vector has room for any bytes");
        let version = if self.has_transfers { VERSION } else { 1 };
        let (inflated_size, body_size) = ((plain.len() as u64).to_le_bytes(), (body.len() as u64).to_le_bytes());
        [&MAGIC[..], &version.to_le_bytes(), &self.identity, &inflated_size, &body_size, &body].concat()
    }

    /// Reads the map at the start of `bytes`. Every index in the result is in range, and every routine has a
    /// [`Numbering`](super::Numbering).
    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        let identity = stored_identity(bytes)?;
        let has_transfers = stored_version(bytes)? >= 2;
        let plain = inflated_body(bytes)?;
        let mut rest = plain.as_slice();
        let (settings, count): (v1::Settings, usize) = take(&mut rest)?;
        let mut map = Self { identity, has_transfers, ..settings.load() };
        require(map.site_bits < u32::BITS, "call-site numbers are too wide")?;
        require(map.metrics.iter().all(|it| usize::from(it.channel) < MAX_CHANNELS), "a metric has no channel")?;
        if has_transfers {
            map.imports = take(&mut rest)?;
        }
        let mut previous = 0;
        for _ in 0..count {
            let routine = take_routine(&mut rest, previous, &map)?;
            validate(&routine)?;
            validate_transfers(&routine, count, map.imports.len())?;
            previous = routine.address;
            map.routines.push(routine);
        }
        map.replaced = take(&mut rest)?;
        Ok(map)
    }
}

fn take_routine(bytes: &mut &[u8], previous: u64, map: &ProgramMap) -> Result<Routine, DecodeError> {
    let mut stored: v1::Routine = take(bytes)?;
    rebase(&mut stored, previous, Direction::Load);
    let routine = stored.load();
    if !map.has_transfers {
        return Ok(routine);
    }
    let mut supplement: v2::Supplement = take(bytes)?;
    rebase_transfers(&mut supplement, routine.address, Direction::Load);
    let Routine { exports, transfers, goto_counters, .. } = supplement.load();
    let call_sites =
        if map.contexts { transfers.iter().map(|transfer| transfer.address).collect() } else { Vec::new() };
    Ok(Routine { exports, transfers, goto_counters, call_sites, ..routine })
}

/// The identity of the map at the start of `bytes`, without the cost of decoding it.
pub fn stored_identity(bytes: &[u8]) -> Result<[u8; 16], DecodeError> {
    stored_version(bytes)?;
    field(bytes, IDENTITY_OFFSET)
}

fn stored_version(bytes: &[u8]) -> Result<u64, DecodeError> {
    if !bytes.starts_with(&MAGIC) {
        return Err(DecodeError::Absent);
    }
    match u64::from_le_bytes(field(bytes, VERSION_OFFSET)?) {
        known @ 1..=VERSION => Ok(known),
        other => Err(DecodeError::Version(other)),
    }
}

const CUT_SHORT: DecodeError = DecodeError::Damaged("cut short");

fn field<const N: usize>(bytes: &[u8], offset: usize) -> Result<[u8; N], DecodeError> {
    bytes.get(offset..).and_then(<[u8]>::first_chunk).copied().ok_or(CUT_SHORT)
}

fn inflated_body(bytes: &[u8]) -> Result<Vec<u8>, DecodeError> {
    let inflated_size = u64::from_le_bytes(field(bytes, INFLATED_SIZE_OFFSET)?);
    let body_size = usize::try_from(u64::from_le_bytes(field(bytes, BODY_SIZE_OFFSET)?)).map_err(|_| CUT_SHORT)?;
    require(inflated_size <= MAX_INFLATED_SIZE, "too large")?;
    let body = bytes[HEADER_SIZE..].get(..body_size).ok_or(CUT_SHORT)?;
    let mut plain = Vec::with_capacity((inflated_size as usize).min(body.len() * USUAL_RATIO) + 1);
    // Only by reading beyond the end does the decoder get to the checksum.
    let read = ZlibDecoder::new(body).take(inflated_size + 1).read_to_end(&mut plain);
    require(read.is_ok_and(|size| size as u64 == inflated_size), "bad compressed data")?;
    Ok(plain)
}

fn append(bytes: Vec<u8>, value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, bytes).expect("a vector has room for any value")
}

fn take<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> Result<T, DecodeError> {
    let (value, rest) = postcard::take_from_bytes(bytes).map_err(|_| DecodeError::Damaged("malformed value"))?;
    *bytes = rest;
    Ok(value)
}

fn require(holds: bool, fault: &'static str) -> Result<(), DecodeError> {
    if holds { Ok(()) } else { Err(DecodeError::Damaged(fault)) }
}

#[derive(Clone, Copy)]
enum Direction {
    Store,
    Load,
}

impl Direction {
    /// Turns an address into its zigzag distance from `base`, or back. Returns the address either way.
    fn convert(self, value: &mut u64, base: u64) -> u64 {
        match self {
            Self::Store => {
                let distance = value.wrapping_sub(base) as i64;
                std::mem::replace(value, ((distance << 1) ^ (distance >> 63)) as u64)
            }
            Self::Load => {
                *value = base.wrapping_add((*value >> 1) ^ (*value & 1).wrapping_neg());
                *value
            }
        }
    }
}

/// Converts between a routine and its stored form, given the address of the routine before it.
fn rebase(routine: &mut v1::Routine, previous: u64, direction: Direction) {
    let entry = direction.convert(&mut routine.address, previous);
    routine.call_sites.iter_mut().fold(entry, |base, site| direction.convert(site, base));
    let mut base = entry;
    for (index, block) in (0u32..).zip(&mut routine.blocks) {
        let size: u64 = block.sizes.iter().copied().map(u64::from).sum();
        base = direction.convert(&mut block.address, base).wrapping_add(size);
        for arrival in &mut block.arrivals {
            if let v1::Arrival::Edge(from) | v1::Arrival::Returned(from) | v1::Arrival::Resumed(from) = arrival {
                from.block = index.wrapping_sub(from.block); // Its own inverse.
            }
        }
    }
}

fn rebase_transfers(supplement: &mut v2::Supplement, entry: u64, direction: Direction) {
    let mut base = entry;
    for transfer in &mut supplement.transfers {
        base = direction.convert(&mut transfer.address, base);
    }
}

fn validate_transfers(routine: &Routine, routines: usize, imports: usize) -> Result<(), DecodeError> {
    for transfer in &routine.transfers {
        let has_block = transfer.block.is_none_or(|block| (block as usize) < routine.blocks.len());
        let has_target = match transfer.target {
            Target::Routine(index) => (index as usize) < routines,
            Target::Import(index) => (index as usize) < imports,
            Target::Pointer | Target::System => true,
        };
        require(has_block && has_target, "a call has no block or no target")?;
    }
    Ok(())
}

fn validate(routine: &Routine) -> Result<(), DecodeError> {
    let exists = |block: u32| require((block as usize) < routine.blocks.len(), "a block index is out of range");
    let mut paths_to: Vec<u64> = Vec::with_capacity(routine.blocks.len());
    for block in &routine.blocks {
        require(block.address.checked_add(block.size()).is_some(), "a block is outside the address space")?;
        let mut total = 0u64;
        for arrival in &block.arrivals {
            let paths = match *arrival {
                Arrival::Edge(Departure { block, .. }) => {
                    *paths_to.get(block as usize).ok_or(DecodeError::Damaged("blocks are out of order"))?
                }
                Arrival::Returned(from) | Arrival::Resumed(from) => exists(from.block).map(|()| 1)?,
                Arrival::Entry
                | Arrival::Loop
                | Arrival::Cut
                | Arrival::Cold
                | Arrival::Label
                | Arrival::LandingPad => 1,
            };
            total = total.checked_add(paths).ok_or(DecodeError::Damaged("path numbers overflow"))?;
        }
        paths_to.push(total);
    }
    for end in &routine.ends {
        exists(end.from.block)?;
        if let EndKind::Loop(target) | EndKind::Cut(target) | EndKind::Cold(target) = end.kind {
            exists(target)?;
        }
    }
    let has_path = |pin: &Pin| {
        routine.ends.get(pin.end as usize).is_some_and(|end| pin.number < paths_to[end.from.block as usize])
    };
    require(routine.pins.is_sorted() && routine.pins.iter().all(has_path), "a pinned path does not exist")?;
    routine.links.iter().flat_map(|link| link.way.ends()).flatten().try_for_each(exists)?;
    require(routine.witnesses.is_empty() || routine.witnesses.len() == routine.blocks.len(), "a block has no witness")?;
    for witness in &routine.witnesses {
        if let Witness::AnyOf(blocks) = witness {
            blocks.iter().copied().try_for_each(exists)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Block, End, Transfer};

    fn example() -> ProgramMap {
        let from = |block| Departure { block, slot: 0 };
        let blocks = vec![
            Block { address: 0x2000, sizes: vec![1, 5], arrivals: vec![Arrival::Entry, Arrival::Resumed(from(1))] },
            Block { address: 0x800, sizes: vec![2], arrivals: vec![Arrival::Edge(from(0)), Arrival::Loop] },
        ];
        let ends = vec![End { from: from(1), kind: EndKind::Loop(1), first_counter: Some(7) }];
        let routines = vec![
            Routine { address: 0x2000, call_sites: vec![0x2001, 0x800], blocks, ends, ..Routine::default() },
            Routine { name: Some("f".into()), address: u64::MAX, left_alone: Some("why".into()), ..Routine::default() },
        ];
        ProgramMap {
            identity: [9; 16],
            paths: true,
            contexts: false,
            site_bits: 4,
            routines,
            replaced: vec![(0x1000, vec![1, 2])],
            ..ProgramMap::default()
        }
    }

    #[test]
    fn round_trips_with_bytes_after_it() {
        let mut bytes = example().encode();
        bytes.extend([0xcc; 10]);
        assert_eq!(ProgramMap::decode(&bytes), Ok(example()));
    }

    #[test]
    fn transfers_take_version_2_and_are_checked() {
        let mut map = ProgramMap { has_transfers: true, contexts: true, imports: vec!["g".into()], ..example() };
        let transfer = |address, target| Transfer { address, block: Some(1), is_jump: true, target };
        map.routines[0].transfers = vec![transfer(0x2001, Target::Routine(1)), transfer(0x800, Target::Import(0))];
        (map.routines[0].exports, map.routines[0].goto_counters) = (vec!["e".into()], Some(3));
        assert_eq!([&example(), &map].map(|map| stored_version(&map.encode())), [Ok(1), Ok(2)]);
        assert_eq!(ProgramMap::decode(&map.encode()).as_ref(), Ok(&map));
        for target in [Target::Routine(2), Target::Import(1)] {
            map.routines[0].transfers[0].target = target;
            assert!(matches!(ProgramMap::decode(&map.encode()), Err(DecodeError::Damaged(_))));
        }
    }

    #[test]
    fn identity_can_be_filled_in_afterwards() {
        let mut bytes = ProgramMap { identity: [0; 16], ..example() }.encode();
        bytes[IDENTITY_OFFSET..][..16].fill(9);
        assert_eq!(bytes, example().encode());
    }

    #[test]
    fn refuses_every_truncation_and_notices_damage() {
        let bytes = example().encode();
        for index in 0..bytes.len() {
            assert!(ProgramMap::decode(&bytes[..index]).is_err());
            let mut damaged = bytes.clone();
            damaged[index] ^= 0x11;
            assert!(ProgramMap::decode(&damaged).ok().is_none_or(|map| map.routines == example().routines));
        }
    }

    #[test]
    fn refuses_indices_out_of_range() {
        let faults: [fn(&mut Routine); 4] = [
            |routine| routine.ends[0].from.block = 2,
            |routine| routine.ends[0].kind = EndKind::Cut(2),
            |routine| routine.blocks[1].arrivals[0] = Arrival::Edge(Departure { block: 1, slot: 0 }),
            |routine| routine.blocks[0].arrivals[1] = Arrival::Returned(Departure { block: 2, slot: 0 }),
        ];
        for fault in faults {
            let mut map = example();
            fault(&mut map.routines[0]);
            assert!(matches!(ProgramMap::decode(&map.encode()), Err(DecodeError::Damaged(_))));
        }
    }
}
