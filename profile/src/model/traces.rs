//! The paths that each thread ran, in order.

use eelrs_runtime::interface::trace_code::{Codes, FIRST_NUMBERED, PART, PARTS, THREAD_ENDED, has_number, is_code};

use super::paths::{PathCounters, SegmentStart};
use super::{Object, PathId, RoutinePaths};
use crate::map::{Arrival, End, EndKind, Target};

/// What is left of one thread's trace.
#[derive(Debug)]
pub struct Thread {
    /// The id of its process.
    pub process: u32,
    /// Its own id.
    pub id: u64,
    /// Nothing is missing from its start.
    pub is_whole: bool,
    words: Vec<u32>,
}

#[derive(Debug)]
struct Piece {
    buffer: u32,
    start: u64,
    thread: u64,
    words: Vec<u32>,
}

/// The traces of one object.
#[derive(Debug, Default)]
pub(crate) struct Traces {
    /// They grow with the number of profiles, so they are dropped unless they are wanted.
    pub are_kept: bool,
    /// Those of the file that is being read.
    pieces: Vec<Piece>,
    threads: Vec<Thread>,
}

impl Traces {
    pub(super) fn begin_piece(&mut self, buffer: u32, start: u64, thread: u64) {
        if self.are_kept {
            self.pieces.push(Piece { buffer, start, thread, words: Vec::new() });
        }
    }

    pub(super) fn add_word(&mut self, word: u32) {
        if let Some(piece) = self.pieces.last_mut() {
            piece.words.push(word);
        }
    }

    /// Joins the pieces so far, which are those of one process.
    pub fn end_process(&mut self, process: u32) {
        let mut pieces = std::mem::take(&mut self.pieces);
        // After a kill, a piece that was streamed may also be in the ring, half cleared.
        pieces.sort_by_key(|piece| (piece.buffer, piece.start, piece.words.len()));
        for buffer in pieces.chunk_by_mut(|a, b| a.buffer == b.buffer) {
            let mut words = Vec::new();
            let mut next = 0;
            let mut is_whole = true;
            let mut id = 0;
            for piece in buffer {
                if piece.start > next {
                    words = Vec::new();
                    is_whole = false;
                }
                let seen = next.saturating_sub(piece.start);
                let end = piece.start.saturating_add(piece.words.len() as u64);
                words.extend(std::mem::take(&mut piece.words).into_iter().skip(seen as usize));
                next = next.max(end);
                id = piece.thread;
            }
            self.split(Thread { process, id, is_whole, words });
        }
    }

    /// Threads that had the same thread pointer, one after the other, share a buffer.
    fn split(&mut self, mut last: Thread) {
        let mut start = 0;
        for (end, _, id) in items(&last.words).filter(|&(_, code, _)| code == THREAD_ENDED) {
            let words = last.words[start..end - PARTS].to_vec();
            self.threads.push(Thread { id, words, ..last });
            start = end + 1;
            last.is_whole = true;
        }
        last.words.drain(..start);
        self.threads.push(last);
    }

    pub(super) fn settle(&mut self) {
        self.threads.retain(|thread| items(&thread.words).next().is_some());
        self.threads.sort_by_key(|thread| (thread.process, thread.id));
    }
}

/// The position of each whole code, the code, and its number.
fn items(words: &[u32]) -> impl Iterator<Item = (usize, u32, u64)> {
    words.iter().enumerate().filter(|&(_, &word)| is_code(word)).filter_map(|(position, &code)| {
        let parts = if has_number(code) { &words[position.checked_sub(PARTS)?..position] } else { &[] };
        let append = |number: u64, &part: &u32| (part & PART != 0).then_some(number << 31 | u64::from(part & !PART));
        Some((position, code, parts.iter().rev().try_fold(0, append)?))
    })
}

/// One entry of a trace: a path that has ended, or one that has come to a call.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    /// The index of its routine.
    pub routine: usize,
    /// The path, or the path so far.
    pub path: PathId,
    /// How many calls are open, its own included. Those from before the start of the trace are unknown.
    pub depth: usize,
    /// It is the first of its call in the trace.
    pub opens_call: bool,
    /// The index of the step whose path it goes on with, after a call.
    pub continues: Option<usize>,
}

/// An open call.
struct Call {
    routine: usize,
    /// Its latest step, with that step's index.
    latest: (PathId, usize),
    end: End,
    /// The call below it has ended in a jump to it, and lasts as long as it does.
    is_tail_call: bool,
}

/// Decodes the traces of one object.
#[derive(Debug)]
pub struct TraceReader<'a> {
    object: &'a Object,
    /// The first code of each end that has a range of them, and its index.
    codes: Vec<(u32, u32)>,
    counters: PathCounters,
}

impl<'a> TraceReader<'a> {
    /// For the traces of `object`, if they were [kept](crate::load::Purpose::Traces).
    pub fn new(object: &'a Object) -> Self {
        let counters = PathCounters::new(&object.map);
        let mut codes = Codes::default();
        let firsts = counters.paths_by_end().zip(0..).filter_map(|(paths, end)| Some((codes.next(paths.max(1))?, end)));
        let mut reader = Self { object, codes: firsts.collect(), counters };
        for (_, code, number) in object.traces.threads.iter().flat_map(|thread| items(&thread.words)) {
            reader.key(code, number).and_then(|(end, number)| reader.counters.add(end, number, 1));
        }
        reader
    }

    /// By process and id.
    pub fn threads(&self) -> &'a [Thread] {
        &self.object.traces.threads
    }

    /// For each routine, its paths that are in the traces.
    pub fn paths(&self) -> Vec<Option<RoutinePaths<'_>>> {
        (0..self.object.map.routines.len()).map(|routine| self.counters.of(&self.object.map, routine)).collect()
    }

    fn key(&self, code: u32, number: u64) -> Option<(u32, u64)> {
        if let Some(end) = code.checked_sub(FIRST_NUMBERED) {
            return Some((end, number));
        }
        let (first, end) = self.codes[self.codes.partition_point(|&(first, _)| first <= code).checked_sub(1)?];
        Some((end, (code - first).into()))
    }

    /// Whether `call` has come to a jump that can lead to `routine`.
    fn may_jump_to(&self, call: &Call, routine: usize) -> bool {
        if call.end.kind != EndKind::Jump {
            return false;
        }
        let map = &self.object.map;
        let jumps = map.routines[call.routine].transfers.iter().rev().take_while(|transfer| transfer.is_jump);
        jumps.filter(|jump| jump.block == Some(call.end.from.block)).any(|jump| match jump.target {
            Target::Routine(index) => index as usize == routine,
            Target::Import(index) => map.routines[routine].exports.contains(&map.imports[index as usize]),
            Target::Pointer => true,
            Target::System => false,
        })
    }

    /// The steps of `thread`, oldest first. `paths` are [its own](Self::paths).
    pub fn steps<'r>(
        &'r self,
        thread: &'r Thread,
        paths: &'r [Option<RoutinePaths<'_>>],
    ) -> impl Iterator<Item = Step> + 'r {
        let found = items(&thread.words).filter_map(|(_, code, number)| {
            let (routine, path) = self.key(code, number).and_then(|(end, number)| self.counters.find(end, number))?;
            Some((routine, path, paths[routine].as_ref()?))
        });
        let mut stack = Vec::<Call>::new();
        let mut open = vec![0usize; paths.len()];
        found.enumerate().map(move |(index, (routine, path, paths))| {
            let start = paths.walk_last_segment(path, |_, _| ());
            let is_entry = matches!(start, SegmentStart::Start(Arrival::Entry, _));
            // A jump is a tail call unless a label follows.
            let is_label = matches!(start, SegmentStart::Start(Arrival::Label, _));
            let is_over = |top: &Call| top.end.kind == EndKind::Return || top.end.kind == EndKind::Jump && !is_label;
            let follows_jump = is_entry && stack.last().is_some_and(|top| self.may_jump_to(top, routine));
            if !follows_jump && stack.last().is_some_and(is_over) {
                while let Some(call) = stack.pop() {
                    open[call.routine] -= 1;
                    if !call.is_tail_call {
                        break;
                    }
                }
            }
            let may_resume = !is_entry && open[routine] > 0;
            let resumed = may_resume.then(|| stack.iter().rposition(|call| call.routine == routine)).flatten();
            let kept = resumed.unwrap_or(if is_entry { stack.len() } else { 0 });
            let continues = resumed.map(|call| stack[call].latest);
            let is_tail_call = resumed.map_or(follows_jump, |call| stack[call].is_tail_call);
            for call in stack.drain(kept..) {
                open[call.routine] -= 1;
            }
            stack.push(Call { routine, latest: (path, index), end: paths.end(path), is_tail_call });
            open[routine] += 1;
            let is_prefix =
                |&(latest, _): &(PathId, _)| matches!(start, SegmentStart::After(prefix) if prefix == latest);
            let continues = continues.filter(is_prefix).map(|(_, index)| index);
            Step { routine, path, depth: stack.len(), opens_call: resumed.is_none(), continues }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn threads(pieces: &[(u64, &[u32])]) -> Vec<(u64, bool, Vec<u32>)> {
        let mut traces = Traces { are_kept: true, ..Traces::default() };
        for &(start, words) in pieces {
            traces.begin_piece(0, start, 9);
            for &word in words.iter() {
                traces.add_word(word);
            }
        }
        traces.end_process(1);
        let codes = |words| items(words).map(|(_, code, _)| code).collect();
        traces.threads.iter().map(|thread| (thread.id, thread.is_whole, codes(&thread.words))).collect()
    }

    #[test]
    fn a_piece_that_was_streamed_just_before_a_kill_counts_once() {
        assert_eq!(threads(&[(0, &[0, 3, 4, 5]), (0, &[2, 3])]), [(9, true, vec![2, 3, 4, 5])]);
    }

    #[test]
    fn only_what_follows_a_gap_is_kept() {
        assert_eq!(threads(&[(0, &[2, 3]), (4, &[PART, FIRST_NUMBERED, 6])]), [(9, false, vec![6])]);
    }

    #[test]
    fn successive_threads_are_told_apart() {
        let words = [2, PART | 7, PART, THREAD_ENDED, 3];
        assert_eq!(threads(&[(8, &words)]), [(7, false, vec![2]), (9, true, vec![3])]);
    }
}
