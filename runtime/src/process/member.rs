//! One rewritten file of the process, and the life of its profiles.
//!
//! A profile begins at the file's first use, at its first use in a forked child, and when the thread that ended the last
//! one runs its code again.

use core::cell::UnsafeCell;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, fence};

use super::arenas::Arena;
use super::calls::Needed;
use super::threads::Alias;
use super::{Area, Held, Process};
use crate::contexts::Supply;
use crate::format::Header;
use crate::interface::{ALIAS_CACHE, AreaWord, Config, GUARD, LOST_NODE, SALT_MULTIPLIER, ThreadWord, Variable};
use crate::keys::{Entries, Roots};
use crate::memory::{self, Pointer, WORD, Zeroed, address_of};
use crate::storage::units::{Unit, Units};
use crate::storage::{Beginning, Closing, Environment, Job, Storage, Workshop};
use crate::system::{self, usage};

/// A child that lives for this many milliseconds is taken to stay.
const SHORT_LIFE: usize = 200;
/// As the thread that ended a profile: whichever comes next.
const ANY_THREAD: u32 = u32::MAX;

/// Where a member is in its life.
mod stage {
    pub const LOADED: u32 = 0;
    pub const COUNTING: u32 = 1;
    /// Its profile is the parent's.
    pub const INHERITED: u32 = 2;
    pub const ENDED: u32 = 3;
    /// Its file has gone, and its memory too.
    pub const UNLOADED: u32 = 4;
}

pub struct Member {
    pub(super) next: Pointer<Member>,
    process: Pointer<Process>,
    config: UnsafeCell<Config>,
    /// The address of its file's state.
    state: AtomicUsize,
    /// The index of its areas in arenas.
    place: AtomicUsize,
    stage: AtomicU32,
    /// The thread that ended its profile.
    ender: AtomicU32,
    /// Its finaliser has run. That cannot tell `dlclose` from `exit`, so the file may go at any time, or count on.
    has_left: AtomicBool,
    is_at_home: AtomicBool,
    first_area_is_free: AtomicBool,
    /// Of the keys of its links. Only the first member for a file has the one that its probes know.
    salt: AtomicU32,
    has_twin: AtomicBool,
    profile: AtomicU32,
    generation: AtomicU32,
    /// When its live file has to stop being sparse, in milliseconds; or zero.
    sparse_until: AtomicUsize,
    pub units: Units,
    pub entries: Entries,
    /// The nodes of other files that its profile describes.
    pub(super) foreign: Roots,
    pub(super) links: Supply,
    storage: UnsafeCell<Storage>,
}

// SAFETY: the settings change only before the file runs, and the storage needs the lock.
unsafe impl Sync for Member {}
// SAFETY: zeros are valid for all fields.
unsafe impl Zeroed for Member {}

/// Where there is no memory for one.
// SAFETY: it is `Zeroed`.
static SPARE_MEMBER: Member = unsafe { core::mem::zeroed() };

fn milliseconds() -> usize {
    (usage::nanoseconds(usage::MONOTONIC) >> 20) as usize
}

impl Member {
    #[inline(always)]
    pub fn process(&self) -> &'static Process {
        self.process.get().expect("it has been admitted")
    }

    #[inline(always)]
    pub fn config(&self) -> &Config {
        // SAFETY: it no longer changes.
        unsafe { &*self.config.get() }
    }

    /// Tells it from all others of the process. It is not zero.
    pub fn number(&self) -> u32 {
        self.place.load(Relaxed) as u32 + 1
    }

    pub(super) fn salt(&self) -> u32 {
        self.salt.load(Relaxed)
    }

    /// Whether a file with the same code has been loaded beside its own. The probes of each would take the links of the
    /// other for theirs, so no arena leads to counts for those, and every call comes to the runtime.
    pub(super) fn has_twin(&self) -> bool {
        self.has_twin.load(SeqCst)
    }

    /// Rises with each profile whose memory is new.
    pub fn profile(&self) -> u32 {
        self.profile.load(Acquire)
    }

    /// Rises with each of those, and with each dump.
    #[inline]
    pub fn generation(&self) -> u32 {
        self.generation.load(Acquire)
    }

    fn guard(&self) -> &AtomicUsize {
        // SAFETY: callers know that the file is still there.
        unsafe { memory::word(self.state.load(Relaxed) + GUARD as usize) }
    }

    /// Whether its profile is this process's, as far as its guard can tell.
    #[inline]
    pub fn is_armed(&self) -> bool {
        self.guard().load(Acquire) != 0
    }

    pub(super) fn arm(&self, guard: usize) {
        self.guard().store(guard, Release);
    }

    #[inline]
    pub(super) fn variable(&self, variable: Variable) -> &'static AtomicUsize {
        // SAFETY: callers know that the file is still there.
        unsafe { memory::word(self.state.load(Relaxed) + self.config().page as usize + variable as usize * WORD) }
    }

    pub(super) fn aliases(&self) -> &'static [Pointer<Alias>; ALIAS_CACHE] {
        // SAFETY: they fit in the page of the variables.
        unsafe { &*self.variable(Variable::Aliases).as_ptr().cast() }
    }

    /// Whether its file is certain to be there.
    pub(super) fn is_loaded(&self) -> bool {
        !self.has_left.load(Relaxed)
    }

    pub fn is_counting(&self) -> bool {
        self.stage.load(Relaxed) == stage::COUNTING
    }

    pub fn has_ended(&self) -> bool {
        self.stage.load(Relaxed) == stage::ENDED
    }

    /// Whether it has seen the environment.
    pub fn is_at_home(&self) -> bool {
        self.is_at_home.load(Relaxed)
    }

    /// The area that is a part of its file's state.
    pub fn first_area(&self) -> Area {
        Area(self.state.load(Relaxed) + self.config().first_area() as usize)
    }

    #[inline]
    pub(super) fn area_in(&self, arena: &Arena) -> Option<Area> {
        Some(arena.places.get(self.place.load(Relaxed))?.load(Acquire)).filter(|&area| area != 0).map(Area)
    }

    /// The area that the calling thread's probes use.
    #[inline(always)]
    pub fn area(&'static self) -> Area {
        if !self.config().is_per_thread() {
            return self.first_area();
        }
        let place = self.process().words(self).get(ThreadWord::Arena) + self.place.load(Relaxed) * WORD;
        // SAFETY: the word is in the thread's arena.
        Area(unsafe { memory::word(place) }.load(Acquire))
    }

    /// Whether the first area belongs to all threads: they all count there, or a tool has its data there.
    fn shares_first_area(&self) -> bool {
        !self.config().is_per_thread() || self.config().tool != 0
    }

    /// In a forked child.
    pub(super) fn inherit(&self) {
        if [stage::COUNTING, stage::ENDED].contains(&self.stage.load(Relaxed)) {
            self.stage.store(stage::INHERITED, Relaxed);
            self.units.reset();
        }
        if self.is_loaded() && !self.process().notices_forks() {
            self.arm(0);
        }
    }

    /// Takes `size` bytes of zeros in its profile.
    #[inline]
    pub fn take_units(&'static self, size: usize) -> Option<usize> {
        self.units.take(size).or_else(|| self.process().hold().take_units(self, size, false))
    }

    /// Gives the live file of a child that has come to stay its disk blocks.
    #[inline]
    pub fn settle(&'static self) {
        let deadline = self.sparse_until.load(Relaxed);
        if deadline != 0 && milliseconds().wrapping_sub(deadline) as isize > 0 {
            self.sparse_until.store(0, Relaxed);
            self.process().hold().with_storage(self, |storage, job| storage.settle(job));
        }
    }

    /// Appends a record and the `size` bytes at `address` to the live file, if its `generation` is still this.
    pub fn spill(&'static self, generation: u32, record: &Unit, address: usize, size: usize) {
        let mut held = self.process().hold();
        if self.generation() == generation {
            held.with_storage(self, |storage, job| storage.spill(job, record, address, size));
        }
    }

    /// # Safety
    /// The caller must hold the lock.
    #[allow(clippy::mut_from_ref)]
    unsafe fn storage(&self) -> &mut Storage {
        // SAFETY: the caller vouches for the lock.
        unsafe { &mut *self.storage.get() }
    }

    fn job<'a>(&'a self, workshop: &'a mut Workshop) -> Job<'a> {
        Job { config: self.config(), units: &self.units, workshop }
    }
}

impl Held {
    /// Makes a member of the file with this `config` and `state`. One that is loaded again gets its contexts back.
    #[inline(never)]
    pub(super) fn admit(&mut self, config: &Config, state: usize) -> &'static Member {
        let process = self.process;
        for member in process.members().filter(|it| !it.is_loaded() && it.stage.load(Relaxed) != stage::UNLOADED) {
            let witness = member.variable(Variable::Private).as_ptr() as usize;
            if !system::may_hold(witness, member.number()) {
                self.release(member);
            }
        }
        let namesakes = || process.members().filter(|it| it.config().identity == config.identity);
        let is_unloaded = |it: &&Member| it.stage.load(Relaxed) == stage::UNLOADED;
        let mut has_twin = false;
        for twin in namesakes().filter(|it| !is_unloaded(it)) {
            has_twin = true;
            twin.has_twin.store(true, SeqCst);
            fence(SeqCst);
            for arena in process.arenas.all() {
                self.forget_counts(twin, arena);
            }
        }
        let member = namesakes().filter(is_unloaded).last().unwrap_or_else(|| {
            let member = process.tree.heap.make().unwrap_or(&SPARE_MEMBER);
            let distance = (namesakes().count() as u32).wrapping_mul(SALT_MULTIPLIER);
            member.salt.store(config.salt.wrapping_add(distance), Relaxed);
            member.process.set(Some(process));
            let place = process.tree.chunks.push().map_or(crate::contexts::PLACES - 1, |(index, _)| index);
            member.place.store(place, Relaxed);
            member.next.set(process.members.get());
            process.members.set(Some(member));
            member
        });
        // SAFETY: its file does not run yet, and the word is among its variables.
        unsafe {
            member.config.get().write(*config);
            member.state.store(state, Relaxed);
            member.variable(Variable::Private).as_ptr().cast::<u32>().write(member.number());
            if process.notices_forks() {
                let _ = system::wipe_on_fork(state, config.page as usize);
            }
        }
        member.variable(Variable::AreaPlace).store(member.place.load(Relaxed) * WORD, Relaxed);
        member.stage.store(stage::LOADED, Relaxed);
        member.has_left.store(false, Relaxed);
        member.has_twin.store(has_twin, Relaxed);
        member.is_at_home.store(false, Relaxed);
        self.make_way_for(config);
        member
    }

    /// Does what a new member needs of all.
    fn make_way_for(&mut self, config: &Config) {
        let process = self.process;
        process.tree.plant(config.node_bits);
        for member in process.members().filter(|member| member.is_loaded()) {
            member.variable(Variable::LostCell).store(process.tree.root(LOST_NODE).target(), Release);
        }
        if config.trace_words != 0 || config.channels != 0 {
            process.arenas.are_personal.store(true, Relaxed);
        }
        if config.has(Config::LOCKS_MEMORY) {
            process.slots.keep_small();
            system::expect_locks();
        }
    }

    /// Unmaps the memory of a member whose file has gone.
    fn release(&mut self, member: &'static Member) {
        for arena in self.process.arenas.all() {
            self.forget_counts(member, arena);
            arena.places[member.place.load(Relaxed)].store(0, Relaxed);
        }
        member.stage.store(stage::UNLOADED, Relaxed);
        // SAFETY: only the file's code used them.
        unsafe {
            member.storage().release(&member.units, member.first_area().0);
            member.entries.0.clear();
        }
    }

    /// Has `arena` ask for new counts of the links of `member`.
    fn forget_counts(&mut self, member: &Member, arena: &Arena) {
        for (place, chunk) in arena.places.iter().zip(self.process.tree.chunks.from(0)) {
            if chunk.owner.load(Relaxed) == address_of(member) && place.load(Relaxed) != 0 {
                place.store(0, Relaxed);
            }
        }
    }

    pub(super) fn choose_destination(&mut self, member: &Member, environment: &Environment) {
        // SAFETY: this is the lock.
        unsafe { member.storage() }.choose(environment, &self.workshop);
        member.is_at_home.store(true, Relaxed);
    }

    #[inline(always)]
    fn with_storage<T>(&mut self, member: &Member, work: impl FnOnce(&mut Storage, &mut Job<'_>) -> T) -> T {
        // SAFETY: this is the lock.
        self.with_files(|workshop, _| work(unsafe { member.storage() }, &mut member.job(workshop)))
    }

    #[inline(never)]
    pub(super) fn take_units(&mut self, member: &Member, size: usize, is_area: bool) -> Option<usize> {
        member.units.take(size).or_else(|| self.with_storage(member, |it, job| it.take_units(job, size, is_area)))
    }

    /// Begins a profile if `member` is due one. Returns whether it has one. `arena` is the calling thread's.
    pub(super) fn make_current(&mut self, member: &'static Member, arena: &Arena) -> bool {
        let beginning = match member.stage.load(Relaxed) {
            stage::COUNTING => return true,
            stage::LOADED => Beginning::Start,
            stage::INHERITED => Beginning::Fork,
            _ if [ANY_THREAD, system::thread_id()].contains(&member.ender.load(Relaxed)) => Beginning::Again,
            _ => return false,
        };
        self.begin(member, beginning);
        // After an end, other threads go on where they were, and may still be in the first area.
        for other in self.process.arenas.all().filter(|&it| beginning == Beginning::Fork || core::ptr::eq(it, arena)) {
            self.forget_counts(member, other);
            if member.area_in(other).is_some() {
                self.provide_area(member, other);
            }
        }
        true
    }

    #[inline(never)]
    fn begin(&mut self, member: &'static Member, beginning: Beginning) {
        let (process, first_area) = (self.process, member.first_area().0);
        let has_first_area = member.shares_first_area() || beginning != Beginning::Again;
        let is_sparse = self.with_storage(member, |storage, job| {
            storage.begin(job, beginning, process.pid(), has_first_area.then_some(first_area));
            storage.is_sparse()
        });
        if has_first_area {
            // SAFETY: it has just become a segment, and this is the lock.
            unsafe { Area::new(first_area, member.config(), member.storage().guest()) };
        }
        member.first_area_is_free.store(has_first_area && !member.shares_first_area(), Relaxed);
        member.sparse_until.store(if is_sparse { (milliseconds() + SHORT_LIFE) | 1 } else { 0 }, Relaxed);
        member.foreign.clear();
        for chunk in process.tree.chunks.from(0).filter(|chunk| chunk.owner.load(Relaxed) == address_of(member)) {
            chunk.records.store(0, Release);
            chunk.shared_counts.store(0, Release);
        }
        member.profile.fetch_add(1, Release);
        member.generation.fetch_add(1, Release);
        process.epoch.fetch_add(1, Release);
        member.stage.store(stage::COUNTING, Relaxed);
    }

    /// Gives `arena` a new area of `member`.
    #[inline(never)]
    pub(super) fn provide_area(&mut self, member: &Member, arena: &Arena) {
        let mut area = member.first_area();
        // Before its next profile begins, any area will do for a member whose guards trip.
        if !member.first_area_is_free.swap(false, Relaxed) && member.stage.load(Relaxed) != stage::INHERITED {
            match self.take_units(member, member.config().area as usize, true) {
                // SAFETY: the units have just been taken, and this is the lock.
                Some(address) => area = unsafe { Area::new(address, member.config(), member.storage().guest()) },
                // Threads then share one, where their additions can collide.
                None => member.units.set_flag(Header::COUNTS_MISSING),
            }
        }
        arena.places[member.place.load(Relaxed)].store(area.0, Release);
    }

    /// Closes the profile of `member`, if it has one. After an end, the thread `ender` or else any begins another.
    #[inline(never)]
    pub fn close(&mut self, member: &'static Member, closing: Closing, ender: Option<u32>) {
        if !member.is_counting() || !self.is_own_process() {
            return;
        }
        let tool_data = if member.config().tool != 0 { member.first_area().0 } else { 0 };
        let is_closed = self.with_files(|workshop, links| {
            // SAFETY: this is the lock.
            unsafe {
                member.storage().close(&mut member.job(workshop), closing, tool_data, &mut Needed::new(member, links))
            }
        });
        if closing == Closing::End {
            if is_closed {
                member.ender.store(ender.unwrap_or(ANY_THREAD), Relaxed);
                member.stage.store(stage::ENDED, Relaxed);
                member.arm(0);
            }
            return;
        }
        member.generation.fetch_add(1, Release);
        self.process.epoch.fetch_add(1, Release);
        for area in self.process.arenas.all().filter_map(|arena| member.area_in(arena)) {
            area.word(AreaWord::TraceLimit).store(0, Release);
        }
    }

    /// The members that are certain to be there, and the one of the file that this code is in.
    pub fn members_with(&self, own: &'static Member) -> impl Iterator<Item = &'static Member> + use<> {
        self.process.members().filter(move |member| member.is_loaded() || core::ptr::eq(*member, own))
    }

    /// Notes that the file of `member` may be unloaded next.
    pub fn leave(&mut self, member: &Member) {
        member.has_left.store(true, Relaxed);
        self.process.epoch.fetch_add(1, Release);
    }
}
