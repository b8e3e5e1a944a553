//! New code that belongs to no routine.

use eelrs_arch::assembler::{Assembler, Label, Mark, Target, Variant};
use eelrs_arch::snippet::Route;
use eelrs_arch::{Reg, RegSet, Site, Snippet, Traits};

use super::{Draft, Object};
use crate::Error;
use crate::analysis::{Executable, Program};
use crate::unwind::{FrameTable, Stretch};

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

/// Code that is entered like a routine. It has no unwind information.
pub fn stub(
    executable: &Executable<'_>,
    snippets: &[&Snippet],
    site: &Site<'_>,
    then: Then,
) -> Result<Object, &'static str> {
    let program = &executable.analysis.program;
    let (isa, mut out) = (&program.isa, Assembler::default());
    let way_back = out.label();
    snippets.iter().try_for_each(|snippet| isa.snippet(&mut out, snippet, site))?;
    match then {
        Then::Return => {}
        Then::Jump(target) => isa.jump(&mut out, target),
        Then::JumpThrough(register) => isa.leave(&mut out, Some(register)),
    }
    out.bind(way_back);
    isa.leave(&mut out, None);
    finished(program, out)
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
    finished(program, out).map_err(|reason| Error::BadEdit(reason.into()))
}

/// The code of one variant of a helper, which runs `snippet`. It unwinds like the frameless routine of `model`.
pub(crate) fn helper(
    program: &Program<'_>,
    variant: Variant,
    snippet: &Snippet,
    route: Option<&Route>,
    model: &FrameTable<'_>,
) -> crate::Result<Object> {
    let (abi, mut out) = (program.abi(), Assembler::default());
    let internal = |reason: &str| Error::Internal(format!("in a helper, {reason}"));
    out.lower_stack(variant.lowered.into());
    out.set_grown(variant.grown);
    let site = Site { dead: RegSet(variant.registers.into()) | abi.registers.flags, route, ..Site::default() };
    program.isa.snippet(&mut out, snippet, &site).map_err(internal)?;
    program.isa.leave(&mut out, None);

    let (code, label_count) = out.finish();
    let mut draft = Draft { code, label_count, ..Draft::default() };
    let offsets = draft.relax(super::first_guess(program), &*program.isa).map_err(|_| internal("a branch is short"))?;
    let mut stretches = Vec::new();
    for ((_, mark), &offset) in draft.code.marks.iter().zip(&offsets.marks) {
        if let Mark::Frame(note) = mark {
            let (row, lowered) = (model.first_row(), note.lowered - u32::from(variant.lowered));
            stretches.push(Stretch { offset, row, lowered, grown: 0, link_keeper: None, call_site: None });
        }
    }
    let frame = model.moved(offsets.size, &stretches, abi.registers.dwarf_stack_pointer, &|_| 0)?;
    let mut object =
        Object::new(draft, super::first_guess(program), program, None).map_err(|_| internal("a branch is short"))?;
    object.as_helper = Some(Box::new((variant, frame)));
    Ok(object)
}

fn finished(program: &Program<'_>, out: Assembler) -> Result<Object, &'static str> {
    let (code, label_count) = out.finish();
    let draft = Draft { code, label_count, ..Draft::default() };
    Object::new(draft, super::first_guess(program), program, None).map_err(|_| "it is longer than a branch can reach")
}
