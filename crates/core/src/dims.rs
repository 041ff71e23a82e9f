//! The size of a launch, and what a compiled kernel needs for it.

/// How a CUDA kernel is launched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "tune", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct LaunchDims {
    /// Blocks along x, y and z.
    pub grid: [u32; 3],
    /// Threads of one block along x, y and z.
    pub block: [u32; 3],
    /// Blocks of one cluster along x, y and z; all 1 without clusters.
    pub cluster: [u32; 3],
    /// Dynamic shared memory, in bytes.
    pub shared_bytes: u32,
    /// Whether it needs a cooperative launch, in which all blocks run at once.
    pub cooperative: bool,
}

/// What a compiled kernel uses. All is zero where the backend has no such thing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "tune", derive(serde::Serialize, serde::Deserialize))]
pub struct Resources {
    /// Registers of one thread.
    pub registers: u32,
    /// Static shared memory, in bytes.
    pub static_shared: u32,
    /// The most threads that the kernel allows in a block, or 0 if it sets no bound.
    pub max_threads: u32,
    /// The dynamic shared memory that its compiler asks for, in place of the spec's `shared`.
    #[cfg_attr(
        feature = "tune",
        serde(default, skip_serializing_if = "Option::is_none")
    )]
    pub dynamic_shared: Option<u32>,
}

impl Resources {
    /// The size with which the kernel is launched, where the spec says `dims`.
    #[inline]
    pub fn applied_to(&self, mut dims: LaunchDims) -> LaunchDims {
        dims.shared_bytes = self.dynamic_shared.unwrap_or(dims.shared_bytes);
        dims
    }

    /// All shared memory of one block, where the spec says `dims`.
    #[inline]
    pub fn shared_bytes(&self, dims: &LaunchDims) -> u64 {
        u64::from(self.static_shared) + u64::from(self.applied_to(*dims).shared_bytes)
    }
}

/// The size of a launch. Other crates cannot build the struct itself, since it may gain fields.
#[inline]
pub const fn launch_dims(
    grid: [u32; 3],
    block: [u32; 3],
    cluster: [u32; 3],
    shared_bytes: u32,
) -> LaunchDims {
    LaunchDims {
        grid,
        block,
        cluster,
        shared_bytes,
        cooperative: false,
    }
}

/// A launch along x alone, with no clusters.
pub const fn linear(blocks: u32, threads: u32, shared_bytes: u32) -> LaunchDims {
    launch_dims([blocks, 1, 1], [threads, 1, 1], [1; 3], shared_bytes)
}
