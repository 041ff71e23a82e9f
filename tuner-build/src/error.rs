//! Why a build or a command failed.

use std::fmt::Display;

/// A diagnostic that says what is wrong, where, and what to do.
#[derive(Clone)]
pub struct Error {
    kind: Kind,
    text: String,
}

/// What failed, which decides how the text is printed.
#[derive(Clone, Copy)]
enum Kind {
    /// The work cannot be done. It is printed after `error: `.
    Failed,
    /// A value or a file's content is invalid. It is printed bare, because clap or the caller
    /// puts it in a message that names the option, variable or file.
    Invalid,
    /// A complete diagnostic: a spec error with its source line, or another process's output.
    Rendered,
}

impl Error {
    fn of(kind: Kind, text: impl Display) -> Self {
        let text = text.to_string();
        Self { kind, text }
    }

    /// From a message of one sentence.
    pub(crate) fn new(message: impl Display) -> Self {
        Self::of(Kind::Failed, message)
    }

    /// From the reason why a value or a file's content is invalid.
    pub(crate) fn invalid(reason: impl Display) -> Self {
        Self::of(Kind::Invalid, reason)
    }

    /// From a diagnostic that is ready to print.
    pub(crate) fn rendered(diagnostic: impl Display) -> Self {
        Self::of(Kind::Rendered, diagnostic)
    }

    /// From a failure to read, parse or write `path`.
    pub(crate) fn io(path: &std::path::Path, error: impl Display) -> Self {
        error!("{}: {error}", path.display())
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.kind {
            Kind::Failed => write!(f, "error: {}", self.text),
            Kind::Invalid | Kind::Rendered => f.write_str(&self.text),
        }
    }
}

/// The same as `Display`, since `unwrap` and a `main` that returns it print this.
impl std::fmt::Debug for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

/// [`Error::new`], with the arguments of `format!`.
macro_rules! error {
    ($($text:tt)*) => { $crate::error::Error::new(format_args!($($text)*)) };
}

/// [`Error::invalid`], with the arguments of `format!`.
macro_rules! invalid {
    ($($text:tt)*) => { $crate::error::Error::invalid(format_args!($($text)*)) };
}
pub(crate) use {error, invalid};
