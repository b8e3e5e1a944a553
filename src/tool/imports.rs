//! The calls of an import that do not name it: those through a pointer.
//!
//! The loader stores the import's address in some words of the file. At the start each gets the wrapper's address
//! instead, and the import's is kept aside. A program with fixed addresses has none of those words, and takes its
//! linkage stub for the import. Then the stub itself gets a jump to the wrapper.

use eelrs_arch::assembler::Target;
use eelrs_arch::snippet::{Local, Location, Operand};
use eelrs_arch::{Addr, Relation};
use eelrs_rewriter::analysis::{Gate, Pointers};
use eelrs_rewriter::splice::Then;
use eelrs_runtime::interface::Service;

use super::Tool;
use super::lookups::Stand;
use super::wrappers::Onward;

/// The pointers to an import, and the variable that keeps its address.
pub(super) struct ImportPointers {
    pointers: Pointers,
    saved: Target,
}

impl Tool<'_> {
    pub(super) fn pointers_to(&mut self, import: &str) -> Option<ImportPointers> {
        let pointers = self.executable.analysis().pointers_to_import(import)?;
        let saved = self.stubs.saved.entry(import.into());
        Some(ImportPointers {
            pointers,
            saved: *saved.or_insert_with(|| Target::AddedData(self.module.add_variable())),
        })
    }

    /// The way from `gate` to the `import` itself, whether that is wrapped or not.
    pub(super) fn past_wrapper(&mut self, import: &str, gate: Gate) -> Onward {
        match (self.pointers_to(import), gate) {
            (Some(pointers), _) => self.past_pointers(&pointers),
            (None, Gate::Code(stub)) => self.enter(stub, Target::Original(stub)),
            (None, Gate::Word(slot)) => self.through_word(Target::Original(slot)),
        }
    }

    /// A jump to the address in `word`.
    pub(super) fn through_word(&self, word: Target) -> Onward {
        let register = self.executable.abi().convention.linkage_scratch;
        let code = eelrs_arch::Snippet::build(|s| s.set(Local::Register(register), Location::fixed(word)));
        (code, Then::JumpThrough(register))
    }

    /// The way to an import past its pointers, even once those lead elsewhere.
    pub(super) fn past_pointers(&self, &ImportPointers { ref pointers, saved }: &ImportPointers) -> Onward {
        let register = self.executable.abi().convention.linkage_scratch;
        let code = eelrs_arch::Snippet::build(|s| {
            let (address, found) = (Local::Register(register), s.place());
            s.set(address, Location::fixed(saved));
            // Other files' initialisers can call in before the start.
            s.branch_if(address, Relation::NotEqual, 0, found);
            s.set(address, Location::fixed(Target::Original(pointers.first_word())));
            s.bind(found);
        });
        (code, Then::JumpThrough(register))
    }

    /// Leads the pointers to the wrapper `stub`.
    pub(super) fn divert_pointers(
        &mut self,
        &ImportPointers { ref pointers, saved }: &ImportPointers,
        stub: u32,
    ) -> Stand {
        match pointers {
            Pointers::Stub { jump, .. } => self.stubs.linkage.push((*jump, stub)),
            Pointers::Words(words) => {
                let start = self.moment(0, "the start");
                let swaps = words.iter().map(|&word| swap(word, saved, stub));
                self.stubs.all[start].snippets.splice(1..1, swaps);
            }
        }
        Stand { stub, address: saved }
    }
}

/// A weak import that no file defines stays null.
fn swap(word: Addr, saved: Target, stub: u32) -> eelrs_arch::Snippet {
    eelrs_arch::Snippet::build(|s| {
        let (old, done) = (s.scratch(), s.place());
        s.set(old, Location::fixed(Target::Original(word)));
        s.branch_if(old, Relation::Equal, 0, done);
        let (kept, is_kept) = (s.scratch(), s.place());
        s.set(kept, Location::fixed(saved));
        s.branch_if(kept, Relation::NotEqual, 0, is_kept);
        s.push(eelrs_arch::snippet::Op::Store(Location::fixed(saved), old.into()));
        s.set(kept, old);
        s.bind(is_kept);
        // A variable may have been given another value by now.
        s.branch_if(old, Relation::NotEqual, kept, done);
        s.set(old, Operand::AddressOf(Target::Original(word)));
        s.set(kept, Operand::AddressOf(Target::Stub(stub)));
        s.call(Service::Overwrite as u8, old, kept, None);
        s.bind(done);
    })
}
