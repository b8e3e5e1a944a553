//! Notes in a profile which libraries the process has and which programs it starts, so that reports can name those that
//! were not counted.

use super::{Held, Member};
use crate::format::UNIT;
use crate::interface::{Kind, Role};
use crate::storage::units::Unit;
use crate::system;

/// The hashes of some paths that a profile of this process, or of its parent, already has.
pub struct Mentioned([u32; 256]);

impl Mentioned {
    /// Returns whether it is new.
    fn insert(&mut self, path: &[u8]) -> bool {
        let hash = path.iter().fold(1, |hash: u32, &byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
        core::mem::replace(&mut self.0[(hash >> 24) as usize], hash) != hash
    }
}

impl Held {
    /// Mentions the libraries that the loader lists.
    ///
    /// # Safety
    /// The loader must not be taking files off its list.
    #[inline(never)]
    pub unsafe fn mention_libraries(&mut self, member: &'static Member) {
        // SAFETY: the caller vouches for the list.
        for name in unsafe { self.workshop.program.libraries() } {
            self.mention_library(member, name);
        }
    }

    /// A relative name is settled when it is first seen, as the program may change its directory later.
    pub fn mention_library(&mut self, member: &'static Member, name: &[u8]) {
        if name.contains(&b'/') && member.is_counting() && self.mentioned.insert(name) {
            self.workshop.mention.set_absolute(name, system::current_directory);
            self.write_mention(member, Role::Library);
        }
    }

    /// A `name` without a slash is one that the C library is going to search for.
    #[inline(never)]
    pub fn mention_program(&mut self, member: &'static Member, name: &[u8]) {
        let super::Locked { workshop, mentioned, .. } = &mut **self;
        let path = &mut workshop.mention;
        if name.contains(&b'/') {
            path.set_absolute(name, system::current_directory);
            // Some search `$PATH` by trying each directory.
            if !path.as_path().is_ok_and(system::may_execute) {
                return;
            }
        } else {
            path.clear().push(name);
        }
        if member.is_counting() && mentioned.insert(path.bytes()) {
            self.write_mention(member, Role::Program);
        }
    }

    fn write_mention(&mut self, member: &'static Member, role: Role) {
        let length = self.workshop.mention.bytes().len();
        let Some(address) = self.take_units(member, UNIT + length.next_multiple_of(UNIT), false) else { return };
        // SAFETY: the units have just been taken. Until the path is all there, readers only pass over it.
        unsafe {
            Unit::at(address).publish(length, Kind::Skip.key(0), 0);
            ((address + UNIT) as *mut u8).copy_from_nonoverlapping(self.workshop.mention.bytes().as_ptr(), length);
            Unit::at(address).publish(length, Kind::Skip.key(role as u32), 0);
        }
    }
}
