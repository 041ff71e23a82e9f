//! CUDA kernels.

#[cfg(feature = "cuda")]
pub mod driver;
pub mod limits;
#[cfg(feature = "cuda")]
pub mod nvrtc;
#[cfg(feature = "cuda")]
pub mod toolkit;
