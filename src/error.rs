//! The library's error.

use std::fmt::{self, Display};

use eelrs_profile::printable;

/// One line that names a file or a place in it, and says what is wrong there.
pub struct Error(String);

/// The result of anything that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn new(message: impl Display) -> Self {
        Self(printable(&message.to_string()).into_owned())
    }

    pub(crate) fn at(place: impl Display, cause: impl Display) -> Self {
        Self::new(format_args!("{place}: {cause}"))
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The same as `Display`, since this is what a `main` that fails prints.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}
