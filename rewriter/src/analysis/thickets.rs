//! Hand-written code in which computed jumps may land anywhere.
//!
//! The assembly of video codecs has no unwind entries, and once stripped no symbols, so nothing says where its routines
//! end. It names its tables of distances by where their unused first entries would be, and hands what it reads from
//! them to jumps in other routines:
//!
//! ```text
//!     lea    table-2*4(%rip), %r9     # the narrowest block is four pixels wide
//!     tzcnt  %ecx, %ecx
//!     movslq (%r9,%rcx,4), %rax
//!     add    %r9, %rax
//!     jmp    *%rax
//! ```
//!
//! One such table that leads out of its routine casts doubt on all code from the unwind entry before it to the next.

use eelrs_arch::Addr;

use super::{Doubt, Program, RoutineId, Routines};

/// The routines in such code, each with its doubt.
pub(super) fn doubts(program: &Program<'_>, routines: &Routines) -> Vec<(RoutineId, Doubt)> {
    let has_frame = |id: &RoutineId| program.frames.covering(routines[*id].fragments[0].start).is_some();
    let (all, mut doubts): (Vec<RoutineId>, _) = (routines.ids().collect(), Vec::new());
    for stretch in all.split(has_frame) {
        let stray_jump: Option<Addr> = stretch.iter().find_map(|&id| routines[id].body.stray_jump);
        if let Some(jump) = stray_jump {
            doubts.extend(stretch.iter().map(|&id| (id, Doubt::AmongStrayJumps(jump))));
        }
    }
    doubts
}
