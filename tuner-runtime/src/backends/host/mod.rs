//! C and C++ kernels, which run on the CPU.

#[cfg(feature = "tune")]
pub(super) mod backend;
pub mod cpu;
#[cfg(feature = "tune")]
mod image;
pub mod launcher;
#[cfg(feature = "tune")]
mod libraries;
#[cfg(feature = "tune")]
mod machine;
#[cfg(feature = "tune")]
mod shim;
#[cfg(feature = "tune")]
pub(super) mod toolchain;
