//! What the profiles of all files in a process have in common.

use super::environment::Environment;
use super::text::{PATH_MAX, Text};
use crate::system::{self, Program, StandardError, Status};

/// All zeros is one in which nothing may be written.
pub struct Workshop {
    /// Where profiles go. It ends in a slash, or is empty if they go nowhere.
    pub(super) directory: Text<PATH_MAX>,
    /// Whether the user asked for it, so that it is made if missing.
    pub(super) is_requested: bool,
    /// Whether its absence means that no more profiles are wanted.
    pub(super) is_temporary: bool,
    /// Whether the program starts in it, and may take what it finds there for its own.
    pub(super) is_current: bool,
    pub(super) standard_error: StandardError,
    /// The identity of `/` at the start.
    root: [u32; 4],
    /// The kernel's, or zero before the start.
    pub page_size: usize,
    pub program: Program,
    /// The path that is being mentioned.
    pub mention: Text<PATH_MAX>,
    pub(super) buffer: [u8; 64 << 10],
}

impl Workshop {
    /// Settles all that now, before the program changes it. A library may find that the program `may_have_run`.
    #[inline(never)]
    pub fn set_up(&mut self, environment: &Environment, may_have_run: bool) {
        self.page_size = environment.page_size.max(system::SMALLEST_PAGE);
        self.program = environment.program;
        if !environment.is_trusted || environment.directory == b"/dev/null" {
            return;
        }
        self.is_temporary = environment.is_followed;
        self.is_requested = !environment.directory.is_empty() && !self.is_temporary;
        self.directory.set_absolute(environment.directory, system::current_directory);
        if !self.directory.bytes().ends_with(b"/") {
            self.directory.push(b"/");
        }
        let identity = |path| Status::of(path).map(|status| status.identity);
        self.is_current = environment.directory.is_empty()
            || self.directory.as_path().and_then(identity).is_ok_and(|it| identity(c".") == Ok(it));
        self.root = identity(c"/").unwrap_or_default();
        self.standard_error = StandardError::find(may_have_run);
    }

    /// Whether paths still mean what they did at the start.
    pub(super) fn has_same_root(&self) -> bool {
        Status::of(c"/").unwrap_or_default().identity == self.root
    }
}
