//! All that generated code names, which it imports as `rt`. It is no part of the API, and any release
//! may change it.

pub use std::borrow::Cow;
pub use std::convert::AsRef;
pub use std::ffi::c_void;
pub use std::fmt;
pub use std::iter::Iterator;
pub use std::marker::Copy;
pub use std::sync::Arc;
pub use std::time::Duration;
pub use std::vec::Vec;

#[cfg(feature = "cudarc-0-19")]
pub use cudarc::driver::{
    CudaContext, CudaStream, DevicePtr, DevicePtrMut, DeviceRepr, ValidAsZeroBits,
};
pub use tuner_core::device::{Device, Ranks};
pub use tuner_core::dims::Resources;
pub use tuner_core::int::Int;
pub use tuner_core::select::{Bound, Pick};
pub use tuner_core::transfer::{band, table};

#[cfg(feature = "tune")]
pub use crate::Retuning;
pub use crate::choice::{Provenance, Record};
pub use crate::command::embedded::{
    Command, command_choice, default_for_command, ensure_env, verify_env,
};
#[cfg(feature = "cuda")]
pub use crate::cuda::launcher::CudaLauncher;
pub use crate::cuda::selector::{CudaCode, GpuSelector, default_on_gpu};
#[cfg(feature = "cudarc-0-19")]
pub use crate::cuda::typed::Tracked;
pub use crate::host::{HostCode, HostLauncher, default_on_host};
pub use crate::launch::arguments::{Argument, Buffer, Field, Room, Scalar, scalar};
pub use crate::launch::checked::{Checked, len, position, require, size, value};
pub use crate::launch::dispatch::{is, loaded, no_variant};
pub use crate::launch::embedded::{
    Aligned, Files, Image, LOST, Part, Plan, Program, Rule, Source, Spec, Unit,
};
pub use crate::launch::load::Variants;
pub use crate::launch::steps::{Action, Launch, STREAM, Size, Step};
#[cfg(feature = "cuda")]
pub use crate::transfer::copier::{Policy, load_copier_raw};
#[cfg(feature = "cudarc-0-19")]
pub use crate::transfer::typed::load_copier;
pub use crate::{Choice, Gpu, Group, SelectedStep, Selection, Winner};

/// The result of a generated function.
pub type Result<T> = std::result::Result<T, crate::Error>;

// Generated code is compiled in the user's crate, where `cfg` cannot see this crate's features. So
// it wraps items in `if_cuda!` and the like, and each of those is one of these two macros.

#[doc(hidden)]
#[macro_export]
macro_rules! __keep {
    ($($items:tt)*) => { $($items)* };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __omit {
    ($($items:tt)*) => {};
}

#[cfg(feature = "cuda")]
pub use __keep as if_cuda;
#[cfg(not(feature = "cuda"))]
pub use __omit as if_cuda;

#[cfg(feature = "cudarc-0-19")]
pub use __keep as if_cudarc;
#[cfg(not(feature = "cudarc-0-19"))]
pub use __omit as if_cudarc;

#[cfg(feature = "tune")]
pub use __keep as if_tune;
#[cfg(not(feature = "tune"))]
pub use __omit as if_tune;
