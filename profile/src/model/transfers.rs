//! Where the calls and jumps of a profile's routines lead, as far as the files themselves say.

use rustc_hash::FxHashMap;

use super::Object;
use crate::map::Transfer;

/// The position of an object, and the index of one of its routines.
pub(crate) type RoutineKey = (usize, usize);

/// The instrumented routines that imports can be bound to, by name.
pub(crate) struct Exports<'a>(FxHashMap<&'a str, Vec<RoutineKey>>);

impl<'a> Exports<'a> {
    pub fn of(objects: &[&'a Object]) -> Self {
        let mut exports = FxHashMap::<_, Vec<_>>::default();
        for (position, object) in objects.iter().enumerate() {
            for (index, routine) in object.map.routines.iter().enumerate() {
                for name in &routine.exports {
                    exports.entry(name.as_str()).or_default().push((position, index));
                }
            }
        }
        Self(exports)
    }

    /// There are several where files define the same name, or one file has several versions of it.
    pub fn named(&self, name: &str) -> &[RoutineKey] {
        self.0.get(name).map_or(&[], Vec::as_slice)
    }
}

impl Object {
    /// What the map says about the call or jump at `address` in the routine with this index.
    pub(crate) fn transfer_at(&self, routine: usize, address: u64) -> Option<&Transfer> {
        let index = || {
            let mut positions = FxHashMap::default();
            for (index, routine) in self.map.routines.iter().enumerate() {
                // After a call, control may fall into the next routine. That jump has the call's address.
                for (position, transfer) in routine.transfers.iter().enumerate() {
                    positions.entry((index, transfer.address)).or_insert(position);
                }
            }
            positions
        };
        let position = *self.transfer_positions.get_or_init(index).get(&(routine, address))?;
        Some(&self.map.routines[routine].transfers[position])
    }
}
