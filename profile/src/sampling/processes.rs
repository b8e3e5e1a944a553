//! Which file is at which addresses, as the sampled processes come and go.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::files::FileId;

#[derive(Clone)]
pub(super) struct Mapping {
    pub addresses: Range<u64>,
    /// Where they start in the file.
    pub offset: u64,
    pub file: FileId,
}

#[derive(Clone, Default)]
struct Process {
    /// By start. No two overlap.
    mappings: Rc<BTreeMap<u64, Mapping>>,
    /// It has mapped a file of the profile, or an ancestor had. A recording of the whole system has others too.
    is_profiled: bool,
}

#[derive(Default)]
pub(super) struct Processes(FxHashMap<i32, Process>);

impl Processes {
    pub fn fork(&mut self, parent: i32, child: i32) {
        let copy = self.0.get(&parent).cloned().unwrap_or_default();
        self.0.insert(child, copy);
    }

    pub fn exec(&mut self, pid: i32) {
        self.0.entry(pid).or_default().mappings = Rc::default();
    }

    /// Nothing tells of an `munmap`, so this replaces whatever it overlaps.
    pub fn map(&mut self, pid: i32, new: Mapping, is_profiled: bool) {
        let process = self.0.entry(pid).or_default();
        process.is_profiled |= is_profiled;
        let mappings = Rc::make_mut(&mut process.mappings);
        let Range { start, end } = new.addresses;
        let below_end = mappings.range(..end).rev().map(|(_, old)| old);
        let overlapped: Vec<_> = below_end.take_while(|old| old.addresses.end > start).cloned().collect();
        for old in overlapped {
            mappings.remove(&old.addresses.start);
            for rest in [old.addresses.start..start, end..old.addresses.end] {
                if !rest.is_empty() {
                    let offset = old.offset.wrapping_add(rest.start - old.addresses.start);
                    mappings.insert(rest.start, Mapping { addresses: rest, offset, file: old.file });
                }
            }
        }
        mappings.insert(start, new);
    }

    pub fn is_profiled(&self, pid: i32) -> bool {
        self.0.get(&pid).is_some_and(|process| process.is_profiled)
    }

    /// The file that has `address`, and the offset in it.
    pub fn locate(&self, pid: i32, address: u64) -> Option<(FileId, u64)> {
        let (start, mapping) = self.0.get(&pid)?.mappings.range(..=address).next_back()?;
        mapping.addresses.contains(&address).then(|| (mapping.file, mapping.offset.wrapping_add(address - start)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapping_replaces_what_it_covers_in_its_own_process() {
        let mut processes = Processes::default();
        processes.map(1, Mapping { addresses: 100..400, offset: 1000, file: FileId(0) }, true);
        processes.fork(1, 2);
        processes.map(2, Mapping { addresses: 200..300, offset: 0, file: FileId(1) }, false);
        let places = |pid| [150, 250, 350, 400].map(|address| processes.locate(pid, address).map(|it| (it.0.0, it.1)));
        assert_eq!(places(1), [Some((0, 1050)), Some((0, 1150)), Some((0, 1250)), None]);
        assert_eq!(places(2), [Some((0, 1050)), Some((1, 50)), Some((0, 1250)), None]);
        processes.exec(2);
        assert!(processes.locate(2, 150).is_none() && processes.is_profiled(2) && !processes.is_profiled(3));
    }
}
