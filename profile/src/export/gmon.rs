//! `gmon.out`, in the target's byte order and word size. Its histogram counts instructions rather than time.

use std::io::Write;

use eelrs_arch::Machine;

use super::code_of;
use crate::Result;
use crate::model::{Need, add};
use crate::original::Original;

const HISTOGRAM: u8 = 0;
const ARC: u8 = 1;
/// The finest that gprof reads.
const BIN_BYTES: u64 = 2;
/// A longer stretch of code that never ran starts a new histogram.
const LONGEST_GAP: u64 = 4096;
/// The histogram's unit, by powers of a thousand.
const UNITS: [&str; 6] = ["instrs", "k instrs", "M instrs", "G instrs", "T instrs", "P instrs"];
/// Enough for 2^48 calls.
const MOST_RECORDS_PER_ARC: usize = 1 << 16;

struct Records {
    machine: Machine,
    bytes: Vec<u8>,
}

pub(super) fn write(original: &Original<'_>, out: &mut dyn Write) -> Result<()> {
    let mut records = Records { machine: code_of(original)?.machine, bytes: b"gmon".into() };
    records.number(1, 4); // The version.
    records.bytes.extend([0; 12]);
    records.histograms(original);
    for call in original.calls(&original.object.counted_flows().collect::<Vec<_>>()) {
        let Some(site) = call.caller() else { continue };
        // gprof adds up repeated arcs.
        let rests =
            std::iter::successors(Some(call.count), |rest| rest.checked_sub(u32::MAX.into()).filter(|&rest| rest > 0));
        for rest in rests.take(MOST_RECORDS_PER_ARC) {
            records.bytes.push(ARC);
            records.address(site.address);
            records.address(original.object.map.routines[call.callee].address);
            records.number(rest.min(u32::MAX.into()), 4);
        }
    }
    Ok(out.write_all(&records.bytes)?)
}

impl Records {
    fn histograms(&mut self, original: &Original<'_>) {
        let mut bins: Vec<(u64, u64)> = Vec::new();
        for (address, count) in
            original.object.instruction_counts().into_iter().filter(|_| original.object.has(Need::Flow))
        {
            match bins.last_mut() {
                Some((bin, total)) if *bin == address / BIN_BYTES => add(total, count),
                _ => bins.push((address / BIN_BYTES, count)),
            }
        }
        if bins.is_empty() {
            // Without a histogram, gprof has no rate to divide by.
            bins.extend(original.object.map.routines.first().map(|routine| (routine.address / BIN_BYTES, 0)));
        }
        // A bin has 16 bits, so a sample is as many instructions as that takes.
        let most = bins.iter().map(|&(_, count)| count).max().unwrap_or(0);
        let digits = (most / u64::from(u16::MAX)).checked_ilog10().map_or(0, |digits| digits + 1);
        let per_sample = 10u64.pow(digits);
        let unit = digits.div_ceil(3);
        let mut carried = 0;
        for run in bins.chunk_by(|a, b| (b.0 - a.0) * BIN_BYTES <= LONGEST_GAP) {
            let (first, end) = (run[0].0, run[run.len() - 1].0 + 1);
            let mut samples = vec![0; (end - first) as usize];
            for &(bin, count) in run {
                add(&mut carried, count);
                samples[(bin - first) as usize] = carried / per_sample;
                carried %= per_sample;
            }
            self.bytes.push(HISTOGRAM);
            self.address(first * BIN_BYTES);
            self.address(end.wrapping_mul(BIN_BYTES));
            self.number(end - first, 4);
            self.number(1000u64.pow(unit) / per_sample, 4);
            self.bytes.extend(format!("{:\0<15}i", UNITS[unit as usize]).bytes());
            for count in samples {
                self.number(count, 2);
            }
        }
    }

    fn address(&mut self, address: u64) {
        self.number(address, self.machine.word.into());
    }

    fn number(&mut self, value: u64, size: usize) {
        if self.machine.big_endian {
            self.bytes.extend(&value.to_be_bytes()[8 - size..])
        } else {
            self.bytes.extend(&value.to_le_bytes()[..size])
        }
    }
}
