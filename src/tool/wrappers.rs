//! Code that belongs to no routine: wrappers, and what runs at the start and at the exit.

use std::collections::BTreeMap;
use std::fmt::Display;

use eelrs_arch::assembler::Target;
use eelrs_arch::snippet::{Local, Location, MAX_ARGUMENTS, Operand};
use eelrs_arch::{Addr, RegSet};
use eelrs_rewriter::analysis::{Gate, Library};
use eelrs_rewriter::splice::Then;

use super::calls::{Context, Original};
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
    pub start_and_exit: [Option<u32>; 2],
}

/// Where a stub goes on, and what it has to set for that.
type Onward = (eelrs_arch::Snippet, Then);

/// One way by which calls get to a callee.
#[derive(Clone, Copy)]
enum Way {
    Entry(Addr),
    Import(Gate),
}

impl<'e> Tool<'e> {
    /// Runs a snippet in the place of every call of a routine or an import. Unless the snippet
    /// [returns](Snippet::return_value), the call then goes on to the original.
    ///
    /// A routine's wrapper gets all its calls. That of an import gets those that editable routines make by its name,
    /// and not those through a pointer or within a library.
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
    /// changes such registers, it is called from a frame that saves them, with the limits of [`Snippet::call_original`].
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
        self.divert(callee, None, |s| {
            let arguments: Vec<_> = (0..MAX_ARGUMENTS).map(|index| s.argument(index)).collect();
            s.return_value(s.invoke(
                Target::Stub(stub),
                &arguments,
                RegSet::ALL,
                abi.convention.wide_results - kept(callee),
            ));
        })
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
        let stub = self.stubs.start_and_exit[moment];
        let stub = stub
            .unwrap_or_else(|| self.stubs.add(&place, vec![self.custom.guard()], (Default::default(), Then::Return)));
        self.stubs.start_and_exit[moment] = Some(stub);
        self.stubs.all[stub as usize].snippets.push(code);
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
        let mut built = Vec::new();
        for way in self.ways_to(callee, &place)? {
            let unwrapped = self.stubs.add(&place, Vec::new(), self.original(way));
            let original = Original { stub: (!returns_twice).then_some(unwrapped), kept: kept(callee) };
            built.push((way, self.build(&place, Context::Wrapper(original), &write)?));
        }
        self.reserved |= std::mem::take(&mut self.wanted);
        for (way, code) in built {
            let onward = onward.clone().unwrap_or_else(|| self.original(way));
            let stub = self.stubs.add(&place, vec![self.custom.guard(), code], onward);
            match way {
                Way::Entry(address) => self.stubs.entries.insert(address, stub),
                Way::Import(gate) => self.stubs.imports.insert(gate, stub),
            };
        }
        Ok(())
    }

    fn ways_to(&self, callee: Wrapped<'e>, place: &dyn Display) -> Result<Vec<Way>> {
        let ways: Vec<_> = match callee {
            Wrapped::Routine(routine) => {
                self.admit(routine, place, true).map(|()| vec![Way::Entry(routine.inner.address())])?
            }
            Wrapped::Import(name) => {
                self.executable.gates().get(name).into_iter().flatten().copied().map(Way::Import).collect()
            }
        };
        let is_taken = |way: &Way| match way {
            Way::Entry(address) => self.stubs.entries.contains_key(address),
            Way::Import(gate) => self.stubs.imports.contains_key(gate),
        };
        match ways[..] {
            [] => {
                Err(Error::at(place, "no routine calls an import of that name; a static program has it as a routine"))
            }
            _ if ways.iter().any(is_taken) => Err(Error::at(place, "it is wrapped or redirected already")),
            _ => Ok(ways),
        }
    }

    fn original(&self, way: Way) -> Onward {
        let abi = self.executable.abi();
        match way {
            Way::Entry(address) => self.enter(address, Target::Body(address)),
            Way::Import(Gate::Code(stub)) => self.enter(stub, Target::Original(stub)),
            Way::Import(Gate::Word(slot)) => {
                let register = abi.convention.linkage_scratch;
                let target = Location::fixed(Target::Original(slot));
                (
                    eelrs_arch::Snippet::build(|code| code.set(Local::Register(register), target)),
                    Then::JumpThrough(register),
                )
            }
        }
    }

    /// A jump to `code`, which stands for what the original has at `address`.
    fn enter(&self, address: Addr, code: Target) -> Onward {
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
    fn add(&mut self, place: &dyn Display, mut snippets: Vec<eelrs_arch::Snippet>, (last, then): Onward) -> u32 {
        snippets.push(last);
        self.all.push(Stub { place: place.to_string(), snippets, then });
        self.all.len() as u32 - 1
    }
}
