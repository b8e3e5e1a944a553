//! Why a file cannot be rewritten. The caller adds the file's name.

/// A reason to refuse a whole file. Doubts about one routine are not errors: that routine is left alone.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file is not what it should be, or is damaged.
    #[error("{0}")]
    BadInput(String),
    /// The file is sound, but of a kind or size that eelrs does not handle.
    #[error("{0}")]
    Unsupported(String),
    /// An edit asks for something impossible.
    #[error("{0}")]
    BadEdit(String),
    /// A fault in eelrs, caught before it reached the output.
    #[error("internal error, please report it: {0}")]
    Internal(String),
}

/// The result of a step that can refuse a file.
pub type Result<T> = std::result::Result<T, Error>;
