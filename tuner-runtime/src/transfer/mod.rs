//! The types that the generated module of a `[transfer]` table uses.

#[cfg(feature = "cuda")]
pub(crate) mod copier;
#[cfg(feature = "cudarc-0-19")]
pub(crate) mod typed;

#[doc(inline)]
pub use tuner_core::transfer::{Band, Direction, Domain, Pipeline, Protocol, Table};

#[cfg(feature = "cuda")]
pub use self::copier::Copier;
