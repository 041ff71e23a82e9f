//! Launches the kernels that `tuner-build` tuned.
//!
//! [`include_tuned!`] declares a module for each kernel in tuner.toml. Its `Kernel` runs the config
//! that was measured best for the device and shape at hand, and [`Choice`] tells which that is.
//!
//! | Feature | Default | Adds |
//! |---|---|---|
//! | none | | Host kernels, and selection for a described [`Gpu`], with no dependencies |
//! | `cuda` | yes | `load_raw` and `launch_raw`, on the driver's handles |
//! | `cudarc-0-19` | yes | `load` and `launch`, on cudarc's contexts, streams and buffers |
//! | `recovery` | yes | Crash records, which keep a variant that faulted out of the next start |
//! | `tune` | no | `init`, `retune` and `retune_in_background`: tuning at run time |
//! | `mpi` | no | [`Group`] for every communicator of the `mpi` crate |
//!
//! `TUNER_MODE=off` in the environment makes every kernel that is loaded run its default.

mod backends;
#[cfg(feature = "recovery")]
mod cache;
mod choice;
mod device;
mod dims;
#[cfg(feature = "tune")]
mod engine;
mod environment;
mod error;
mod group;
mod int;
mod launch;
#[cfg(feature = "recovery")]
mod recovery;
#[cfg(feature = "tune")]
mod retune;
mod selection;

#[cfg(feature = "cuda")]
pub use backends::cuda::launcher::cuda_available;
#[cfg(feature = "cudarc-0-19")]
pub use backends::cuda::typed::cuda_context;
pub use choice::{Choice, Origin, Reason, Winner};
/// The cudarc that the typed launchers take their contexts, streams and buffers from.
#[cfg(feature = "cudarc-0-19")]
pub use cudarc;
pub use dims::LaunchDims;
pub use error::{Error, Violation};
pub use group::Group;
#[cfg(feature = "recovery")]
pub use recovery::report_fault;
#[cfg(feature = "tune")]
pub use retune::{Retuning, init};
pub use selection::{Binary, Gpu, Selection};

/// What the checks in the module of a `[command.NAME]` table report.
pub mod command {
    pub use crate::backends::command::report::{EnvError, Mismatch, MismatchKind};
}

/// What the `transfer` module of a `[transfer]` table is made of.
pub mod transfer {
    #[cfg(feature = "cuda")]
    pub use crate::backends::transfer::copier::Copier;
    pub use crate::backends::transfer::table::{
        Band, Direction, Domain, Pipeline, Protocol, Table,
    };
}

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

/// What `tuner-build` and generated code call. It is no part of the API and changes freely.
#[doc(hidden)]
pub mod __private {
    pub mod rt;

    #[cfg(feature = "mpi")]
    pub use mpi;

    pub use crate::backends::*;
    pub use crate::device::Device;
    pub use crate::dims::Resources;
    #[cfg(feature = "tune")]
    pub use crate::engine::*;
    pub use crate::environment::Variable;
    pub use crate::int::{Int, IntError};
    #[cfg(feature = "tune")]
    pub use crate::recovery::{restart, suspects};
}
