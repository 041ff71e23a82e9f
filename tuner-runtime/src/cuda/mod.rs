//! CUDA kernels.

#[cfg(feature = "cuda")]
pub mod launcher;
#[cfg(feature = "cuda")]
mod modules;
#[cfg(feature = "cuda")]
mod queue;
pub mod selector;
#[cfg(feature = "cudarc-0-19")]
pub mod typed;
#[cfg(all(feature = "cuda", feature = "recovery"))]
mod watch;
