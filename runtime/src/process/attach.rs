//! Making the calling thread fit to run the probes of one file.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::arenas::Arena;
use super::slots::Table;
use super::threads::{Alias, By};
use super::{Area, Held, Member, Process, Thread, Words};
use crate::format::Header;
use crate::interface::{
    ALIAS_CACHE, ALIAS_SHIFT, AreaWord, Config, Occasion, ROOT_NODE, StateBase, ThreadWord, Variable,
};
use crate::memory::{self, WORD, address_of};
use crate::system;

/// The bytes of a control block that the runtime gives to a thread which has none.
const CONTROL_BLOCK: usize = 4096;

fn uses_control_block(config: &Config) -> bool {
    matches!(config.base, StateBase::ControlBlock | StateBase::BehindControlBlock)
}

impl Process {
    /// The address of what guards watch in the control block at `pointer`, if that is known.
    #[inline]
    fn watched_at(&self, pointer: usize) -> Option<usize> {
        let distance = self.threads.watched.load(Relaxed);
        (pointer != 0 && distance != 0).then(|| pointer.wrapping_add(distance))
    }

    /// What the calling thread, which has this `pointer`, has there.
    #[inline]
    fn watched_value(&self, pointer: usize) -> Option<u32> {
        // SAFETY: the word is in the thread's own control block.
        self.watched_at(pointer).map(|address| unsafe { (address as *const u32).read_volatile() })
    }

    /// See [`Service::Attach`](crate::interface::Service::Attach).
    #[inline]
    pub fn attach(&'static self, member: &'static Member, occasion: Occasion) -> &'static Thread {
        self.attach_without_lock(member, occasion).unwrap_or_else(|| {
            self.arenas.let_holders_run();
            self.hold().attach(member, occasion)
        })
    }

    /// For a thread that has all it needs, or has only lent its arena.
    #[inline]
    fn attach_without_lock(&self, member: &Member, occasion: Occasion) -> Option<&'static Thread> {
        let config = member.config();
        if !member.is_armed() || self.has_forked_unseen() {
            return None;
        }
        let thread = if uses_control_block(config) {
            // SAFETY: unless it has just been cloned, the thread has passed a guard that reads its pointer.
            let pointer = (occasion == Occasion::Guard).then(|| unsafe { system::thread_pointer() })?;
            let words = Words::in_control_block(config)?;
            let thread = words.thread().filter(|it| it.key(By::ThreadPointer) == pointer)?;
            let is_same = self.watched_value(pointer) == Some(thread.stamp.load(Relaxed));
            (is_same && core::ptr::eq(words, thread.words())).then_some(thread)?
        } else {
            let thread = self.threads.find(By::Id, system::thread_id() as usize)?;
            // SAFETY: the segment has been set since the start, and a pointer that is ready can be read.
            let is_same = unsafe {
                let is_ready = member.variable(Variable::ThreadPointerReady).load(Relaxed) != 0;
                if config.base == StateBase::Segment {
                    // Only a tool's snippets wait for the thread pointer.
                    system::read_segment(ThreadWord::Private as usize * WORD) == address_of(thread)
                        && (is_ready || config.tool == 0)
                } else if is_ready {
                    system::thread_pointer() == thread.key(By::ThreadPointer)
                } else {
                    self.threads.are_raw.load(Relaxed)
                }
            };
            is_same.then_some(thread)?
        };
        let (arena, words) = (thread.arena.get()?, thread.words());
        let has_area = !config.is_per_thread() || member.area_in(arena).is_some();
        let has_slots = !config.has(Config::SLOTS) || words.get(ThreadWord::SlotBase) != 0;
        (has_area && has_slots && arena.take_back(thread)).then(|| stamp(thread, member, arena))
    }

    /// See [`Service::Wait`](crate::interface::Service::Wait).
    pub fn lend_arena(&self, thread: &Thread) {
        let Some(arena) = thread.arena.get().filter(|_| !self.arenas.are_personal.load(Relaxed)) else { return };
        let unstamp = || [ThreadWord::Stamp, ThreadWord::ProgramStamp].map(|word| thread.words().set(word, 0));
        unstamp();
        arena.lend(thread);
        // A signal handler may have attached in between.
        unstamp();
    }

    /// Where threads are known by their stacks, has them asked again, since a stack may have been another's.
    pub fn forget_stacks(&self) {
        for member in self.members().filter(|it| it.is_loaded() && it.config().base == StateBase::Shared) {
            if member.variable(Variable::ThreadPointerReady).load(Relaxed) == 0 {
                member.aliases().iter().for_each(|alias| alias.set(None));
            }
        }
    }

    /// See [`Service::Alias`](crate::interface::Service::Alias).
    #[inline(never)]
    pub fn find_alias(&'static self, member: &'static Member, key: usize) -> &'static Alias {
        let known = self.threads.find(By::Id, system::thread_id() as usize);
        let known = known.filter(|thread| Thread::is_stack_key(key) || thread.key(By::ThreadPointer) == key);
        let thread = known.unwrap_or_else(|| self.hold().attach(member, Occasion::Guard));
        let alias = thread.alias(key, self.watched_at(thread.key(By::ThreadPointer)));
        member.aliases()[(key >> ALIAS_SHIFT) % ALIAS_CACHE].set(Some(alias));
        alias
    }

    /// The words of the calling thread, which has passed a guard of `member`.
    #[inline(always)]
    pub fn words(&'static self, member: &'static Member) -> &'static Words {
        let words = match member.config().base {
            StateBase::Shared => self.alias_of_caller(member).words.get(),
            // SAFETY: the segment has been set since the start, and its private word is a record.
            StateBase::Segment => unsafe {
                Some((*(system::read_segment(ThreadWord::Private as usize * WORD) as *const Thread)).words())
            },
            _ => Words::in_control_block(member.config()),
        };
        words.expect("the thread has attached")
    }

    #[inline(never)]
    fn alias_of_caller(&'static self, member: &'static Member) -> &'static Alias {
        let here = 0u8;
        let key = match member.variable(Variable::ThreadPointerReady).load(Relaxed) {
            0 => address_of(&here) | ((1 << ALIAS_SHIFT) - 1),
            // SAFETY: it is ready.
            _ => unsafe { system::thread_pointer() },
        };
        let cached = member.aliases()[(key >> ALIAS_SHIFT) % ALIAS_CACHE].get();
        cached.filter(|alias| alias.key.load(Acquire) == key).unwrap_or_else(|| self.find_alias(member, key))
    }
}

/// Lets `thread` pass the guards of `member`.
fn stamp(thread: &'static Thread, member: &Member, arena: &Arena) -> &'static Thread {
    let (words, stamp) = (thread.words(), thread.stamp.load(Relaxed) as usize);
    if let Some(area) = member.area_in(arena).filter(|_| !member.config().has(Config::LIBRARY)) {
        words.set(ThreadWord::ProgramArea, area.0);
        words.set(ThreadWord::ProgramStamp, stamp);
    }
    words.set(ThreadWord::Stamp, stamp);
    thread
}

impl Held {
    #[inline(never)]
    fn attach(&mut self, member: &'static Member, occasion: Occasion) -> &'static Thread {
        self.notice_fork();
        let (process, config) = (self.process, member.config());
        let thread = self.identify(member, occasion);
        let pointer = thread.key(By::ThreadPointer);
        self.place_words(thread, config, pointer);
        let words = thread.words();
        if config.has(Config::SLOTS) && words.get(ThreadWord::SlotBase) == 0 {
            if thread.table.load(Relaxed) == 0 {
                thread.table.store(process.slots.make(&process.tree.heap).0, Relaxed);
            }
            Table(thread.table.load(Relaxed)).install(words);
        }
        let arena = self.arena_for(thread, member);
        let is_counting = self.make_current(member, arena);
        if config.is_per_thread() && member.area_in(arena).is_none() {
            self.provide_area(member, arena);
        }

        if config.base == StateBase::Shared {
            let is_ready = pointer != 0 && !process.threads.are_raw.load(Relaxed);
            member.variable(Variable::ThreadPointerReady).store(is_ready.into(), Release);
        } else if config.base == StateBase::Segment && system::checked_thread_pointer() != 0 {
            member.variable(Variable::ThreadPointerReady).store(1, Release);
        }
        if is_counting {
            let watched = process.threads.watched.load(Relaxed).wrapping_sub(config.thread_anchor as usize);
            member.arm(if uses_control_block(config) { watched } else { 1 });
        }
        stamp(thread, member, arena)
    }

    /// The record of the calling thread.
    fn identify(&mut self, member: &'static Member, occasion: Occasion) -> &'static Thread {
        let (process, threads, config) = (self.process, &self.process.threads, member.config());
        let id = system::thread_id();
        let mut pointer = match uses_control_block(config) && occasion == Occasion::Guard {
            // SAFETY: the guard has read it.
            true => unsafe { system::thread_pointer() },
            false => system::checked_thread_pointer(),
        };
        let known = threads.find(By::Id, id as usize);
        if let Some(thread) = known.filter(|thread| thread.is_raw.load(Relaxed))
            && !uses_control_block(config)
        {
            return thread;
        }
        if pointer == 0 && id != process.pid() && process.members().any(|it| uses_control_block(it.config())) {
            pointer = self.lend_control_block(id);
        }
        self.find_what_to_watch(config, pointer, id);

        // A static program's first thread gets its pointer late.
        let is_it =
            |thread: &Thread| [pointer, 0].contains(&thread.key(By::ThreadPointer)) && !thread.is_raw.load(Relaxed);
        if let Some(thread) = known.filter(|thread| is_it(thread)) {
            return self.name(thread, config, id, pointer);
        }
        if id == process.pid()
            && let Some(thread) = threads.take_inherited(is_it)
        {
            self.adopt(thread);
            return self.name(thread, config, id, pointer);
        }

        if config.base == StateBase::Segment && self.pid != process.pid() {
            return self.start_raw_thread(member, known, id, process.words(member).thread());
        }
        let mut predecessor = threads.find(By::ThreadPointer, pointer);
        let owns_block = threads.watch_ids.load(Relaxed) && process.watched_value(pointer) == Some(id);
        let lives = |thread: &&Thread| !system::has_ended(thread.pid.load(Relaxed), thread.key(By::Id) as u32);
        if let Some(owner) = predecessor.filter(|_| !owns_block).filter(lives) {
            let is_vfork = self.pid != process.pid() && !threads.are_raw.load(Relaxed);
            if !is_vfork {
                for other in process.members().filter(|other| uses_control_block(other.config())) {
                    other.units.set_flag(Header::THREADS_MIXED);
                }
            }
            if uses_control_block(config) || is_vfork && config.base == StateBase::Shared {
                return owner;
            }
            return self.start_raw_thread(member, known, id, Some(owner).filter(|_| self.pid != process.pid()));
        }
        if pointer == 0 && id != process.pid() {
            return self.start_raw_thread(member, known, id, None);
        }
        if let (Some(namesake), Some(_)) = (known, predecessor) {
            threads.rename(namesake, By::Id, 0);
            namesake.is_watched.store(false, Relaxed);
        }
        predecessor = predecessor.or(known);
        self.start_thread(member, predecessor, id, pointer)
    }

    /// Gives the calling thread, which is new, the `record` of one that has ended or any other.
    fn start_thread(
        &mut self,
        member: &Member,
        record: Option<&'static Thread>,
        id: u32,
        pointer: usize,
    ) -> &'static Thread {
        let (process, threads) = (self.process, &self.process.threads);
        let Some(thread) = record.or_else(|| threads.take(process)) else {
            // It goes on in another thread's place, where their additions can collide.
            member.units.set_flag(Header::COUNTS_MISSING);
            return threads.all().last().expect("the first record is part of the foundation");
        };
        threads.renew(thread);
        if thread.key(By::ThreadPointer) != pointer {
            Table(thread.table.load(Relaxed)).discard();
        }
        thread.clear_words(process.tree.root(ROOT_NODE).target());
        thread.is_raw.store(false, Relaxed);
        for other in process.members().filter(|other| other.is_loaded()) {
            // The next probe has to ask, and so to notice that the trace is another thread's.
            let area = thread.arena.get().filter(|_| other.config().trace_words != 0).and_then(|it| other.area_in(it));
            area.inspect(|area: &Area| area.word(AreaWord::TraceLimit).store(0, Release));
        }
        process.forget_stacks();
        self.name(thread, member.config(), id, pointer)
    }

    /// The same for one that no thread pointer tells. A process that shares the memory goes on where its `parent` is.
    fn start_raw_thread(
        &mut self,
        member: &Member,
        record: Option<&'static Thread>,
        id: u32,
        parent: Option<&Thread>,
    ) -> &'static Thread {
        if member.config().base == StateBase::Shared {
            self.expect_raw_threads();
        }
        let thread = self.start_thread(member, record, id, 0);
        thread.is_raw.store(true, Relaxed);
        thread.is_watched.store(true, Relaxed);
        if let Some(parent) = parent {
            for word in [ThreadWord::Cell, ThreadWord::SlotBase, ThreadWord::SlotMask] {
                thread.words().set(word, parent.words().get(word));
            }
        }
        thread
    }

    /// Has threads told apart by their stacks from now on, where they can be.
    pub fn expect_raw_threads(&mut self) {
        self.process.threads.are_raw.store(true, Relaxed);
        for member in self.process.members().filter(|it| it.is_loaded() && it.config().base == StateBase::Shared) {
            member.variable(Variable::ThreadPointerReady).store(0, Release);
        }
    }

    /// Gives the calling thread a control block, without which the probes of other files would fault. Returns its
    /// address, or zero.
    fn lend_control_block(&mut self, id: u32) -> usize {
        let Some(block) = self.process.tree.heap.take(CONTROL_BLOCK, 64) else { return 0 };
        // SAFETY: the block is new, and what guards watch is within it wherever a pointer can be set.
        unsafe {
            if system::set_thread_pointer(block).is_err() {
                return 0;
            }
            self.process.watched_at(block).inspect(|&watched| (watched as *mut u32).write(id));
        }
        block
    }

    fn find_what_to_watch(&mut self, config: &Config, pointer: usize, id: u32) {
        let threads = &self.process.threads;
        if pointer == 0 || threads.watched.load(Relaxed) != 0 {
            return;
        }
        if let Some(distance) = system::find_thread_id(pointer, id) {
            threads.watched.store(distance as usize, Relaxed);
            threads.watch_ids.store(true, Relaxed);
        } else if uses_control_block(config) {
            // The next pointer will do to tell a new block.
            threads.watched.store((config.thread_anchor as usize).wrapping_add(WORD), Relaxed);
        }
    }

    /// Makes `thread` the record of the caller, which has this `id` and `pointer`.
    fn name(&mut self, thread: &'static Thread, config: &Config, id: u32, pointer: usize) -> &'static Thread {
        let (process, threads) = (self.process, &self.process.threads);
        threads.rename(thread, By::Id, id as usize);
        threads.rename(thread, By::ThreadPointer, pointer);
        let stamp = process.watched_value(pointer).unwrap_or(id);
        thread.pid.store(self.pid, Relaxed);
        if thread.stamp.swap(stamp, Relaxed) != stamp {
            thread.words().set(ThreadWord::ProgramStamp, 0);
        }
        // A static program makes its threads in plain sight.
        let sees_all_threads = config.has(Config::STATIC) && !config.has(Config::LIBRARY);
        thread.is_watched.store(sees_all_threads || stamp == id && threads.watch_ids.load(Relaxed), Relaxed);
        thread
    }

    /// In a forked child, takes over the record of the thread that has forked, with its context and its slots.
    fn adopt(&mut self, thread: &'static Thread) {
        let process = self.process;
        process.threads.add(thread);
        thread.words().set(ThreadWord::ProgramStamp, 0);
        let Some(arena) = thread.arena.get() else { return };
        process.arenas.add(arena, thread);
        for (place, chunk) in arena.places.iter().zip(process.tree.chunks.from(0)) {
            if chunk.links.get().is_some() && place.load(Relaxed) != 0 {
                place.store(0, Relaxed);
            }
        }
        // The others are still the parent's, and their guards will trip.
        for member in process.members().filter(|member| member.is_counting() && member.area_in(arena).is_some()) {
            self.provide_area(member, arena);
        }
    }

    /// Puts the words of `thread` where the probes of the file with this `config` look for them.
    fn place_words(&mut self, thread: &'static Thread, config: &Config, pointer: usize) {
        if config.base == StateBase::ControlBlock
            && pointer != 0
            && let Some(place) = Words::in_control_block(config).filter(|&it| !core::ptr::eq(it, thread.words()))
        {
            thread.move_words(place);
        }
        // Other files may have looked for them before they moved.
        for other in self.process.members().map(Member::config) {
            match other.base {
                StateBase::Segment => system::set_segment(address_of(thread.words())),
                StateBase::BehindControlBlock if pointer != 0 => {
                    // SAFETY: the word is an unused one of the thread's control block.
                    let word = unsafe { memory::word(pointer.wrapping_add_signed(other.thread_words as isize)) };
                    word.store(address_of(thread.words()), Release);
                }
                _ => {}
            }
        }
    }

    /// The arena that `thread` has from now on.
    fn arena_for(&mut self, thread: &'static Thread, member: &Member) -> &'static Arena {
        let (process, old) = (self.process, thread.arena.get());
        let own = old.filter(|old| old.take_back(thread)).or_else(|| process.arenas.take(thread, &process.tree.heap));
        let arena = own.unwrap_or_else(|| {
            member.units.set_flag(Header::COUNTS_MISSING);
            old.or(process.arenas.all().last()).expect("the first arena is part of the foundation")
        });
        thread.arena.set(Some(arena));
        thread.words().set(ThreadWord::Arena, arena.places.as_ptr() as usize);
        let Some(old) = old.filter(|&old| !core::ptr::eq(old, arena)) else { return arena };
        // The thread may return to those files without passing a guard.
        for other in process.members().filter(|other| other.area_in(old).is_some()) {
            if other.area_in(arena).is_none() {
                self.provide_area(other, arena);
            }
            if let Some(area) = other.area_in(arena).filter(|_| !other.config().has(Config::LIBRARY)) {
                thread.words().set(ThreadWord::ProgramArea, area.0);
            }
        }
        arena
    }
}
