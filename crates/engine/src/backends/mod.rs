//! One folder for each kind of workload, and one for rustc, which two of them use.

pub mod command;
pub mod cuda;
pub mod host;
mod rust;
pub mod transfer;

use tuner_core::plan::{Kind, Plan};

use crate::backend::{Backend, KernelBackend};

/// The backend of a kind of workload.
pub fn of(kind: Kind) -> &'static dyn Backend {
    match kind {
        Kind::Cuda => &cuda::Cuda,
        Kind::Host => &host::Host,
        Kind::Transfer => &transfer::Transfer,
        Kind::Command => &command::Command,
    }
}

/// In the process that workers are forked from, loads what they are to have in common.
pub fn prepare_workers() {
    cuda::load_nvrtc();
}

/// The backend of `plan`, whose workload must be a kernel.
pub fn for_kernel(plan: &Plan) -> &'static dyn KernelBackend {
    match plan.kernel().is_cuda {
        true => &cuda::Cuda,
        false => &host::Host,
    }
}
