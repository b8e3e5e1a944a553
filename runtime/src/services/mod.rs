//! The [`Service`](crate::interface::Service)s and the [`Hook`](crate::interface::Hook)s, as the ways in call them.

mod lifecycle;
mod measure;
mod records;
pub mod tool;
mod trace;

pub use lifecycle::{attach, control, fini, flush, init, start};
pub use measure::measure;
pub use records::{array, path_in_context, record};
pub use tool::{add, add_to_counter};
pub use trace::trace;

use crate::interface::{Callee, Occasion, Sighting, Suspension};
use crate::memory::{Pointer, address_of};
use crate::process::{self, Member, Origin, Thread, Words};
use crate::system;

/// The file that this code is in, once it has been used.
static MEMBER: Pointer<Member> = Pointer::none();

/// That, whatever runs first. The loader and other files' initialisers can call into a file before it starts.
#[inline(always)]
fn member() -> &'static Member {
    // SAFETY: the origin claims nothing, and the loader runs no code while it changes its list.
    MEMBER.get().unwrap_or_else(|| unsafe { process::join(&MEMBER, Origin::default(), tool::load) })
}

/// The same, for making records. Those must never go into a parent's file, where the parent would hand out the same
/// units again.
#[inline(never)]
fn counting_member() -> &'static Member {
    let member = member();
    if !member.is_armed() || member.process().has_forked_unseen() {
        member.process().attach(member, Occasion::Guard);
    }
    member.settle();
    member
}

/// Those of the calling thread.
#[inline(always)]
fn words(member: &'static Member) -> &'static Words {
    member.process().words(member)
}

#[inline(always)]
fn thread(member: &'static Member) -> &'static Thread {
    words(member).thread().expect("the thread has attached")
}

pub extern "C" fn enter(slot_or_link: usize, callee: usize) -> usize {
    measure::uncharged(|| {
        let member = counting_member();
        address_of(member.enter(words(member), slot_or_link, Callee::unpack(callee as u32)))
    })
}

pub extern "C" fn alias(key: usize, _: usize) -> usize {
    address_of(member().process().find_alias(member(), key))
}

pub extern "C" fn wait(_: usize, _: usize) -> usize {
    member().process().lend_arena(thread(member()));
    0
}

pub extern "C" fn suspend(stack_pointer: usize, suspension: usize) -> usize {
    let all = [Suspension::Switch, Suspension::SwitchWithoutRoom, Suspension::Mark];
    member().process().suspend(words(member()), stack_pointer, all[suspension.min(all.len() - 1)])
}

pub extern "C" fn resume(stack_pointer: usize, token: usize) -> usize {
    member().process().forget_stacks();
    member().process().resume(words(member()), stack_pointer, token);
    0
}

pub extern "C" fn mention(sighting: usize, pointer: usize) -> usize {
    let member = counting_member();
    let mut held = member.process().hold();
    if sighting == Sighting::Shell as usize {
        held.mention_program(member, b"/bin/sh");
    } else if sighting == Sighting::Program as usize {
        // SAFETY: the program is about to hand the string to the kernel.
        let name = if pointer == 0 { Some(&b"(unknown)"[..]) } else { unsafe { system::checked_string(pointer) } };
        name.inspect(|name| held.mention_program(member, name));
    } else if held.is_alone() {
        // SAFETY: this thread is not within the loader's change of its list, and there is no other.
        unsafe { held.mention_libraries(member) };
    // SAFETY: the handle keeps its library loaded.
    } else if let Some(name) = unsafe { system::name_of_library(pointer) } {
        held.mention_library(member, name);
    }
    0
}
