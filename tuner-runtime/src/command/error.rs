//! What is wrong with a process's environment.

use std::ffi::OsString;
use std::fmt;

use crate::error::Error;

/// A variable that did not have its tuned value when the process started.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mismatch {
    /// Its name.
    pub name: &'static str,
    /// The value that it should have.
    pub expected: String,
    /// What it has now.
    pub found: Option<OsString>,
    /// What is wrong with it.
    pub kind: MismatchKind,
}

/// How a variable is wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MismatchKind {
    /// It is not set.
    Missing,
    /// The process started with another value.
    Different,
    /// It was set or changed after the process started, which a library may not have seen.
    Late,
}

/// Why the environment is not the tuned one.
#[derive(Debug)]
#[non_exhaustive]
pub enum EnvError {
    /// Some variables are wrong.
    Mismatches(Vec<Mismatch>),
    /// No config is valid at this shape.
    Shape(Error),
    /// /proc/self/environ cannot be read.
    Unreadable(std::io::Error),
    /// The process could not be started again.
    Restart(std::io::Error),
}

impl EnvError {
    /// The variables that are wrong; none for the other errors.
    pub fn mismatches(&self) -> &[Mismatch] {
        match self {
            Self::Mismatches(mismatches) => mismatches,
            _ => &[],
        }
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, expected, .. } = self;
        match (self.kind, &self.found) {
            (MismatchKind::Late, Some(found)) => {
                write!(
                    f,
                    "{name} was set to {found:?} after the process started, too late"
                )?;
            }
            (MismatchKind::Late, None) => {
                write!(f, "{name} was removed after the process started")?
            }
            (_, Some(found)) => write!(f, "{name} is different: {found:?}")?,
            (_, None) => write!(f, "{name} is missing")?,
        }
        write!(f, " (it should start as {expected:?})")
    }
}

impl fmt::Display for EnvError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Mismatches(mismatches) => {
                mismatches.iter().try_for_each(|it| write!(f, "{it}; "))?;
                f.write_str("start the program with `cargo tuner exec`")
            }
            Self::Shape(error) => error.fmt(f),
            Self::Unreadable(error) => write!(f, "cannot read /proc/self/environ: {error}"),
            Self::Restart(error) => write!(f, "cannot start the process again: {error}"),
        }
    }
}

impl std::error::Error for EnvError {}
