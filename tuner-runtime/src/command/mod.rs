//! What the checks in the module of a `[command.NAME]` table report.

pub(crate) mod embedded;
mod error;

pub use self::error::{EnvError, Mismatch, MismatchKind};
