//! `--source`: only the code of some source files.
//!
//! Coverage goes by the file of each line. For all else a routine, with whatever is inlined into it, is of the file
//! that defines it.

use regex::Regex;

use super::{Call, Original};
use crate::map::Routine;
use crate::model::{KeptSource, Object, Profile};
use crate::{Error, Result};

impl Original<'_> {
    /// Whether a file that matches defines `routine`, or a function that the linker folded into it.
    pub(crate) fn is_defined_in(&self, routine: &Routine, pattern: &Regex) -> bool {
        self.lines.readings(routine.address).any(|reading| {
            let function = reading.frames().pop();
            let line = function.and_then(|frame| frame.declaration.or(frame.line)).or_else(|| reading.line());
            line.is_some_and(|line| pattern.is_match(line.file.name()))
        })
    }
}

impl Profile {
    /// Makes exports leave out the code of the source files that do not match.
    pub fn keep_source(&mut self, pattern: &Regex) -> Result<()> {
        self.require_lines()?;
        for object in &mut self.objects {
            let original = Original::new(object);
            let routines = object.map.routines.iter().map(|routine| original.is_defined_in(routine, pattern)).collect();
            drop(original);
            object.kept = Some(KeptSource { pattern: pattern.clone(), routines });
        }
        Ok(())
    }

    /// Fails unless some object has source lines.
    pub(crate) fn require_lines(&self) -> Result<()> {
        match self.objects.first() {
            Some(first) if !self.objects.iter().any(|object| Original::new(object).lines.exist()) => {
                Err(Error::Lacks {
                    binary: first.path.clone(),
                    what: "source lines",
                    remedy: "compile it with -g, or pass the unstripped file or its debug file with --debug-info",
                })
            }
            _ => Ok(()),
        }
    }
}

impl Object {
    /// The calls of routines that are exported. A caller that is not becomes unknown.
    pub(crate) fn kept_calls(&self, mut calls: Vec<Call>) -> Vec<Call> {
        calls.retain(|call| self.is_kept(call.callee));
        for call in &mut calls {
            call.from = call.from.filter(|site| self.is_kept(site.routine));
        }
        calls
    }
}
