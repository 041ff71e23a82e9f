//! Copies between host and device memory, by the protocol that was measured best for their size.

#[cfg(feature = "tune")]
pub(super) mod backend;
#[cfg(feature = "tune")]
mod bench;
#[cfg(feature = "cuda")]
pub mod copier;
#[cfg(feature = "cuda")]
mod crew;
#[cfg(feature = "tune")]
pub mod crossover;
#[cfg(feature = "cuda")]
mod link;
#[cfg(feature = "cuda")]
mod pipeline;
#[cfg(feature = "cuda")]
mod slots;
#[cfg(feature = "tune")]
pub mod space;
#[cfg(feature = "cuda")]
mod streaming;
pub mod table;
#[cfg(feature = "cudarc-0-19")]
mod typed;
#[cfg(feature = "cuda")]
mod zero_copy;
