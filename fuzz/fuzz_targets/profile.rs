//! A profile and its program map, loaded, reported and exported.
//!
//! The input is the size of the profile in two bytes, the profile, the map's magic number and version, and the map's
//! body before compression, which would otherwise turn every change into the same error.

#![no_main]

use std::fs;
use std::io::{Read, sink};
use std::sync::LazyLock;

use eelrs_profile::export::{self, Format};
use eelrs_profile::load::Sources;
use eelrs_profile::map::{ALIGNMENT, IDENTITY_OFFSET};
use eelrs_profile::report::{self, Options, View};
use eelrs_runtime::format::{Checksum, Form, Header};
use flate2::Compression;
use flate2::bufread::ZlibEncoder;
use tempfile::TempDir;

/// Where a profile has the identity of its binary.
const IDENTITY: std::ops::Range<usize> = 24..40;

const VIEWS: [View; 10] = {
    use View::*;
    [Summary, Paths, Functions, Lines, Calls, Blocks, Edges, Context, Coverage, Trace]
};

static SCRATCH: LazyLock<TempDir> = LazyLock::new(|| TempDir::with_prefix("eelrs-fuzz-").unwrap());

/// The least ELF file that holds `map`: one executable segment, and no section.
fn binary(map: &[u8]) -> Vec<u8> {
    let (start, size) = (2 * ALIGNMENT as u64, map.len() as u64);
    let mut file = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
    // e_type to e_version, e_entry, e_phoff, e_shoff, e_flags to e_phentsize, and e_phnum to e_shstrndx
    let header = [2 | 62 << 16 | 1 << 32, start, 64, 0, 64 << 32 | 56 << 48, 1];
    // p_type with p_flags, p_offset, p_vaddr, p_paddr, p_filesz, p_memsz and p_align
    let segment = [1 | 5 << 32, start, start, start, size, size, 1];
    file.extend(header.into_iter().chain(segment).flat_map(u64::to_le_bytes));
    file.resize(start as usize, 0);
    [&file, map].concat()
}

/// The profile with a right checksum, which would otherwise turn every change into the same error.
fn sealed(profile: &[u8]) -> Vec<u8> {
    match Header::parse(profile) {
        Ok(header) if header.version > 1 && header.form == Form::Compact as u8 => {
            let rest = &profile[Header::SIZE..];
            [&header.sealed(Checksum::default().then(rest)).to_bytes(), rest].concat()
        }
        _ => profile.into(),
    }
}

fn read(input: &[u8]) -> Option<()> {
    let (size, rest) = input.split_first_chunk()?;
    let (profile, map) = rest.split_at_checked(u16::from_le_bytes(*size).into())?;
    let (head, plain) = map.split_at_checked(IDENTITY_OFFSET)?;
    let mut body = Vec::new();
    ZlibEncoder::new(plain, Compression::none()).read_to_end(&mut body).unwrap();
    let sizes = [plain.len(), body.len()].map(|size| (size as u64).to_le_bytes());
    let map = [head, profile.get(IDENTITY)?, sizes.as_flattened(), &body].concat();

    let [profile_path, binary_path] = ["a.eelprof", "a"].map(|name| SCRATCH.path().join(name));
    fs::write(&profile_path, sealed(profile)).unwrap();
    fs::write(&binary_path, binary(&map)).unwrap();
    let profile =
        Sources { profiles: vec![profile_path], binaries: vec![binary_path], ..Sources::default() }.load().ok()?;
    for view in VIEWS {
        for json in [false, true] {
            _ = report::write(&profile, &Options { view, json, ..Options::default() }, &mut sink());
        }
    }
    export::write(&profile, Format::Instructions, &mut sink()).ok().map(drop)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    read(input);
});
