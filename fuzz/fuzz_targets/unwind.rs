//! The CFI and the LSDAs of an ELF file: read, evaluated, moved with the stack pointer going up and down, and written.

#![no_main]

use std::sync::Arc;

use eelrs_arch::NewAddr;
use eelrs_rewriter::elf::Image;
use eelrs_rewriter::unwind::{Frame, Frames, MovedFrame, Stretch};
use eelrs_rewriter::{Error, Result};

const NEW_CODE: NewAddr = NewAddr(1 << 24);
/// Of each frame, this many places are moved.
const PLACES: u32 = 256;
const STEP: u32 = 4;
const STACK_POINTER: u16 = 7;

fn moved(frames: &Frames<'_>, frame: &Frame) -> Result<MovedFrame> {
    let table = frames.evaluate(frame)?;
    let stretch = |index: u32| {
        let old = frame.range.start + u64::from(index);
        let (row, call_site) = (table.row_at(old), table.call_site_at(old));
        Stretch {
            offset: index * STEP,
            row,
            lowered: index % 3 * 8,
            grown: 0,
            link_keeper: None,
            link_slot: None,
            call_site,
        }
    };
    let stretches: Vec<Stretch> = (0..PLACES).map(stretch).collect();
    table.moved(PLACES * STEP, &stretches, STACK_POINTER, &|_| STEP)
}

fn carry(bytes: &[u8]) -> Result<()> {
    let frames = Frames::parse(&Arc::new(Image::parse(bytes)?))?;
    let (mut copies, mut end) = (Vec::new(), NEW_CODE);
    for frame in frames.all() {
        match moved(&frames, frame) {
            Err(error @ Error::Internal(_)) => return Err(error),
            copy => copies.extend(copy.map(|copy| (end, copy))),
        }
        end = end + u64::from(PLACES * STEP);
    }
    let copies: Vec<_> = copies.iter().map(|(start, copy)| (*start, copy)).collect();
    frames.write(end, &copies, None).map(drop)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Err(error @ Error::Internal(_)) = carry(bytes) {
        panic!("{error}");
    }
});
