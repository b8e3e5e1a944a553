//! The start of a file, new threads and forks, dumps, and the end.

use super::{MEMBER, measure, member, tool};
use crate::interface::{Config, Occasion, Request};
use crate::process::{self, Held, Member, Origin};
use crate::storage::Closing;
use crate::{config, system};

const CLONE_VM: usize = 0x100;
const CLONE_VFORK: usize = 0x4000;

/// # Safety
/// `stack` must be the stack pointer with which the program was entered.
pub unsafe extern "C" fn start(stack: usize, _: usize) -> usize {
    // SAFETY: the caller vouches for the stack.
    unsafe { begin(Origin { stack, variables: 0 }) };
    0
}

/// # Safety
/// Only the loader may call this, as the library's initialiser.
pub unsafe extern "C" fn init(count: usize, arguments: usize, variables: usize) {
    let origin = system::initial_stack(count, arguments).map(|stack| Origin { stack, variables });
    // SAFETY: the stack is the first, and the loader is busy with this library.
    unsafe { begin(origin.unwrap_or_default()) };
    if let Some(original) = config::below(config::own().init) {
        // SAFETY: the loader would have made this call.
        unsafe {
            core::mem::transmute::<usize, extern "C" fn(usize, usize, usize)>(original)(count, arguments, variables)
        }
    }
}

/// # Safety
/// As for [`process::join`].
unsafe fn begin(origin: Origin) {
    if config::own().has(Config::BARE) {
        tool::load();
        return tool::at_start();
    }
    // SAFETY: the caller vouches for the origin.
    let member = unsafe { process::join(&MEMBER, origin, tool::load) };
    if !member.is_at_home() {
        let _signals = system::BlockedSignals::new();
        let line = b"eelrs: a library cannot find the environment without /proc; its profile is lost\n";
        system::StandardError::find(true).write(line);
    }
    member.process().attach(member, Occasion::Guard);
    // SAFETY: the caller vouches for the loader's list.
    unsafe { mention_libraries(&mut member.process().hold(), member) };
    tool::at_start();
}

/// # Safety
/// As for [`Held::mention_libraries`].
unsafe fn mention_libraries(held: &mut Held, own: &'static Member) {
    // The loader itself runs before it has a list.
    if held.is_own_process() && config::own().tool == 0 && !config::own().has(Config::STATIC) {
        // SAFETY: the caller vouches for the list.
        unsafe { held.mention_libraries(own) };
    }
}

/// # Safety
/// Only the loader may call this, as the file's finaliser.
pub unsafe extern "C" fn fini() {
    if let Some(original) = config::below(config::own().fini) {
        // SAFETY: the loader would have made this call.
        unsafe { core::mem::transmute::<usize, extern "C" fn()>(original)() }
    }
    tool::at_exit();
    let Some(member) = MEMBER.get() else { return };
    measure::before_profile_ends(true);
    let mut held = member.process().hold();
    // SAFETY: the loader keeps all files while it runs finalisers.
    unsafe { mention_libraries(&mut held, member) };
    held.close(member, Closing::End, Some(system::thread_id()));
    if config::own().has(Config::LIBRARY) {
        held.leave(member);
    }
}

pub extern "C" fn attach(occasion: usize, flags: usize) -> usize {
    let (member, process) = (member(), member().process());
    if occasion != Occasion::Cloning as usize {
        process.attach(member, if occasion == Occasion::Cloned as usize { Occasion::Cloned } else { Occasion::Guard });
    } else if flags & (CLONE_VM | CLONE_VFORK) == CLONE_VM {
        process.hold().expect_raw_threads();
    }
    0
}

pub extern "C" fn flush(before_exec: usize, _: usize) -> usize {
    let before_exec = before_exec != 0;
    if !before_exec {
        tool::at_exit();
    }
    let Some(own) = MEMBER.get() else { return 0 };
    measure::before_profile_ends(!before_exec);
    let mut held = own.process().hold();
    // If the `exec` fails, other threads would have counted in vain. The live profiles have to do.
    if !held.is_own_process() || before_exec && !held.is_alone() {
        return 0;
    }
    if held.is_alone() {
        // SAFETY: no other thread is there to change the list.
        unsafe { mention_libraries(&mut held, own) };
    }
    for member in held.members_with(own) {
        // The C library and the loader still have the way to the system call before them.
        if core::ptr::eq(member, own) || !member.config().has(Config::RUNS_LAST | Config::STATIC) {
            held.close(member, Closing::End, (!before_exec).then(system::thread_id));
        }
    }
    0
}

pub extern "C" fn control(request: u32) {
    let closing = match request {
        _ if config::own().has(Config::BARE) => return,
        _ if request == Request::Reset as u32 => Closing::Reset,
        _ if request == Request::Dump as u32 => Closing::Dump,
        _ => return,
    };
    measure::before_profile_ends(false);
    let mut held = member().process().hold();
    for member in held.members_with(member()) {
        held.close(member, closing, None);
    }
}

/// Whether this process has the file's profile to write, and has not yet.
pub fn has_profile() -> bool {
    MEMBER.get().is_some_and(|member| member.is_counting() && member.process().hold().is_own_process())
}
