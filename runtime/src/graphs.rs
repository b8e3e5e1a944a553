//! Following a path backwards through its routine's graph, for when it can have no record.
//!
//! [`Config::graphs`](crate::interface::Config::graphs) says how the graphs are stored, and
//! [`Kind::Steps`](crate::interface::Kind::Steps) what is counted.

const NONE: u32 = u32::MAX;

/// The stored graph of one routine.
#[derive(Clone, Copy)]
pub struct Stored {
    pub first_end: u32,
    ends: usize,
    blocks: usize,
    arrivals: usize,
    passes: usize,
    rest: Numbers,
}

/// The address of the next LEB128 number.
#[derive(Clone, Copy)]
struct Numbers(*const u8);

impl Numbers {
    fn next(&mut self) -> u64 {
        let (mut number, mut shift) = (0, 0);
        loop {
            // SAFETY: no more numbers are read than a graph says that it has.
            let byte = unsafe { self.0.read() };
            self.0 = self.0.wrapping_add(1);
            number |= u64::from(byte & 0x7f) << shift;
            shift += 7;
            if byte < 0x80 {
                return number;
            }
        }
    }
}

impl Stored {
    /// That of the routine which has this `end`, if it has one.
    ///
    /// # Safety
    /// `graphs` must be the address of the rewriter's table.
    pub unsafe fn find(graphs: usize, end: u32) -> Option<Self> {
        // SAFETY: the caller vouches for the table.
        let index: &[[[u8; 4]; 2]] = unsafe {
            let length = u32::from_le_bytes((graphs as *const [u8; 4]).read());
            core::slice::from_raw_parts((graphs + 4) as *const _, length as usize)
        };
        let after = index.partition_point(|&[first_end, _]| u32::from_le_bytes(first_end) <= end);
        let [first_end, offset] = index.get(after.checked_sub(1)?)?.map(u32::from_le_bytes);
        let mut rest = Numbers((graphs + offset as usize) as *const u8);
        let [ends, blocks, arrivals, passes] = [(); 4].map(|()| rest.next() as usize);
        (((end - first_end) as usize) < ends).then_some(Self { first_end, ends, blocks, arrivals, passes, rest })
    }

    pub fn counters(&self) -> usize {
        self.ends + self.arrivals
    }

    /// The rows that it takes to unpack.
    pub fn rows(&self) -> usize {
        self.ends + self.blocks + self.arrivals + self.passes
    }

    /// Fills in `rows`.
    #[inline(never)]
    pub fn unpack(&self, rows: &mut [Row]) {
        let mut numbers = self.rest;
        let (ends, rows) = rows.split_at_mut(self.ends);
        let (blocks, rows) = rows.split_at_mut(self.blocks);
        let (arrivals, passes) = rows.split_at_mut(self.arrivals);
        for end in ends {
            end.index = numbers.next() as u32;
        }
        let mut next = 0;
        for block in 0..blocks.len() {
            let (checkpoint, count, mut paths) = ((numbers.next() as u32).wrapping_sub(1), numbers.next() as usize, 0);
            for arrival in &mut arrivals[next..next + count] {
                let from = Some(numbers.next() as usize).filter(|&back| back != 0).map(|back| block - back);
                *arrival = Row { number: paths, index: from.map_or(NONE, |from| from as u32), checkpoint: NONE };
                paths += from.map_or(1, |from| blocks[from].number);
            }
            next += count;
            blocks[block] = Row { number: paths, index: next as u32, checkpoint };
        }
        for pass in passes {
            (pass.checkpoint, pass.number) = (numbers.next() as u32, numbers.next());
        }
    }

    /// Calls `count` with the index of each counter of the path with this `number` to `end`.
    #[inline]
    pub fn follow(&self, rows: &[Row], end: u32, mut number: u64, mut count: impl FnMut(usize)) {
        let end = end - self.first_end;
        let (ends, rows) = rows.split_at(self.ends);
        let (blocks, rows) = rows.split_at(self.blocks);
        let (arrivals, passes) = rows.split_at(self.arrivals);
        count(end as usize);
        let mut block = ends[end as usize].index as usize;
        while let Some(&Row { index: last, checkpoint, .. }) = blocks.get(block) {
            let is_passed = || passes.binary_search_by_key(&(checkpoint, number), |it| (it.checkpoint, it.number));
            if checkpoint != NONE && checkpoint != end && is_passed().is_err() {
                return;
            }
            let first = block.checked_sub(1).map_or(0, |before| blocks[before].index as usize);
            let later = arrivals[first..last as usize].partition_point(|arrival| arrival.number <= number);
            let Some(taken) = later.checked_sub(1).map(|position| first + position) else { return };
            count(self.ends + taken);
            number -= arrivals[taken].number;
            block = arrivals[taken].index as usize;
        }
    }
}

/// One line of an unpacked graph.
///
/// | of | `number` | `index` |
/// |---|---|---|
/// | an end | | its block |
/// | a block | how many paths reach it | where its arrivals end |
/// | an arrival | its first path | the block that it comes from |
/// | a pass | its path | |
#[derive(Clone, Copy, Default)]
pub struct Row {
    number: u64,
    index: u32,
    checkpoint: u32,
}

#[cfg(test)]
mod tests {
    use std::vec::Vec;

    use super::*;

    /// Block 0 branches to 1 and 2, and 1 goes on to 2. The ends, from 5 on, are the return of 2 and a checkpoint in 1.
    fn steps(passes: &[u8], end: u32, number: u64) -> Option<Vec<usize>> {
        let index = [1, 0, 0, 0, 5, 0, 0, 0, 12, 0, 0, 0];
        let graph = [2, 3, 4, passes.len() as u8 / 2, 2, 1, 0, 1, 0, 2, 1, 1, 0, 2, 2, 1];
        let table = [&index[..], &graph, passes].concat();
        // SAFETY: that is a table.
        let stored = unsafe { Stored::find(table.as_ptr() as usize, end) }?;
        let (mut rows, mut counters) = (std::vec![Row::default(); stored.rows()], Vec::new());
        stored.unpack(&mut rows);
        stored.follow(&rows, end, number, |counter| counters.push(counter));
        Some(counters)
    }

    #[test]
    fn a_path_is_followed_back_to_its_start_or_its_last_checkpoint() {
        assert_eq!(steps(&[], 5, 0).unwrap(), [0, 4, 2]);
        assert_eq!(steps(&[], 5, 1).unwrap(), [0, 5]);
        assert_eq!(steps(&[], 6, 0).unwrap(), [1, 3, 2]);
    }

    #[test]
    fn a_checkpoint_at_which_the_path_was_not_counted_is_passed() {
        assert_eq!(steps(&[1, 0], 5, 1).unwrap(), [0, 5, 3, 2]);
    }

    #[test]
    fn other_routines_have_no_graph() {
        assert_eq!([steps(&[], 4, 0), steps(&[], 7, 0)], [None, None]);
    }
}
