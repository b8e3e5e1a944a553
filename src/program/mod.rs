//! A program as tools see it. All but the [`Executable`] are small handles that borrow from it.

mod block;
mod instruction;
mod routine;
mod slice;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

pub use block::{Block, Edge};
use eelrs_arch::{Abi, Addr, Reg};
use eelrs_profile::load::map_file;
use eelrs_rewriter::Executable as Analysis;
use eelrs_rewriter::analysis::{Gate, RoutineMap};
use eelrs_rewriter::driver::movable;
use eelrs_rewriter::selection::Treatment;
pub use instruction::{Access, Instruction, Kind, Register};
use routine::Facts;
pub use routine::{Loop, Routine};

use crate::{Error, Result};

self_cell::self_cell!(
    struct Analysed {
        owner: Vec<u8>,
        #[covariant]
        dependent: Analysis,
    }
);

/// A program or shared library, analysed. It needs no symbols and no special link flags.
pub struct Executable {
    pub(crate) path: PathBuf,
    pub(crate) metadata: Metadata,
    analysed: Analysed,
    /// By routine.
    pub(crate) treatments: RoutineMap<Treatment>,
    facts: RoutineMap<Facts>,
    gates: OnceLock<BTreeMap<String, BTreeSet<Gate>>>,
}

/// A routine that cannot be edited safely, and so runs as it is.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LeftAlone {
    /// As [`Routine::name`].
    pub name: String,
    /// Its entry.
    pub address: u64,
    /// Why, in words.
    pub reason: String,
}

impl Executable {
    /// Reads and analyses an ELF file, which need not be trusted.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let read = || Ok::<_, std::io::Error>((map_file(path)?.to_vec(), fs::metadata(path)?));
        let (bytes, metadata) = read().map_err(|error| Error::at(path.display(), error))?;
        let refusal = |error| Error::at(path.display(), error);
        let analysed = Analysed::try_new(bytes, |bytes| Analysis::parse(bytes)).map_err(refusal)?;
        let treatments = movable(analysed.borrow_dependent()).map_err(refusal)?;
        let facts = treatments.iter().map(|_| Facts::default()).collect();
        Ok(Self { path: path.into(), metadata, analysed, treatments, facts, gates: OnceLock::new() })
    }

    /// The name of its target: `x86_64`, `aarch64`, `mips`, `mipsel`, `mips64el`, `sparc`, `sparc32plus` or `sparc64`.
    pub fn machine(&self) -> &str {
        self.abi().name
    }

    /// The bytes in a word, which is as wide as a pointer: 4 or 8.
    pub fn word_size(&self) -> usize {
        self.abi().word.into()
    }

    /// The routines that can be edited, by address.
    pub fn routines(&self) -> impl Iterator<Item = Routine<'_>> {
        self.analysis().routines().filter_map(|routine| self.editable(routine))
    }

    /// The other routines.
    pub fn left_alone(&self) -> Vec<LeftAlone> {
        let describe = |(inner, treatment): (_, &Treatment)| {
            let (Treatment::Left(doubt), routine) = (treatment, Routine { executable: self, inner }) else {
                return None;
            };
            Some(LeftAlone { name: routine.name(), address: routine.address(), reason: doubt.to_string() })
        };
        self.analysis().routines().zip(self.treatments.values()).filter_map(describe).collect()
    }

    /// The one routine that has this symbol or this [name](Routine::name).
    pub fn routine(&self, name: &str) -> Result<Routine<'_>> {
        let all = self.analysis().routines().map(|inner| Routine { executable: self, inner });
        let found: Vec<_> = all.filter(|routine| routine.symbol() == Some(name) || routine.name() == name).collect();
        let cause = match found[..] {
            [] => format!("no routine is called `{name}`"),
            [routine] => match &self.treatments[routine.inner.id()] {
                Treatment::Left(doubt) => format!("{name} cannot be edited: {doubt}"),
                _ => return Ok(routine),
            },
            _ => format!("{} routines are called `{name}`; pick one by its address", found.len()),
        };
        Err(Error::at(self.path.display(), cause))
    }

    /// The routine that is entered at `address`, if it can be edited.
    pub fn routine_at(&self, address: u64) -> Option<Routine<'_>> {
        self.editable(self.analysis().routine_at(Addr(address))?)
    }

    /// The instruction that starts at `address`, if its routine can be edited.
    pub fn instruction_at(&self, address: u64) -> Option<Instruction<'_>> {
        let routine = self.editable(self.analysis().routine_holding(Addr(address))?)?;
        routine.instructions().find(|instruction| instruction.address() == address)
    }

    /// The symbols of the libraries' routines that its editable routines call by name, sorted.
    pub fn imports(&self) -> impl Iterator<Item = &str> {
        self.gates().keys().map(String::as_str)
    }

    /// The same, with those that it only has pointers to: all that can be [wrapped](crate::Tool::wrap).
    pub fn wrappable_imports(&self) -> impl Iterator<Item = &str> {
        let analysis = self.analysis();
        let functions = analysis.image().imported_functions();
        let pointed_to = functions.filter(|&name| analysis.pointers_to_import(name).is_some());
        pointed_to.chain(self.imports()).collect::<BTreeSet<_>>().into_iter()
    }

    /// The ways to each of its imports by name.
    pub(crate) fn gates(&self) -> &BTreeMap<String, BTreeSet<Gate>> {
        self.gates.get_or_init(|| {
            let (blocks, mut gates) = (self.routines().flat_map(Routine::blocks), BTreeMap::<_, BTreeSet<_>>::new());
            for (name, gate) in blocks.filter_map(|block| block.routine.inner.import(block.id)) {
                gates.entry(name.to_owned()).or_default().insert(gate);
            }
            gates
        })
    }

    /// The register that assemblers call `name`, as in `%rdi`, `$4` or `%o0`.
    pub fn register(&self, name: &str) -> Option<Register<'_>> {
        let general =
            self.abi().registers.scratch | self.abi().convention.preserved | self.abi().registers.stack_pointer;
        self.registers(general.iter()).into_iter().find(|register| register.to_string() == name)
    }

    fn editable<'e>(&'e self, inner: eelrs_rewriter::Routine<'e>) -> Option<Routine<'e>> {
        (self.treatments[inner.id()] == Treatment::Moved).then_some(Routine { executable: self, inner })
    }

    fn registers(&self, numbers: impl Iterator<Item = Reg>) -> Vec<Register<'_>> {
        numbers.map(|number| Register { executable: self, number }).collect()
    }

    pub(crate) fn analysis(&self) -> &Analysis<'_> {
        self.analysed.borrow_dependent()
    }

    pub(crate) fn abi(&self) -> &Abi {
        self.analysis().abi()
    }
}

impl std::fmt::Debug for Executable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Executable").field(&self.path).finish()
    }
}

/// Gives a handle equality, hashing and order by a key, and `Debug` by its `Display`.
macro_rules! handle {
    ($name:ident, |$it:ident| $key:expr) => {
        impl PartialEq for $name<'_> {
            fn eq(&self, other: &Self) -> bool {
                self.cmp(other).is_eq()
            }
        }

        impl Eq for $name<'_> {}

        impl PartialOrd for $name<'_> {
            fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
                Some(self.cmp(other))
            }
        }

        impl Ord for $name<'_> {
            fn cmp(&self, other: &Self) -> std::cmp::Ordering {
                let [own, other] = [*self, *other].map(|$it| $key);
                own.cmp(&other)
            }
        }

        impl std::hash::Hash for $name<'_> {
            fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
                let $it = *self;
                $key.hash(state);
            }
        }

        impl std::fmt::Debug for $name<'_> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Display::fmt(self, f)
            }
        }
    };
}
use handle;
