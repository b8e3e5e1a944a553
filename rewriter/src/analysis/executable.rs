//! A whole file, as tools see it.

use eelrs_arch::{Abi, Addr, Isa};

use super::{Analysis, Callee, Program, Routine, RoutineId, signals};
use crate::elf::Image;
use crate::{Error, Result};

/// A program or shared object, analysed.
pub struct Executable<'a> {
    pub(crate) analysis: Analysis<'a>,
}

/// The file that has the DWARF which was split off an executable.
#[derive(Clone, Copy)]
pub struct DebugFile<'a> {
    /// Its contents.
    pub bytes: &'a [u8],
    /// The name of a file beside the output that is to take its place. Without one, the output itself gets the DWARF.
    pub successor: Option<&'a [u8]>,
}

impl<'a> Executable<'a> {
    /// Analyses a file, which need not be trusted.
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let program = Program::new(Image::parse(bytes)?)?;
        if program.image.has_text_relocations() {
            return Err(Error::Unsupported(
                "the loader patches its code (DT_TEXTREL), which copies would miss; build it with -fPIC".into(),
            ));
        }
        Ok(Self { analysis: Analysis::of(program)? })
    }

    /// Lets a debugger show variables and stop at every line. Probes then leave frames as they are, overwrite only
    /// temporaries, and copy each block once where they can.
    pub fn make_debuggable(&mut self) {
        self.analysis.is_debuggable = true;
    }

    /// Has rewrites describe the new code after this file.
    pub fn set_debug_file(&mut self, file: DebugFile<'a>) {
        self.analysis.debug_file = Some(file);
    }

    /// The name of its target, such as `x86_64`.
    pub fn machine(&self) -> &'static str {
        self.abi().name
    }

    /// A hash of the file.
    pub fn hash(&self) -> [u8; 16] {
        xxhash_rust::xxh3::xxh3_128(self.image().bytes).to_le_bytes()
    }

    /// The conventions of its target.
    pub fn abi(&self) -> &Abi {
        self.analysis.program.abi()
    }

    /// The back end for its target.
    pub fn isa(&self) -> &dyn Isa {
        &*self.analysis.program.isa
    }

    /// The file as the loader sees it.
    pub fn image(&self) -> &Image<'a> {
        &self.analysis.program.image
    }

    /// Whether it has the means to install a signal handler.
    pub(crate) fn may_install_handlers(&self) -> bool {
        signals::may_install_handlers(&self.analysis.program, &self.analysis.routines)
    }

    /// Its routines, by address.
    pub fn routines(&self) -> impl ExactSizeIterator<Item = Routine<'_>> {
        self.analysis.routines.ids().map(|id| self.routine(id))
    }

    /// One of its routines.
    pub fn routine(&self, id: RoutineId) -> Routine<'_> {
        Routine { analysis: &self.analysis, id, copies: None }
    }

    /// The routine that has an entry at `address`.
    pub fn routine_at(&self, address: Addr) -> Option<Routine<'_>> {
        self.called(Callee::Routine(address))
    }

    /// The routine in whose code `address` lies.
    pub fn routine_holding(&self, address: Addr) -> Option<Routine<'_>> {
        self.analysis.routines.holding(address).map(|id| self.routine(id))
    }

    /// The routine that `callee` is, if it is one of this file's.
    pub fn called(&self, callee: Callee) -> Option<Routine<'_>> {
        self.analysis.routines.called(callee).map(|id| self.routine(id))
    }
}
