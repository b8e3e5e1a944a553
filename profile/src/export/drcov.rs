//! DynamoRIO's drcov format, version 2: the blocks that ran, without counts.

use std::io::Write;

use super::code_of;
use crate::model::Profile;
use crate::original::Original;
use crate::{Result, printable};

pub(super) fn write(profile: &Profile, out: &mut dyn Write) -> Result<()> {
    let mut modules = String::new();
    let mut records = Vec::<[u8; 8]>::new();
    for (module, original) in (0u16..).zip(Original::all(profile)) {
        let object = original.object;
        let span = code_of(&original)?.span();
        // Readers split at a comma and a space, even in the last column.
        let path = printable(&object.path.to_string_lossy()).replace(", ", ",");
        modules += &format!("{module}, {:#018x}, {:#018x}, {:#018x}, {path}\n", span.start, span.end, 0);
        for (index, flow) in object.flows() {
            let blocks = object.map.routines[index].blocks.iter().zip(&flow.blocks);
            for block in blocks.filter_map(|(block, &count)| (count > 0).then_some(block)) {
                let end = block.address + block.size();
                for start in (block.address..end).step_by(u16::MAX.into()) {
                    let offset = start.wrapping_sub(span.start) as u32;
                    let size = (end - start).min(u16::MAX.into());
                    records.push((u64::from(offset) | size << 32 | u64::from(module) << 48).to_le_bytes());
                }
            }
        }
    }
    writeln!(out, "DRCOV VERSION: 2\nDRCOV FLAVOR: eelrs\nModule Table: version 2, count {}", profile.objects.len())?;
    writeln!(out, "Columns: id, base, end, entry, path\n{modules}BB Table: {} bbs", records.len())?;
    Ok(out.write_all(records.as_flattened())?)
}
