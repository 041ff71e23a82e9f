//! The errors of `verify_env` and `ensure_env`, in the generated module of a `[command.NAME]`
//! table.

pub(crate) mod embedded;
mod error;

pub use self::error::{EnvError, Mismatch, MismatchKind};
