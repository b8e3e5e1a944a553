//! What lowering a snippet takes on every machine: finding registers, and trying again with more of them saved.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use crate::assembler::{Assembler, Label, Target};
use crate::snippet::{Invocation, Local, MAX_ARGUMENTS, Place};
use crate::{Reg, RegSet, Site, Snippet};

const TOO_FEW_REGISTERS: &str = "a snippet needs more registers than there are";

/// Why one attempt at a snippet failed.
pub(crate) enum Shortage {
    /// It needs one more register than it was given.
    Register,
    /// It changes flags that are live.
    Flags,
    /// It cannot run here at all.
    Impossible(&'static str),
}

pub(crate) const NO_ROUTE: Shortage = Shortage::Impossible("threads have no areas of their own");
pub(crate) const NO_SEGMENT: Shortage = Shortage::Impossible("this machine has no spare segment");
pub(crate) const NO_HELPERS: Shortage = Shortage::Impossible("this machine has no helpers");

pub(crate) type Attempt<T = ()> = Result<T, Shortage>;

/// What an attempt saves before the snippet and restores after it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Saves {
    pub(crate) registers: RegSet,
    pub(crate) flags: bool,
}

/// The registers that a machine's snippets work with.
#[derive(Clone, Copy)]
pub(crate) struct Supply {
    /// Those that a snippet may name.
    pub(crate) general: RegSet,
    /// Those that it may borrow while they are dead.
    pub(crate) scratch: RegSet,
    /// Those that it may save and restore. The unwinder looks for the caller's values in preserved registers at any
    /// instruction, so they are not among them.
    pub(crate) savable: RegSet,
    /// The flags that arithmetic changes.
    pub(crate) flags: RegSet,
    /// Whether a snippet is certain to change them.
    pub(crate) changes_flags: fn(&Snippet) -> bool,
}

/// Makes an `attempt` with dead registers alone, and another with more saved for as long as it runs short.
pub(crate) fn with_enough_saved(
    out: &mut Assembler,
    snippet: &Snippet,
    site: &Site<'_>,
    supply: Supply,
    mut attempt: impl FnMut(&mut Assembler, Locals<'_>, Saves) -> Attempt,
) -> Result<(), &'static str> {
    let named = named_registers(snippet, site) | site.anchor.map_or(RegSet::NONE, |(register, _)| register.into());
    let victim = |free: RegSet| (supply.savable - site.pinned - named - free).last().ok_or(TOO_FEW_REGISTERS);
    let dead = (site.dead & supply.scratch) - named;

    // What is certain to run short takes no attempt to find out.
    let mut saves =
        Saves { registers: RegSet::NONE, flags: supply.flags.overlaps(!site.dead) && (supply.changes_flags)(snippet) };
    for _ in dead.len()..snippet.most_scratch() {
        saves.registers |= victim(dead | saves.registers)?;
    }
    let start = out.checkpoint();
    loop {
        let (free, lifetimes) = (dead | saves.registers, snippet.scratch_lifetimes());
        let locals = Locals {
            free,
            free_before_step: free,
            borrowed: saves.registers,
            supply,
            step: 0,
            flags_are_free: saves.flags || (supply.flags - site.dead).is_empty(),
            scratch: smallvec![None; lifetimes.len()],
            lifetimes,
            variables: SmallVec::from_slice(site.variables),
            places: (0..snippet.place_count()).map(|_| out.label()).collect(),
        };
        let Err(shortage) = attempt(out, locals, saves) else { return Ok(()) };
        out.rewind(start);
        match shortage {
            Shortage::Impossible(reason) => return Err(reason),
            Shortage::Flags => saves.flags = true,
            Shortage::Register => saves.registers |= victim(free)?,
        }
    }
}

/// The registers that the snippet reads or writes by name, which cannot also serve it as scratch.
fn named_registers(snippet: &Snippet, site: &Site<'_>) -> RegSet {
    let homes = (0..).zip(site.variables).filter(|&(number, _)| snippet.mentions(Local::Variable(number)));
    let transfer = site.transfer.filter(|_| snippet.reads_jump_target());
    snippet.registers()
        | homes.filter_map(|(_, &home)| home).collect::<RegSet>()
        | transfer.map_or(RegSet::NONE, |(transfer, _)| transfer.reads)
}

/// The first offset from an anchor that the usual way through `snippet` needs, if it needs more than one.
pub(crate) fn repeated_state(snippet: &Snippet, site: &Site<'_>) -> Option<u32> {
    let mut offsets =
        snippet.usual_state(site.route.is_some()).map(|offset| offset.clamp(0, i32::MAX.into()) as u32 & !7);
    offsets.next().filter(|_| offsets.next().is_some())
}

/// Where the locals and places of a snippet are, during one attempt.
pub(crate) struct Locals<'a> {
    /// Registers that hold nothing at the moment.
    free: RegSet,
    free_before_step: RegSet,
    /// Those that are saved at the start of the snippet.
    borrowed: RegSet,
    supply: Supply,
    step: u16,
    flags_are_free: bool,
    lifetimes: &'a [Range<u16>],
    /// The register of each scratch local, from its first step to its last.
    scratch: SmallVec<[Option<Reg>; 8]>,
    /// The register of each variable: its home, or a stand-in.
    variables: SmallVec<[Option<Reg>; 2]>,
    places: SmallVec<[Label; 8]>,
}

impl Locals<'_> {
    /// Gives a stand-in to each variable of the snippet whose home is a spare register, and has `copy` fill it.
    pub(crate) fn load_variables(
        &mut self,
        snippet: &Snippet,
        site: &Site<'_>,
        mut copy: impl FnMut(Reg, Reg),
    ) -> Attempt {
        for (number, &home) in site.variables.iter().enumerate() {
            let local = Local::Variable(number as u8);
            self.variables[number] = match home.filter(|_| snippet.mentions(local)) {
                Some(home) if !self.supply.scratch.contains(home) => {
                    let stand_in = self.take()?;
                    if snippet.needs(local, snippet.writes(local)) {
                        copy(stand_in, home);
                    }
                    Some(stand_in)
                }
                home => home,
            };
        }
        Ok(())
    }

    /// Has `copy` take the stand-ins home whose value has changed and is still needed.
    pub(crate) fn store_variables(&self, snippet: &Snippet, site: &Site<'_>, mut copy: impl FnMut(Reg, Reg)) {
        for (number, (&home, &register)) in site.variables.iter().zip(&self.variables).enumerate() {
            let is_kept = snippet.writes(Local::Variable(number as u8)) && site.spent_variables >> number & 1 == 0;
            if let (Some(home), Some(register), true) = (home, register, is_kept && home != register) {
                copy(home, register);
            }
        }
    }

    /// Gives registers to the scratch locals that `step` is the first to mention.
    pub(crate) fn begin_step(&mut self, step: usize) -> Attempt {
        let step = step as u16;
        for (number, lifetime) in self.lifetimes.iter().enumerate() {
            if lifetime.start == step && !lifetime.is_empty() {
                self.scratch[number] = Some(self.take()?);
            }
        }
        (self.free_before_step, self.step) = (self.free, step);
        Ok(())
    }

    /// Before the first step, frees all that has been taken since `free` were.
    pub(crate) fn free_again(&mut self, free: RegSet) {
        self.free = free;
    }

    /// Frees what the current step took for itself, and the scratch locals that it is the last to mention.
    pub(crate) fn end_step(&mut self) {
        self.free = self.free_at_end_of_step();
    }

    fn free_at_end_of_step(&self) -> RegSet {
        let mut free = self.free_before_step;
        for (number, lifetime) in self.lifetimes.iter().enumerate() {
            if lifetime.end == self.step + 1
                && let Some(register) = self.scratch[number]
            {
                free |= register;
            }
        }
        free
    }

    /// The registers of the arguments, that of the result, and those of `changed` that the caller has to keep.
    pub(crate) fn for_call(
        &self,
        call: &Invocation,
        site: &Site<'_>,
        changed: RegSet,
    ) -> Attempt<(SmallVec<[Reg; MAX_ARGUMENTS]>, Reg, RegSet)> {
        let arguments = call.arguments.iter().flatten().map(|&local| self.register(local)).collect::<Attempt<_>>()?;
        let (result, idle) = (self.register(call.result)?, site.dead - site.pinned - self.supply.scratch);
        Ok((arguments, result, changed - self.free_at_end_of_step() - idle - result - call.passes))
    }

    /// A register until the end of the current step, or of the snippet if no step has begun.
    pub(crate) fn take(&mut self) -> Attempt<Reg> {
        self.take_among(RegSet::ALL)
    }

    /// As [`Self::take`], but one of the `wanted`.
    pub(crate) fn take_among(&mut self, wanted: RegSet) -> Attempt<Reg> {
        let register = (self.free & wanted).first().ok_or(Shortage::Register)?;
        self.free -= register;
        Ok(register)
    }

    pub(crate) fn borrowed(&self) -> RegSet {
        self.borrowed
    }

    pub(crate) fn free(&self) -> RegSet {
        self.free
    }

    /// The registers that hold nothing once the current step has given back what it took for itself.
    pub(crate) fn free_after_step(&self) -> RegSet {
        self.free_before_step
    }

    /// Frees a register that [`Self::take`] gave out.
    pub(crate) fn give_back(&mut self, register: Reg) {
        self.free |= register;
    }

    pub(crate) fn flags_are_free(&self) -> bool {
        self.flags_are_free
    }

    pub(crate) fn clobber_flags(&self) -> Attempt {
        if self.flags_are_free { Ok(()) } else { Err(Shortage::Flags) }
    }

    pub(crate) fn register(&self, local: Local) -> Attempt<Reg> {
        let register = match local {
            Local::Scratch(number) => self.scratch[usize::from(number)],
            Local::Variable(number) => self.variables[usize::from(number)],
            Local::Register(register) => Some(register).filter(|&register| self.supply.general.contains(register)),
        };
        register.ok_or(Shortage::Impossible("a snippet names a register that it cannot use"))
    }

    pub(crate) fn label(&self, place: Place) -> Label {
        self.places[usize::from(place.0)]
    }

    pub(crate) fn target(&self, place: Place) -> Target {
        Target::Label(self.label(place))
    }
}
