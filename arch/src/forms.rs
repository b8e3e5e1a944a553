//! The one copy of each [`Form`], which all instructions of that form point to.
//!
//! Forms are never freed. Their number is bounded by the instruction set, however many files a process reads.

use std::cell::RefCell;
use std::sync::{Mutex, PoisonError};

use rustc_hash::{FxBuildHasher, FxHashSet};

use crate::Form;

static ALL: Mutex<FxHashSet<&'static Form>> = Mutex::new(FxHashSet::with_hasher(FxBuildHasher));

thread_local! {
    /// Spares a thread the lock for the forms that it has met.
    static MET: RefCell<FxHashSet<&'static Form>> = RefCell::default();
}

pub(crate) fn shared(form: Form) -> &'static Form {
    MET.with_borrow_mut(|met| {
        if let Some(&known) = met.get(&form) {
            return known;
        }
        let mut all = ALL.lock().unwrap_or_else(PoisonError::into_inner);
        let stored = all.get(&form).copied().unwrap_or_else(|| Box::leak(Box::new(form)));
        all.insert(stored);
        met.insert(stored);
        stored
    })
}
