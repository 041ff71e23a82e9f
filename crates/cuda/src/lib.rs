//! The CUDA driver and NVRTC, loaded at run time.
//!
//! [`driver`] has the raw calls, and the other modules build checked ones on them. None panics on a
//! missing library or symbol, and none needs a toolkit to build.

pub mod context;
pub mod copy;
pub mod driver;
pub mod flags;
pub mod nvml;
pub mod nvrtc;
pub mod operation;
pub mod source;
pub mod toolkit;

pub use self::driver::{Error, Result};
