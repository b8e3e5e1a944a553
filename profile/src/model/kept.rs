//! What `--source` leaves of a profile.

use regex::Regex;

use super::{Frame, Object, Profile};
use crate::{Error, Result};

/// The part of an object that is exported.
#[derive(Debug)]
pub(crate) struct KeptSource {
    pub pattern: Regex,
    /// By index.
    pub routines: Vec<bool>,
}

impl Profile {
    /// Fails if [`Self::keep_source`] has left no routine.
    pub(crate) fn require_kept_routines(&self) -> Result<()> {
        let mut kept = self.objects.iter().filter_map(|object| object.kept.as_ref());
        match kept.clone().next() {
            Some(first) if !kept.any(|it| it.routines.contains(&true)) => {
                Err(Error::NoSource(first.pattern.as_str().into()))
            }
            _ => Ok(()),
        }
    }
}

impl Object {
    /// Whether the routine with this index is exported.
    pub(crate) fn is_kept(&self, routine: usize) -> bool {
        self.kept.as_ref().is_none_or(|kept| kept.routines[routine])
    }

    pub(crate) fn is_kept_frame(&self, frame: Frame) -> bool {
        if let Frame::Routine(routine) = frame { self.is_kept(routine) } else { self.kept.is_none() }
    }

    pub(crate) fn kept_source(&self) -> Option<&Regex> {
        self.kept.as_ref().map(|kept| &kept.pattern)
    }
}
