//! CUDA kernels.

#[cfg(feature = "tune")]
pub(super) mod backend;
#[cfg(feature = "cuda")]
pub mod driver;
#[cfg(feature = "cuda")]
mod flags;
#[cfg(feature = "cuda")]
pub mod launcher;
pub mod limits;
#[cfg(feature = "tune")]
mod machine;
#[cfg(feature = "tune")]
mod module;
#[cfg(feature = "tune")]
mod nvcc;
#[cfg(feature = "cuda")]
pub mod nvrtc;
#[cfg(feature = "tune")]
mod ptx;
#[cfg(feature = "tune")]
mod pulse;
#[cfg(feature = "tune")]
mod sanitizer;
pub mod selector;
#[cfg(feature = "cuda")]
mod target;
#[cfg(feature = "cuda")]
pub mod toolkit;
#[cfg(feature = "cudarc-0-19")]
pub mod typed;
