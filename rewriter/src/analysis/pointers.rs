//! How a file gets the address of a function that it imports.

use eelrs_arch::{Addr, Flow, Traits};

use super::Executable;

/// What makes up the file's pointers to one import.
#[derive(Clone, Debug)]
pub enum Pointers {
    /// The loader stores the import's address in these words, of which there is at least one.
    Words(Vec<Addr>),
    /// They all have the address of its linkage stub.
    Stub {
        /// The one instruction by which the stub goes on. A patch fits in its place.
        jump: Addr,
        /// The word that it goes through.
        word: Addr,
    },
}

impl Pointers {
    /// A word that leads to the import.
    pub fn first_word(&self) -> Addr {
        match self {
            Self::Words(words) => words[0],
            Self::Stub { word, .. } => *word,
        }
    }
}

impl Executable<'_> {
    /// The pointers to the function that is imported by `name`, if there are any that can be led elsewhere.
    pub fn pointers_to_import(&self, name: &str) -> Option<Pointers> {
        let program = &self.analysis.program;
        let (words, stub) = program.image.bindings_of_function(name)?;
        let Some(stub) = stub else { return (!words.is_empty()).then_some(Pointers::Words(words)) };
        let first = program.decode(stub)?;
        let jump = if first.traits.contains(Traits::LANDING) { program.decode(first.end())? } else { first };
        let (_, word) = program.stub(stub)?;
        let patch = program.isa.patching(eelrs_arch::assembler::Target::Entry(stub)).far;
        (jump.flow == Flow::IndirectJump && patch.size <= jump.size)
            .then_some(Pointers::Stub { jump: jump.address, word })
    }
}
