//! CUDA kernels.

#[cfg(feature = "cuda")]
pub mod driver;
pub mod limits;
