//! CUDA kernels.

#[cfg(feature = "cuda")]
pub mod launcher;
pub mod selector;
#[cfg(feature = "cudarc-0-19")]
pub mod typed;
#[cfg(all(feature = "cuda", feature = "recovery"))]
mod watch;
