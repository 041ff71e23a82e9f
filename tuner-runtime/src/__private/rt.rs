//! All that generated code names, which it imports as `rt`.

pub use std::borrow::Cow;
pub use std::convert::AsRef;
pub use std::ffi::c_void;
pub use std::fmt;
pub use std::sync::Arc;
pub use std::time::Duration;

#[cfg(feature = "cudarc-0-19")]
pub use cudarc::driver::{CudaContext, CudaStream, DevicePtr, DevicePtrMut};

pub use crate::backends::command::embedded::default_for_command;
#[cfg(feature = "cuda")]
pub use crate::backends::cuda::launcher::CudaLauncher;
pub use crate::backends::cuda::selector::{CudaCode, GpuSelector, default_on_gpu};
#[cfg(feature = "cudarc-0-19")]
pub use crate::backends::cuda::typed::Tracked;
pub use crate::backends::host::launcher::{HostFunction, HostLauncher, default_on_host};
pub use crate::device::{Device, Ranks};
pub use crate::dims::Resources;
pub use crate::int::Int;
pub use crate::launch::arguments::{Argument, Buffer, Scalar, scalar};
pub use crate::launch::checked::{Checked, position, require, size, value};
pub use crate::launch::embedded::{
    Aligned, Files, Image, Launch, Program, Provenance, Record, Source, Spec,
};
pub use crate::launch::load::Variants;
pub use crate::{
    __if_cuda as if_cuda, __if_cudarc as if_cudarc, __if_tune as if_tune, Choice, Gpu, Group,
    Selection, Winner,
};
#[cfg(feature = "tune")]
pub use crate::{Retuning, launch::embedded::Plan};

/// The result of a generated function.
pub type Result<T> = std::result::Result<T, crate::Error>;

// Generated code is compiled in the user's crate, where `cfg` cannot see this crate's features.

#[cfg(feature = "cuda")]
#[doc(hidden)]
#[macro_export]
macro_rules! __if_cuda {
    ($($items:tt)*) => { $($items)* };
}

#[cfg(not(feature = "cuda"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __if_cuda {
    ($($items:tt)*) => {};
}

#[cfg(feature = "cudarc-0-19")]
#[doc(hidden)]
#[macro_export]
macro_rules! __if_cudarc {
    ($($items:tt)*) => { $($items)* };
}

#[cfg(not(feature = "cudarc-0-19"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __if_cudarc {
    ($($items:tt)*) => {};
}

#[cfg(feature = "tune")]
#[doc(hidden)]
#[macro_export]
macro_rules! __if_tune {
    ($($items:tt)*) => { $($items)* };
}

#[cfg(not(feature = "tune"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __if_tune {
    ($($items:tt)*) => {};
}
