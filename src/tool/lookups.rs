//! The pointers to a wrapped import that the file asks the loader for.
//!
//! Its calls of `dlsym` pass a stub, which has a step for each such import:
//!
//! ```text
//! if (strcmp(name, "free") == 0) {
//!     bound = dlsym(RTLD_NEXT, name);         in a library, RTLD_DEFAULT
//!     found = dlsym(handle, name);
//!     return found == bound ? wrapper : found;
//! }
//! ```
//!
//! So another library's function of the same name is left alone.

use std::collections::BTreeMap;

use eelrs_arch::assembler::Target;
use eelrs_arch::snippet::{Extension, Location, Op, Operand};
use eelrs_arch::{RegSet, Relation};
use eelrs_rewriter::analysis::Gate;
use eelrs_rewriter::elf::Kind;
use eelrs_rewriter::splice::Then;

use super::calls::{Context, Original};
use super::wrappers::Onward;
use super::{Snippet, Tool, Value};
use crate::Result;

/// Both take the name as their second argument.
const LOOKUPS: [&str; 2] = ["dlsym", "dlvsym"];
const RTLD_DEFAULT: i64 = 0;
const RTLD_NEXT: i64 = -1;

/// For each way to one of the [`LOOKUPS`], the stub with the steps, and the one that leads straight to the loader.
pub(super) type Lookups = BTreeMap<Gate, [u32; 2]>;

/// A wrapper that has pointers lead to it, and the variable with the address that it leads on to.
#[derive(Clone, Copy)]
pub(super) struct Stand {
    pub stub: u32,
    pub address: Target,
}

impl Tool<'_> {
    /// Whether the file looks symbols up.
    pub(super) fn has_lookups(&self) -> bool {
        LOOKUPS.iter().any(|&name| self.executable.gates().contains_key(name))
    }

    /// The way to the import `name` that goes `onward`, by way of the steps if that is a lookup.
    pub(super) fn through_lookup(&mut self, name: &str, gate: Gate, onward: Onward) -> Onward {
        if !LOOKUPS.contains(&name) {
            return onward;
        }
        let [stub, _] = self.lookup(name, gate, onward);
        (Default::default(), Then::Jump(Target::Stub(stub)))
    }

    fn lookup(&mut self, name: &str, gate: Gate, onward: Onward) -> [u32; 2] {
        if let Some(&stubs) = self.stubs.lookups.get(&gate) {
            return stubs;
        }
        let stubs = [vec![self.custom.guard()], Vec::new()].map(|first| self.stubs.add(&name, first, onward.clone()));
        self.stubs.lookups.insert(gate, stubs);
        stubs
    }

    /// Has lookups of `import` give the wrapper that is for `found` addresses, or that of the file's `own` pointers.
    pub(super) fn divert_lookups(&mut self, import: &str, found: Stand, own: Option<Stand>) -> Result<()> {
        let executable = self.executable;
        for name in LOOKUPS {
            for &gate in executable.gates().get(name).into_iter().flatten() {
                let onward = self.past_wrapper(name, gate);
                let [stub, loader] = self.lookup(name, gate, onward);
                let context = Context::Wrapper(Original { stub: Some(loader), kept: RegSet::NONE });
                let step = self.build(&name, context, |s| s.look_up(import, loader, found, own))?;
                self.stubs.all[stub as usize].snippets.insert(1, step);
                self.stubs.imports.entry(gate).or_insert(stub);
            }
        }
        self.reserved |= std::mem::take(&mut self.wanted);
        Ok(())
    }
}

impl Snippet<'_> {
    fn look_up(&self, import: &str, loader: u32, found: Stand, own: Option<Stand>) {
        let is_library = self.tool.executable.analysis().image().kind == Kind::SharedObject;
        let [handle, name, version] = [0, 1, 2].map(|index| self.argument(index));
        self.when(self.is_string(name, import).equals(1), || {
            let scope = self.constant(if is_library { RTLD_DEFAULT } else { RTLD_NEXT });
            // The program's own lookup comes last, for `dlerror`.
            let bound = self.forward(loader, &[scope, name, version], RegSet::NONE);
            let address = self.forward(loader, &[handle, name, version], RegSet::NONE);
            self.when(address.equals(0), || self.return_value(address));
            if let Some(own) = own {
                self.when(address.equals(self.variable(own.address)), || self.return_stub(own.stub));
            }
            self.when(address.equals(bound), || {
                let kept = Op::Store(Location::fixed(found.address), self.operand(address));
                self.when(self.variable(found.address).equals(0), || self.emit(|code| code.push(kept)));
                // Another version of the symbol may have been first.
                self.when(address.equals(self.variable(found.address)), || self.return_stub(found.stub));
            });
            self.return_value(address);
        });
    }

    /// One if the C string at `address` is `text`, and else zero.
    fn is_string<'s>(&'s self, address: Value<'s>, text: &str) -> Value<'s> {
        let address = self.local(address);
        self.define(|code, result| {
            let (byte, differs) = (code.scratch(), code.place());
            code.set(result, 0);
            for (offset, expected) in (0..).zip(text.bytes().chain([0])) {
                code.set(byte, Operand::Narrow(Location::at(address, offset), 1, Extension::Zero));
                code.branch_if(byte, Relation::NotEqual, i64::from(expected), differs);
            }
            code.set(result, 1);
            code.bind(differs);
        })
    }

    fn variable(&self, variable: Target) -> Value<'_> {
        self.copy(Location::fixed(variable).into())
    }

    fn return_stub(&self, stub: u32) {
        self.return_value(self.copy(Operand::AddressOf(Target::Stub(stub))));
    }
}
