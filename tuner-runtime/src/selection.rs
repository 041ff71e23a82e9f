//! What a project needs to launch a CUDA kernel with its own code.

use tuner_core::device::Device;
use tuner_core::dims::LaunchDims;

use crate::choice::Choice;

/// A model of GPU, described by hand.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Gpu(pub(crate) Device);

impl Gpu {
    /// Describes a GPU as the driver does.
    ///
    /// `name` is from `cuDeviceGetName`, `sm` is the compute capability (90 for 9.0), `sm_count`
    /// the number of multiprocessors, and `max_shared` the most bytes of shared memory that a block
    /// can opt in to.
    pub fn new(name: impl Into<String>, sm: u32, sm_count: u32, max_shared: u32) -> Self {
        Self(Device::gpu(name.into(), sm, sm_count, max_shared))
    }
}

/// What to launch for one shape on one [`Gpu`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Selection<C> {
    /// The config, and where it came from.
    pub choice: Choice<C>,
    /// The size of the launch. A grid with an axis of 0 means that there is nothing to do.
    ///
    /// For a kernel with `steps`, this and `binary` are of the first step that launches a kernel. Its
    /// `Selector::steps` gives them all.
    pub dims: LaunchDims,
    /// The code; `None` if the build embedded none that runs on this GPU.
    pub binary: Option<Binary>,
}

/// One of the `steps` that run for one shape on one [`Gpu`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SelectedStep {
    /// Its place in `steps`, from 0.
    pub index: usize,
    /// The size of its launch: one thread for a `call` or a `zero`.
    pub dims: LaunchDims,
    /// Its code; `None` for a `call` or a `zero`, or if the build embedded none for this GPU.
    pub binary: Option<Binary>,
}

/// A compiled CUDA kernel.
#[derive(Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Binary {
    /// What it was compiled for: such as `sm_90` for a cubin, or `compute_75` for PTX.
    pub target: &'static str,
    /// The function's name, for `cuModuleGetFunction`.
    pub symbol: &'static str,
    /// A cubin, aligned to 8 bytes; or PTX text with no closing zero byte.
    pub bytes: &'static [u8],
}

impl Binary {
    /// Whether it is PTX rather than a cubin.
    pub fn is_ptx(&self) -> bool {
        self.target.starts_with("compute_")
    }
}

impl std::fmt::Debug for Binary {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Binary")
            .field("target", &self.target)
            .field("symbol", &self.symbol)
            .finish_non_exhaustive()
    }
}
