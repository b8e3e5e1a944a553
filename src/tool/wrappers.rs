//! Code that belongs to no routine: wrappers, and what runs at the start and at the exit.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use eelrs_arch::assembler::Target;
use eelrs_arch::snippet::{Local, MAX_ARGUMENTS, Operand};
use eelrs_arch::{Addr, RegSet};
use eelrs_rewriter::analysis::{Gate, Library};
use eelrs_rewriter::splice::Then;

use super::calls::{Context, Original};
use super::lookups::{Lookups, Stand};
use super::{Function, Snippet, Tool};
use crate::{Error, Result, Routine};

/// What can be wrapped or redirected. It converts from a [`Routine`], and from the symbol of an import.
#[derive(Clone, Copy, Debug)]
pub struct Callee<'e>(Wrapped<'e>);

#[derive(Clone, Copy, Debug)]
enum Wrapped<'e> {
    Routine(Routine<'e>),
    Import(&'e str),
}

impl<'e> From<Routine<'e>> for Callee<'e> {
    fn from(routine: Routine<'e>) -> Self {
        Self(Wrapped::Routine(routine))
    }
}

impl<'e> From<&'e str> for Callee<'e> {
    fn from(import: &'e str) -> Self {
        Self(Wrapped::Import(import))
    }
}

impl<'e> From<&'e String> for Callee<'e> {
    fn from(import: &'e String) -> Self {
        import.as_str().into()
    }
}

pub(super) struct Stub {
    /// What it is for, in messages.
    pub place: String,
    pub snippets: Vec<eelrs_arch::Snippet>,
    pub then: Then,
}

/// All stubs, and what leads to them.
#[derive(Default)]
pub(super) struct Stubs {
    pub all: Vec<Stub>,
    pub entries: BTreeMap<Addr, u32>,
    pub imports: BTreeMap<Gate, u32>,
    /// The jumps of linkage stubs that are patched to lead to one.
    pub linkage: Vec<(Addr, u32)>,
    /// For some entries, the one that calls the routine and goes on once that has returned, and the one that it calls.
    pub returns: BTreeMap<Addr, [u32; 2]>,
    pub start_and_exit: [Option<u32>; 2],
    pub lookups: Lookups,
    /// For an import with pointers, the variable that keeps its address once those lead elsewhere.
    pub saved: BTreeMap<String, Target>,
    /// The imports that are wrapped.
    wrapped: BTreeSet<String>,
}

/// Where a stub goes on, and what it has to set for that.
pub(super) type Onward = (eelrs_arch::Snippet, Then);

/// One way by which calls get to a callee.
#[derive(Clone, Copy)]
enum Way {
    Entry(Addr),
    Import(Gate),
    /// Through a pointer to an import.
    Pointer,
    /// Through one that was looked up, and stands for the address in this variable.
    Lookup(Target),
}

impl<'e> Tool<'e> {
    /// Runs a snippet in the place of every call of a routine or an import. Unless the snippet
    /// [returns](Snippet::return_value), the call then goes on to the original.
    ///
    /// A routine's wrapper gets all its calls. That of an import gets those that editable routines make by its name,
    /// and all through the pointers to it that this file holds, hands out or gets from `dlsym`.
    ///
    /// ```
    /// # let executable = eelrs::Executable::open("/usr/bin/true")?;
    /// # let mut tool = eelrs::Tool::new(&executable)?;
    /// let failures = tool.counter("failures", 0);
    /// tool.wrap("malloc", |s| {
    ///     let memory = s.call_original(&[s.argument(0)]);
    ///     s.when(memory.equals(0), || s.count(failures));
    ///     s.return_value(memory);
    /// })?;
    /// # Ok::<(), eelrs::Error>(())
    /// ```
    pub fn wrap(&mut self, callee: impl Into<Callee<'e>>, write: impl Fn(&Snippet<'_>)) -> Result<()> {
        self.divert(callee.into().0, None, write)
    }

    /// Sends every call of a routine or an import to the routine `to` instead, as [`wrap`](Self::wrap) would get them.
    /// They pass by any wrapper or redirection of `to` itself.
    ///
    /// A compiler may keep values around a routine in the registers that it knows that one to leave alone. If `to`
    /// changes such registers, it is called from a frame that saves them, as by [`Snippet::call_original`].
    pub fn redirect(&mut self, callee: impl Into<Callee<'e>>, to: Routine<'e>) -> Result<()> {
        self.admit(to, &to, true)?;
        let (Callee(callee), abi) = (callee.into(), self.executable.abi());
        // `to` may read arguments that the original did not.
        self.reserved |= abi.convention.arguments | abi.window_arguments();
        let onward = self.enter(to.inner.address(), Target::Body(to.inner.address()));
        if !to.inner.changes().overlaps(kept(callee)) {
            return self.divert(callee, Some(onward), |_| ());
        }
        let stub = self.stubs.add(&to, Vec::new(), onward);
        self.divert(callee, None, |s| s.return_value(s.forward(stub, &[], abi.convention.wide_results - kept(callee))))
    }

    /// Sends every call of a routine or an import to a [linked](Self::link) function of up to six words instead.
    pub fn redirect_to_function(&mut self, callee: impl Into<Callee<'e>>, to: Function) -> Result<()> {
        self.wrap(callee, |s| {
            let arguments: Vec<_> = (0..MAX_ARGUMENTS).map(|index| s.argument(index)).collect();
            s.return_value(s.call(to, &arguments));
        })
    }

    /// Runs a snippet before any of the file's own code.
    pub fn at_start(&mut self, write: impl FnOnce(&Snippet<'_>)) -> Result<()> {
        self.at_moment(0, "the start", write)
    }

    /// Runs a snippet when the process exits, or the library is unloaded. A fatal signal or an `exec` passes it by.
    pub fn at_exit(&mut self, write: impl FnOnce(&Snippet<'_>)) -> Result<()> {
        self.at_moment(1, "the exit", write)
    }

    fn at_moment(&mut self, moment: usize, place: &str, write: impl FnOnce(&Snippet<'_>)) -> Result<()> {
        let code = self.build(&place, Context::Elsewhere, write)?;
        self.reserved |= std::mem::take(&mut self.wanted);
        let stub = self.moment(moment, place);
        self.stubs.all[stub].snippets.push(code);
        Ok(())
    }

    /// The index of the stub for the start or the exit. Its first snippet is its guard.
    pub(super) fn moment(&mut self, moment: usize, place: &str) -> usize {
        let stub = self.stubs.start_and_exit[moment];
        let stub = stub
            .unwrap_or_else(|| self.stubs.add(&place, vec![self.custom.guard()], (Default::default(), Then::Return)));
        self.stubs.start_and_exit[moment] = Some(stub);
        stub as usize
    }

    /// Runs `code` whenever a call of `routine` has returned.
    pub(super) fn after_return(&mut self, routine: Routine<'e>, place: &str, code: eelrs_arch::Snippet) -> Result<()> {
        if routine.inner.attributes().returns_twice {
            return Err(Error::at(place, "it can return twice, so its result is known only after each call of it"));
        }
        let (abi, kept) = (self.executable.abi(), routine.kept_for_callers());
        let link: RegSet = self.executable.analysis().isa().return_link().iter().map(|&(link, _)| link).collect();
        for entry in routine.entries().map(|entry| Addr(entry.address())) {
            if !self.stubs.returns.contains_key(&entry) {
                let inner = self.stubs.add(&place, Vec::new(), self.enter(entry, Target::Body(entry)));
                let call = self.build(&place, Context::Elsewhere, |s| {
                    let result = s.forward(inner, &[], (abi.registers.scratch | abi.convention.results) - kept - link);
                    s.write(abi.convention.integer_result, result);
                })?;
                let outer = self.stubs.add(&place, vec![self.custom.guard()], (call, Then::Return));
                self.stubs.returns.insert(entry, [outer, inner]);
            }
            self.stubs.all[self.stubs.returns[&entry][0] as usize].snippets.push(code.clone());
        }
        self.reserved |= std::mem::take(&mut self.wanted);
        Ok(())
    }

    /// Gives `callee` a stub for each way to it, which ends by going `onward` or else to the original.
    fn divert(&mut self, callee: Wrapped<'e>, onward: Option<Onward>, write: impl Fn(&Snippet<'_>)) -> Result<()> {
        let (place, returns_twice) = match callee {
            Wrapped::Routine(routine) => {
                (format!("the wrapper of {routine}"), routine.inner.attributes().returns_twice)
            }
            Wrapped::Import(name) => (format!("the wrapper of {name}"), Library::returns_twice(name)),
        };
        let pointers = match callee {
            Wrapped::Import(name) => self.pointers_to(name),
            Wrapped::Routine(_) => None,
        };
        let mut built = Vec::new();
        for way in self.ways_to(callee, pointers.is_some(), &place)? {
            let to_original = match (way, callee) {
                (Way::Entry(address), _) => self.enter(address, Target::Body(address)),
                (Way::Import(gate), Wrapped::Import(name)) => {
                    let onward = self.past_wrapper(name, gate);
                    self.through_lookup(name, gate, onward)
                }
                (Way::Lookup(found), _) => self.through_word(found),
                _ => self.past_pointers(pointers.as_ref().expect("only an import with pointers has another way")),
            };
            let unwrapped = self.stubs.add(&place, Vec::new(), to_original.clone());
            let original = Original { stub: (!returns_twice).then_some(unwrapped), kept: kept(callee) };
            built.push((way, self.build(&place, Context::Wrapper(original), &write)?, to_original));
        }
        self.reserved |= std::mem::take(&mut self.wanted);
        let (mut own, mut found) = (None, None);
        for (way, code, to_original) in built {
            let stub = self.stubs.add(&place, vec![self.custom.guard(), code], onward.clone().unwrap_or(to_original));
            match way {
                Way::Entry(address) => _ = self.stubs.entries.insert(address, stub),
                Way::Import(gate) => _ = self.stubs.imports.insert(gate, stub),
                Way::Pointer => own = pointers.as_ref().map(|pointers| self.divert_pointers(pointers, stub)),
                Way::Lookup(address) => found = Some(Stand { stub, address }),
            }
        }
        let Wrapped::Import(name) = callee else { return Ok(()) };
        self.stubs.wrapped.insert(name.into());
        found.map_or(Ok(()), |found| self.divert_lookups(name, found, own))
    }

    fn ways_to(&mut self, callee: Wrapped<'e>, has_pointers: bool, place: &dyn Display) -> Result<Vec<Way>> {
        let (ways, is_taken): (Vec<_>, _) = match callee {
            Wrapped::Routine(routine) => {
                self.admit(routine, place, true)?;
                (vec![Way::Entry(routine.inner.address())], self.stubs.entries.contains_key(&routine.inner.address()))
            }
            Wrapped::Import(name) => {
                let gates = self.executable.gates().get(name).into_iter().flatten().copied().map(Way::Import);
                let mut ways: Vec<_> = gates.chain(has_pointers.then_some(Way::Pointer)).collect();
                if !ways.is_empty() && self.has_lookups() {
                    ways.push(Way::Lookup(Target::AddedData(self.module.add_variable())));
                }
                (ways, self.stubs.wrapped.contains(name))
            }
        };
        match ways[..] {
            [] => {
                Err(Error::at(place, "no routine calls an import of that name; a static program has it as a routine"))
            }
            _ if is_taken => Err(Error::at(place, "it is wrapped or redirected already")),
            _ => Ok(ways),
        }
    }

    /// A jump to `code`, which stands for what the original has at `address`.
    pub(super) fn enter(&self, address: Addr, code: Target) -> Onward {
        let own_address = Operand::AddressOf(Target::Original(address));
        let register = self.executable.abi().convention.entry_register.map(Local::Register);
        let before = register.map(|register| eelrs_arch::Snippet::build(|it| it.set(register, own_address)));
        (before.unwrap_or_default(), Then::Jump(code))
    }
}

fn kept(callee: Wrapped<'_>) -> RegSet {
    if let Wrapped::Routine(routine) = callee { routine.kept_for_callers() } else { RegSet::NONE }
}

impl Stubs {
    pub(super) fn add(
        &mut self,
        place: &dyn Display,
        mut snippets: Vec<eelrs_arch::Snippet>,
        (last, then): Onward,
    ) -> u32 {
        snippets.push(last);
        self.all.push(Stub { place: place.to_string(), snippets, then });
        self.all.len() as u32 - 1
    }
}
