//! The build id of a rewritten file.
//!
//! Profilers keep files by that id, so it has to differ from the original's. It is the original's, masked with the
//! map's identity. Hence one leads to the other, whatever has been stripped.

use object::{File, Object as _};

use super::{Location, stored_identity};

/// The id of a rewritten file from the original's, and the other way round.
pub fn masked_build_id(id: &[u8], identity: &[u8; 16]) -> Vec<u8> {
    id.iter().zip(identity.iter().cycle()).map(|(byte, mask)| byte ^ mask).collect()
}

/// The id that `file` states.
pub fn build_id<'a>(file: &File<'a>) -> Option<&'a [u8]> {
    file.build_id().ok().flatten().filter(|id| !id.is_empty())
}

/// The ids that a debug file of `file` may have: its own, and then the original's if it is masked.
pub fn build_ids(file: &File<'_>) -> Vec<Vec<u8>> {
    let Some(own) = build_id(file) else { return Vec::new() };
    let identity = Location::find(file).ok().and_then(|added| stored_identity(added.map()).ok());
    std::iter::once(own.to_vec()).chain(identity.map(|identity| masked_build_id(own, &identity))).collect()
}
