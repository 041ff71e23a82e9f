//! CUDA kernels.

#[cfg(feature = "cuda")]
pub mod driver;
#[cfg(feature = "cuda")]
pub mod launcher;
pub mod limits;
#[cfg(feature = "cuda")]
pub mod nvrtc;
pub mod selector;
#[cfg(feature = "cuda")]
pub mod toolkit;
#[cfg(feature = "cudarc-0-19")]
pub mod typed;
