//! Why a build or a command failed.

/// A diagnostic that says what is wrong, where, and what to do.
#[derive(Clone)]
pub struct Error(String);

impl Error {
    /// From a message of one sentence.
    pub(crate) fn new(message: impl std::fmt::Display) -> Self {
        Self(format!("error: {message}"))
    }

    /// From a diagnostic that is ready to print.
    pub(crate) fn rendered(diagnostic: String) -> Self {
        Self(diagnostic)
    }

    /// From a failure to read or write `path`.
    pub(crate) fn io(path: &std::path::Path, error: std::io::Error) -> Self {
        Self::new(format_args!("{}: {error}", path.display()))
    }
}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

/// The same as `Display`, since `unwrap` and a `main` that returns it print this.
impl std::fmt::Debug for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}
