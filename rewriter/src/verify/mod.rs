//! Decoding a rewritten file again, and holding it against its input.
//!
//! The verifier gets the bytes of the output and nothing else from the splicer or the linker. It enters the new code
//! where a process would, and follows it side by side with the original: each instruction is either the next one of
//! the original or part of a probe. So any order of blocks and any number of copies pass, and a probe is judged by what
//! it does. It checks that:
//!
//! - on every path, the original's instructions come in their order, and find the registers and flags that they read;
//! - branches, calls, jump tables and landing pads lead to the code of the same places;
//! - probes write only to their own segment and to unused stack, and put the stack pointer back;
//! - the unwind rules at each instruction, those of probes too, agree with the original's;
//! - the input's data and permissions are unchanged, and in its text only code that no longer runs.
//!
//! It takes on trust the analysis of the input (what is code, where tables of jumps lead, what is live across calls,
//! which words of a frame are padding, which frames can grow), the runtime, the unwind rules of helpers, that a library
//! calls its own definition of an import only where the loader has chosen that, and that the indices and pointers which
//! probes compute stay within the counters.

mod file;
mod frames;
mod growth;
mod script;
mod state;
#[cfg(test)]
mod tests;
mod transfers;
mod walk;

use std::collections::BTreeMap;
use std::ops::Range;

use eelrs_arch::{Addr, Explain, NewAddr, ProbeRules};
use rayon::prelude::*;
use rustc_hash::FxHashSet;

use crate::analysis::{Analysis, Executable, Program, RoutineId};
use crate::elf::Image;
use crate::{Error, Result};

/// How much a check has covered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Verified {
    /// Routines whose new code can be reached.
    pub routines: usize,
    /// Their instructions, apart from those that do nothing.
    pub instructions: usize,
}

/// The two files.
struct Files<'a> {
    analysis: &'a Analysis<'a>,
    explainer: &'a (dyn Explain + Sync),
    rules: ProbeRules,
    /// Addresses in it are [`NewAddr`]s, though it calls them [`Addr`]s.
    output: Program<'a>,
    text: Range<NewAddr>,
    helpers: Range<NewAddr>,
    runtime: Range<NewAddr>,
    /// The added memory that can be written.
    counters: Range<NewAddr>,
}

/// A place in the output that has to do what a place in the original does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Claim {
    new: NewAddr,
    old: Addr,
}

/// What is wrong, and where in the output.
struct Fault {
    at: NewAddr,
    what: String,
}

type Checked<T = ()> = std::result::Result<T, Fault>;

fn fault<T>(at: impl Into<NewAddr>, what: impl Into<String>) -> Checked<T> {
    Err(Fault { at: at.into(), what: what.into() })
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::Internal(format!("the output is wrong at {}: {}", fault.at, fault.what))
    }
}

/// Checks that `output` is a faithful rewrite of `executable`.
pub fn check(executable: &Executable<'_>, output: &[u8]) -> Result<Verified> {
    match Image::parse_any(output).map_or(0, |image| image.shift()) {
        0 => check_at_same_addresses(executable, output),
        shift => check_at_same_addresses(&Executable::parse(&executable.image().shifted(shift)?)?, output),
    }
}

fn check_at_same_addresses(executable: &Executable<'_>, output: &[u8]) -> Result<Verified> {
    let files = Files::new(&executable.analysis, output)?;
    let redirected = file::redirected_pointers(&files)?;
    file::check_unchanged(&files, &redirected)?;
    let mut claims = file::patched_entrances(&files)?;
    claims.extend(redirected.into_values());
    let (mut settled, mut covered) = (FxHashSet::default(), BTreeMap::new());
    // Most routines are done in the first round, whose way in from the patch passes the way in for calls.
    while !claims.is_empty() {
        let mut by_routine: BTreeMap<RoutineId, Vec<Claim>> = BTreeMap::new();
        for claim in claims.drain(..).filter(|&claim| settled.insert(claim)) {
            let Some(routine) = files.analysis.routines.holding(claim.old) else {
                return Err(Fault { at: claim.new, what: format!("it stands for {}, in no routine", claim.old) }.into());
            };
            by_routine.entry(routine).or_default().push(claim);
        }
        let walk =
            |(&id, claims): (&RoutineId, &Vec<Claim>)| (id, walk::routine(&files, executable.routine(id), claims));
        for (id, findings) in by_routine.par_iter().map(walk).collect::<Vec<_>>() {
            let findings = findings?;
            covered.entry(id).or_insert(findings.instructions);
            settled.extend(findings.proven);
            claims.extend(findings.claims);
        }
    }
    file::check_replaced(&files, |routine| covered.contains_key(&routine))?;
    walk::start(&files, executable)?;
    Ok(Verified { routines: covered.len(), instructions: covered.values().sum() })
}

impl<'a> Files<'a> {
    fn new(analysis: &'a Analysis<'a>, output: &'a [u8]) -> Result<Self> {
        let program = &analysis.program;
        let unread = || Error::Unsupported(format!("the verifier does not read code for {}", program.abi().name));
        let explainer = program.isa.explainer().ok_or_else(unread)?;
        let output = Image::parse_any(output).and_then(Program::new);
        let output = output.map_err(|error| Error::Internal(format!("the output cannot be read again: {error}")))?;
        let section = |name| output.image.section(name).map(|it| it.start.into()..it.end.into()).unwrap_or_default();
        let [text, helpers, runtime, counters] =
            [".eelrs.text", ".eelrs.helpers", ".eelrs.runtime", ".eelrs.bss"].map(section);
        Ok(Self { analysis, explainer, rules: explainer.probe_rules(), output, text, helpers, runtime, counters })
    }

    fn input(&self) -> &'a Program<'a> {
        &self.analysis.program
    }

    /// The address that is the low bytes of `value`.
    fn address(&self, value: i64) -> NewAddr {
        NewAddr(self.output.image.format().wrap(value as u64))
    }

    /// Whether two addresses of the new code are in the copy of one fragment, as the output's symbols tell.
    fn is_same_piece(&self, a: NewAddr, b: NewAddr) -> bool {
        let symbols = self.output.image.symbols();
        let piece = |at: NewAddr| {
            let (before, after) = symbols.split_at(symbols.partition_point(|symbol| symbol.address.0 <= at.0));
            let is_in_guard = before.last().is_some_and(|last| last.name.starts_with(eelrs_map::GUARD_PREFIX));
            if is_in_guard { after.first() } else { before.last() }.map(|symbol| symbol.address)
        };
        piece(a) == piece(b)
    }
}
