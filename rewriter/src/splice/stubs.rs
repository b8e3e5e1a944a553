//! New code that belongs to no routine.

use eelrs_arch::assembler::{Assembler, Label, Target, Variant};
use eelrs_arch::snippet::Route;
use eelrs_arch::{Reg, RegSet, Site, Snippet, Traits};

use super::{Draft, Object};
use crate::Error;
use crate::analysis::{Executable, Program};

/// Where a snippet of a stub escapes to in order to return to the stub's caller.
pub const RETURN: Target = Target::Label(Label(0));

/// What a stub does after its snippets.
#[derive(Clone, Copy, Debug)]
pub enum Then {
    /// It returns.
    Return,
    /// It goes on there.
    Jump(Target),
    /// It goes on at the address in this register.
    JumpThrough(Reg),
}

/// Code that is entered like a routine.
pub fn stub(
    executable: &Executable<'_>,
    snippets: &[&Snippet],
    site: &Site<'_>,
    then: Then,
) -> Result<Object, &'static str> {
    let program = &executable.analysis.program;
    let (isa, mut out) = (&program.isa, Assembler::default());
    let way_back = out.label();
    out.bytes(isa.call_mark());
    snippets.iter().try_for_each(|snippet| isa.snippet(&mut out, snippet, site))?;
    match then {
        Then::Return => {}
        Then::Jump(target) => isa.jump(&mut out, target),
        Then::JumpThrough(register) => isa.leave(&mut out, Some(register)),
    }
    out.bind(way_back);
    isa.leave(&mut out, None);
    finished(program, out, Draft { is_called_stub: true, ..Draft::default() })
}

/// Code that runs `snippet` and then goes to the program's entry point.
pub(crate) fn start(program: &Program<'_>, snippet: &Snippet) -> crate::Result<Object> {
    let mut out = Assembler::default();
    // The loader gets here by an indirect jump.
    if let Some(mark) = program.decode(program.image.entry).filter(|first| first.traits.contains(Traits::LANDING)) {
        program.isa.copy(&mut out, &mark, program.bytes(&mark));
    }
    let lowered = program.isa.snippet(&mut out, snippet, &Site::default());
    lowered.map_err(|reason| Error::BadEdit(format!("{reason} at the start")))?;
    program.isa.jump(&mut out, Target::Original(program.image.entry));
    finished(program, out, Draft::default()).map_err(|reason| Error::BadEdit(reason.into()))
}

/// The code of one variant of a helper, which runs `snippet`.
pub(crate) fn helper(
    program: &Program<'_>,
    variant: Variant,
    snippet: &Snippet,
    route: Option<&Route>,
) -> crate::Result<Object> {
    let (abi, mut out) = (program.abi(), Assembler::default());
    let internal = |reason: &str| Error::Internal(format!("in a helper, {reason}"));
    out.lower_stack(variant.lowered.into());
    out.set_grown(variant.grown);
    let site = Site { dead: RegSet(variant.registers.into()) | abi.registers.flags, route, ..Site::default() };
    program.isa.snippet(&mut out, snippet, &site).map_err(internal)?;
    program.isa.leave(&mut out, None);
    let mut object = finished(program, out, Draft { is_called_stub: true, ..Draft::default() }).map_err(internal)?;
    object.as_helper = Some(variant);
    Ok(object)
}

fn finished(program: &Program<'_>, out: Assembler, mut draft: Draft) -> Result<Object, &'static str> {
    (draft.code, draft.label_count) = out.finish();
    Object::new(draft, super::first_guess(program), program, None).map_err(|_| "it is longer than a branch can reach")
}
