//! Launches the kernels that `tuner-build` tuned.

mod backends;
mod device;
mod dims;
#[cfg(feature = "tune")]
mod engine;
mod environment;
mod int;

pub use dims::LaunchDims;

/// What `tuner-build` and generated code call. It is no part of the API and changes freely.
#[doc(hidden)]
pub mod __private {
    pub use crate::backends::*;
    pub use crate::device::Device;
    pub use crate::dims::Resources;
    #[cfg(feature = "tune")]
    pub use crate::engine::*;
    pub use crate::environment::Variable;
    pub use crate::int::{Int, IntError};
}
