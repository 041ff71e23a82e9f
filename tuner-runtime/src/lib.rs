#![doc = include_str!("manual.md")]

#[doc(hidden)]
pub mod __private;
mod choice;
pub mod command;
mod cuda;
mod error;
mod host;
mod kernel;
mod launch;
mod recording;
#[cfg(feature = "tune")]
mod retuned;
mod selection;
pub mod transfer;

pub use choice::{Choice, Origin, Reason, Winner};
#[cfg(feature = "cuda")]
pub use cuda::launcher::cuda_available;
#[cfg(feature = "cudarc-0-19")]
pub use cuda::typed::cuda_context;
/// The cudarc that the typed launchers take their contexts, streams and buffers from.
#[cfg(feature = "cudarc-0-19")]
pub use cudarc;
pub use error::{Error, Violation};
#[cfg(feature = "tune")]
pub use kernel::retune::{Retuning, init};
pub use selection::{Binary, Gpu, SelectedStep, Selection};
#[doc(inline)]
pub use tuner_core::dims::LaunchDims;
#[cfg(feature = "recovery")]
#[doc(inline)]
pub use tuner_recovery::faults::report_fault;
#[doc(inline)]
pub use tuner_sys::group::Group;

/// Declares one module for each kernel that `build.rs` tuned. Call it in a module, not a function.
#[macro_export]
macro_rules! include_tuned {
    () => {
        ::core::include!(::core::concat!(
            ::core::env!(
                "OUT_DIR",
                "`include_tuned!` needs a build.rs that calls `tuner_build::build()`"
            ),
            "/tuned.rs"
        ));
    };
}
