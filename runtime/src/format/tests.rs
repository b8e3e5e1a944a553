use std::vec::Vec;

use super::*;
use crate::interface::Kind;

const PATHS: [&[u8]; 2] = [b"/usr/bin/perl", b"/srv/job.pl"];
const EXPECTED: [Entry; 6] = [
    Entry::Path { end: 9, number: 0xfedc_ba98, count: u64::MAX },
    Entry::Context { cell: 0, routine: 4, value: 3 << 8, count: 0 },
    Entry::Path { end: 2, number: 0, count: 5 },
    Entry::Path { end: 2, number: 4, count: 300 },
    Entry::Static { index: 1, count: 1 << 40 },
    Entry::Static { index: 2, count: 1 },
];

/// Puts a header and the paths before `body`.
fn file(form: Form, big_endian: bool, word_size: u8, body: &[u8]) -> Vec<u8> {
    let mut header = Header { big_endian: big_endian.into(), word_size, pid: 77, flags: 2, ..Header::new(form) };
    header.path_lengths = PATHS.map(|path| path.len() as u16);
    header.size = (header.body() + body.len()) as u64;
    let mut bytes = [&header.to_bytes(), PATHS[0], PATHS[1]].concat();
    bytes.resize(header.body(), 0);
    bytes.extend(body);
    if form == Form::Compact {
        let sealed = header.sealed(Checksum::default().then(&bytes[Header::SIZE..]));
        bytes[..Header::SIZE].copy_from_slice(&sealed.to_bytes());
    }
    bytes
}

/// A record's count, `a`, `b` and `value`, and the counters that follow it.
type Unit<'a> = (u64, u64, u32, u64, &'a [u64]);

fn live(big_endian: bool, word_size: u8, units: &[Unit]) -> Vec<u8> {
    let mut body = std::vec![0; UNIT];
    let put = |body: &mut Vec<u8>, number: u64, width: usize| {
        if big_endian {
            body.extend(&number.to_be_bytes()[8 - width..])
        } else {
            body.extend(&number.to_le_bytes()[..width])
        }
    };
    for &(count, a, b, value, counters) in units {
        put(&mut body, count, 8);
        for word in [a, b.into(), value] {
            put(&mut body, word, word_size.into());
        }
        body.resize(body.len().next_multiple_of(UNIT), 0);
        for &counter in counters.iter() {
            put(&mut body, counter, 8);
        }
        body.resize(body.len().next_multiple_of(UNIT), 0);
    }
    file(Form::Live, big_endian, word_size, &body)
}

fn samples(big_endian: bool, word_size: u8) -> [Vec<u8>; 2] {
    let array = [5, 0, 0, 0, 300];
    let statics = [0, 1 << 40, 1, 0];
    let units: [Unit; 6] = [
        (u64::MAX, 0xfedc_ba98, Kind::Path.key(9), 0, &[]),
        (0, 1, Kind::Path.key(9), 0, &[]),
        (0, 123, 0, 456, &[]),
        (0, 0, Kind::Context.key(4), 3 << 8, &[]),
        (0, 5, Kind::Array.key(2), 0, &array),
        (0, 4, Kind::Static.key(0), 0, &statics),
    ];
    let mut body = Vec::new();
    let mut encoder = Encoder::new(|byte| body.push(byte));
    encoder.path(9, 0xfedc_ba98, u64::MAX);
    encoder.path(9, 1, 0);
    encoder.context(0, 4, 3 << 8, 0);
    encoder.counters(Kind::Array.key(2), array.into_iter().enumerate());
    encoder.counters(Kind::Array.key(3), [(0, 0)]);
    encoder.counters(Kind::Static.key(0), statics.into_iter().enumerate());
    let _ = encoder.finish();
    [live(big_endian, word_size, &units), file(Form::Compact, big_endian, word_size, &body)]
}

fn read(bytes: &[u8]) -> Result<Vec<Entry>, Error> {
    Profile::parse(bytes)?.entries().collect()
}

fn damage(bytes: &[u8]) -> &'static str {
    match read(bytes) {
        Err(Error::Damaged { cause, .. }) => cause,
        other => panic!("not reported as damaged: {other:?}"),
    }
}

#[test]
fn both_forms_read_back_in_every_byte_order_and_word_size() {
    for (big_endian, word_size) in [(false, 4), (false, 8), (true, 4), (true, 8)] {
        for bytes in samples(big_endian, word_size) {
            let profile = Profile::parse(&bytes).unwrap();
            assert_eq!((profile.header().pid, profile.header().flags), (77, Header::COUNTS_MISSING));
            assert_eq!(bytes[48..52], if big_endian { [0, 0, 0, 77] } else { [77, 0, 0, 0] });
            assert!(profile.binary_paths().eq(PATHS));
            assert_eq!(read(&bytes).unwrap(), EXPECTED);
        }
    }
}

#[test]
fn every_prefix_is_cut_short() {
    for bytes in samples(true, 4) {
        for length in 1..bytes.len() {
            assert!(matches!(read(&bytes[..length]), Err(Error::CutShort { .. })), "{length} bytes");
        }
    }
}

#[test]
fn only_a_live_file_may_be_longer_than_its_header_says() {
    let [live, compact] = samples(false, 8).map(|bytes| [bytes, [0; 100].into()].concat());
    assert_eq!(read(&live).unwrap(), EXPECTED);
    assert_eq!(damage(&compact), "wrong size");
}

#[test]
fn other_files_and_newer_versions_are_named() {
    assert_eq!(read(b""), Err(Error::NotAProfile));
    assert_eq!(read(b"\x7fELF"), Err(Error::NotAProfile));
    assert_eq!(read(b"EELPROF\0\x04"), Err(Error::NewerVersion(4)));
}

#[test]
fn no_byte_of_a_compact_file_changes_unnoticed() {
    for big_endian in [false, true] {
        let [_, bytes] = samples(big_endian, 8);
        for offset in 0..bytes.len() {
            for bits in 1..=u8::MAX {
                let mut changed = bytes.clone();
                changed[offset] ^= bits;
                assert!(read(&changed).is_err(), "{bits:#x} at {offset}");
            }
        }
    }
}

#[test]
fn entries_are_written_as_they_were_read() {
    let sums = core::array::from_fn(|index| index as i64 - 2);
    let others = [
        Entry::Foreign { cell: 1, routine: 2, value: 3, object: u64::MAX },
        Entry::PathInContext { cell: 1, end: 2, number: 3, count: 4 },
        Entry::Outside { cell: 1, count: 2 },
        Entry::PathCost { cell: 1, end: 2, number: 3, sums },
        Entry::CallCost { cell: 1, routine: Some(0), value: 3, sums },
        Entry::CallCost { cell: 1, routine: None, value: 3, sums },
        Entry::Fact { fact: crate::interface::Fact::Elapsed, channel: 1, value: 2 },
    ];
    let entries = [&EXPECTED[..], &others].concat();
    let mut body = Vec::new();
    let mut encoder = Encoder::new(|byte| body.push(byte));
    for &entry in &entries {
        encoder.entry(entry);
    }
    let _ = encoder.finish();
    assert_eq!(read(&file(Form::Compact, false, 8, &body)).unwrap(), entries);
}

#[test]
fn damaged_bodies_are_named() {
    let compact = |body: &[u8]| file(Form::Compact, false, 8, body);
    assert_eq!(damage(&compact(&[1, 2, 3])), "no end marker");
    assert_eq!(damage(&compact(&[0, 0])), "bytes after the end marker");
    assert_eq!(damage(&compact(&[16, 0])), "unknown kind of record");
    assert_eq!(damage(&compact(&[0xff; 12])), "a number of more than 64 bits");
    assert_eq!(damage(&compact(&[3, 0x81, 0x20, 1, 0, 0])), "too many counters");
    assert_eq!(damage(&live(false, 8, &[(0, 5, Kind::Static.key(0), 0, &[1; 4])])), "too many counters");
    assert_eq!(damage(&live(false, 8, &[(0, 1, Kind::Static.key(1), 0, &[])])), "unknown kind of record");
}

#[test]
fn no_changed_byte_yields_more_entries_than_the_file_has_bytes() {
    for bytes in samples(false, 8) {
        for (offset, byte) in (0..bytes.len()).flat_map(|offset| [0, 3, 4, 0x80, 0xff].map(|byte| (offset, byte))) {
            let mut changed = bytes.clone();
            changed[offset] = byte;
            // A right checksum lets the damage through to the body.
            if let Some(header) = Header::parse(&changed).ok().filter(|header| header.form == Form::Compact as u8) {
                let sealed = header.sealed(Checksum::default().then(&changed[Header::SIZE..]));
                changed[..Header::SIZE].copy_from_slice(&sealed.to_bytes());
            }
            if let Ok(profile) = Profile::parse(&changed) {
                assert!(profile.binary_paths().count() + profile.entries().count() < bytes.len());
            }
        }
    }
}
