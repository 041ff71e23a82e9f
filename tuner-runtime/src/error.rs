//! Why a kernel could not be loaded or launched.

use std::fmt;

use tuner_core::int::IntError;
use tuner_core::limits::Excess;
use tuner_cuda::operation::CallFailure;

/// Why a kernel could not be loaded or launched.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The machine has no working CUDA driver, or no GPU.
    #[non_exhaustive]
    CudaUnavailable {
        /// What is missing.
        reason: &'static str,
    },
    /// The program holds no binary that runs on this device, and cannot compile one.
    #[non_exhaustive]
    NoBinary {
        /// The kernel's name.
        kernel: &'static str,
        /// The device's name.
        device: String,
        /// What to install or change.
        remedy: String,
    },
    /// The embedded source did not compile.
    #[non_exhaustive]
    Compile {
        /// The kernel's name.
        kernel: &'static str,
        /// The compiler's log.
        log: String,
    },
    /// The CUDA driver returned an error.
    #[non_exhaustive]
    Driver {
        /// The `CUresult`.
        code: u32,
        /// Whether it makes the context unusable. It may then stem from an earlier launch.
        fatal: bool,
    },
    /// No config is valid at this shape.
    #[non_exhaustive]
    InvalidShape {
        /// The kernel's name.
        kernel: &'static str,
        /// What the default config breaks.
        violation: Violation,
    },
    /// A buffer has fewer elements than its `len` in tuner.toml, or than `workspace` gives.
    #[non_exhaustive]
    BufferTooShort {
        /// The kernel's name.
        kernel: &'static str,
        /// The argument's name.
        argument: &'static str,
        /// How many elements it has.
        len: usize,
        /// How many it needs.
        needed: usize,
    },
    /// A global variable has fewer elements than it was to be set to.
    #[non_exhaustive]
    BufferTooLong {
        /// The kernel's name.
        kernel: &'static str,
        /// The argument's name.
        argument: &'static str,
        /// How many elements were given.
        len: usize,
        /// How many the variable has.
        most: usize,
    },
    /// A step's `call` failed.
    #[non_exhaustive]
    Call {
        /// The kernel's name.
        kernel: &'static str,
        /// What the function returned.
        status: i64,
        /// If that was 0 or nothing, the `cudaError_t` that it left.
        cuda_error: u32,
    },
    /// A buffer does not start at a multiple of its `align` in tuner.toml.
    #[non_exhaustive]
    Misaligned {
        /// The kernel's name.
        kernel: &'static str,
        /// The argument's name.
        argument: &'static str,
        /// The alignment that it needs, in bytes.
        align: usize,
    },
    /// An `AnyKernel` was given types that no variant takes, or that the chosen one does not.
    #[non_exhaustive]
    NoVariant {
        /// The kernel's name.
        kernel: &'static str,
        /// The types that were given.
        types: &'static str,
    },
    /// The stream belongs to another context than the kernel.
    #[non_exhaustive]
    WrongContext {
        /// The kernel's name.
        kernel: &'static str,
    },
    /// The kernel could not be tuned at run time. It runs as it did before.
    #[non_exhaustive]
    Retune {
        /// The kernel's name.
        kernel: &'static str,
        /// What kept it from being tuned.
        reason: String,
    },
    /// Another rank of the kernel's group has failed or differs, or the ranks cannot talk.
    #[non_exhaustive]
    Group {
        /// The kernel's name.
        kernel: &'static str,
        /// What went wrong, and where.
        reason: String,
    },
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CudaUnavailable { reason } => write!(f, "CUDA is unavailable: {reason}"),
            Self::NoBinary {
                kernel,
                device,
                remedy,
            } => {
                write!(f, "kernel `{kernel}` has no binary for {device}: {remedy}")
            }
            Self::Retune { kernel, reason } => {
                write!(f, "kernel `{kernel}` cannot be re-tuned: {reason}")
            }
            Self::Group { kernel, reason } => {
                write!(f, "in the group of kernel `{kernel}`: {reason}")
            }
            Self::Compile { kernel, log } => write!(f, "kernel `{kernel}` did not compile:\n{log}"),
            Self::Driver { code, .. } => Refusal::Driver(*code).fmt(f),
            Self::InvalidShape { kernel, violation } => {
                write!(f, "kernel `{kernel}` cannot run at this shape: {violation}")
            }
            Self::BufferTooShort {
                kernel,
                argument,
                len,
                needed,
            } => write!(
                f,
                "argument `{argument}` of kernel `{kernel}` has {len} elements, but this shape needs {needed}"
            ),
            Self::BufferTooLong {
                kernel,
                argument,
                len,
                most,
            } => write!(
                f,
                "the global `{argument}` of kernel `{kernel}` holds {most} elements, and was given {len}"
            ),
            Self::Call { kernel, .. } => write!(f, "kernel `{kernel}`: {}", Refusal::from(self)),
            Self::Misaligned {
                kernel,
                argument,
                align,
            } => write!(
                f,
                "argument `{argument}` of kernel `{kernel}` must be aligned to {align} bytes"
            ),
            Self::NoVariant { kernel, types } => write!(
                f,
                "kernel `{kernel}` has no such variant for `{types}`: add one to its `variants` in tuner.toml"
            ),
            Self::WrongContext { kernel } => write!(
                f,
                "kernel `{kernel}` was loaded into another context than this stream's: load it once for each context"
            ),
        }
    }
}

impl std::error::Error for Error {}

#[cfg(feature = "cuda")]
impl Error {
    /// An error of the driver. It is not `From`, which would make the inner type public.
    pub(crate) fn from_cuda(error: tuner_cuda::Error) -> Self {
        match error {
            tuner_cuda::Error::Driver(code) => Self::Driver {
                code,
                fatal: error.is_fatal(),
            },
            tuner_cuda::Error::Unavailable(reason) => Self::CudaUnavailable { reason },
            tuner_cuda::Error::Compile(log) => Self::Compile { kernel: "", log },
        }
    }

    #[cfg(feature = "cudarc-0-19")]
    pub(crate) fn from_cudarc(error: cudarc::driver::DriverError) -> Self {
        Self::from_cuda(tuner_cuda::Error::Driver(error.0 as u32))
    }
}

/// An [`Error`] that keeps a variant from running, cut down to a `Copy` value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    NoBinary,
    Compile,
    Driver(u32),
    Call(CallFailure),
    #[cfg(feature = "recovery")]
    Suspect,
}

impl From<&Error> for Refusal {
    fn from(error: &Error) -> Self {
        match *error {
            Error::Driver { code, .. } => Self::Driver(code),
            Error::Compile { .. } => Self::Compile,
            Error::Call {
                status: 0,
                cuda_error,
                ..
            } => Self::Call(CallFailure::Cuda(cuda_error)),
            Error::Call { status, .. } => Self::Call(CallFailure::Status(status)),
            _ => Self::NoBinary,
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::NoBinary => f.write_str("it has no binary for this device"),
            Self::Compile => f.write_str("it did not compile"),
            #[cfg(feature = "recovery")]
            Self::Suspect => f.write_str("it is a suspect in an earlier run's crash"),
            Self::Driver(code) => tuner_cuda::Error::Driver(code).fmt(f),
            Self::Call(failure) => failure.fmt(f),
        }
    }
}

/// The constraint or limit that a config breaks at some shape. Its `Display` names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Violation(pub(crate) Broken);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Broken {
    Constraint(&'static str),
    Arithmetic(&'static str, IntError),
    Range {
        text: &'static str,
        value: i64,
        ty: &'static str,
    },
    Limit(Excess),
    NoThreads,
    NoStep,
    NotCompiled,
    /// With the constraint that the winner breaks, if it is not a limit.
    SameAcross(Option<&'static str>),
}

impl Violation {
    /// The constraint as tuner.toml has it, if it is a constraint that does not hold.
    pub fn constraint(&self) -> Option<&'static str> {
        match self.0 {
            Broken::Constraint(text) => Some(text),
            Broken::SameAcross(constraint) => constraint,
            _ => None,
        }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Broken::Constraint(text) => write!(f, "the constraint `{text}` does not hold"),
            Broken::Arithmetic(text, error) => write!(f, "{error} in `{text}`"),
            Broken::Range { text, value, ty } => {
                write!(f, "`{text}` is {value}, which does not fit in `{ty}`")
            }
            Broken::Limit(excess) => excess.fmt(f),
            Broken::NoThreads => f.write_str("an axis of the block or the cluster is 0"),
            Broken::NoStep => f.write_str("no step's `when` holds"),
            Broken::SameAcross(constraint) => {
                f.write_str("`same_across` allows only one config here, and that ")?;
                match constraint {
                    Some(text) => write!(f, "breaks the constraint `{text}`"),
                    None => f.write_str("is outside the limits of a launch"),
                }
            }
            Broken::NotCompiled => {
                f.write_str("a parameter's default is not in its `values`, so it was not compiled")
            }
        }
    }
}

/// Prints a warning. `eprintln!` would panic if standard error is closed.
pub(crate) fn warn(text: impl std::fmt::Display) {
    use std::io::Write;
    _ = writeln!(std::io::stderr(), "warning: {text}");
}
