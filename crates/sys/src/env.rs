//! The environment variables that change what is built or launched.

use std::ffi::OsString;
use std::path::PathBuf;

/// A variable. All are listed here, so that the build can report every one to Cargo.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "named after the variables")]
pub enum Variable {
    Mode,
    CacheDir,
    LockDir,
    Budget,
    Archs,
    ComputeCap,
    CudaHome,
    CudaPath,
    CondaPrefix,
    Nvcc,
    NvccHost,
    NvccPrepend,
    NvccAppend,
    GpuRustc,
    RustcBootstrap,
    RustSource,
    Cpath,
    CIncludePath,
    CplusIncludePath,
    VisibleDevices,
    DeviceOrder,
    DocsRs,
}

impl Variable {
    /// Every variable's name, in the order of the variants.
    pub const NAMES: [&str; 22] = [
        "TUNER_MODE",
        "TUNER_CACHE_DIR",
        "TUNER_LOCK_DIR",
        "TUNER_BUDGET",
        "TUNER_ARCHS",
        "CUDA_COMPUTE_CAP",
        "CUDA_HOME",
        "CUDA_PATH",
        "CONDA_PREFIX",
        "NVCC",
        "NVCC_CCBIN",
        "NVCC_PREPEND_FLAGS",
        "NVCC_APPEND_FLAGS",
        "TUNER_GPU_RUSTC",
        "RUSTC_BOOTSTRAP",
        "RUST_SRC_PATH",
        "CPATH",
        "C_INCLUDE_PATH",
        "CPLUS_INCLUDE_PATH",
        "CUDA_VISIBLE_DEVICES",
        "CUDA_DEVICE_ORDER",
        "DOCS_RS",
    ];

    /// Those that list folders for GCC and Clang to search for headers.
    pub const INCLUDE_PATHS: [Self; 3] = [Self::Cpath, Self::CIncludePath, Self::CplusIncludePath];

    /// Its name.
    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    /// Its value. An empty one counts as unset.
    pub fn get(self) -> Option<OsString> {
        std::env::var_os(self.name()).filter(|value| !value.is_empty())
    }

    /// Its value as text, trimmed.
    pub fn text(self) -> Option<String> {
        self.get()
            .map(|value| value.to_string_lossy().trim().to_owned())
    }

    /// Its value as an absolute path.
    pub fn path(self) -> Option<PathBuf> {
        std::path::absolute(self.get()?).ok()
    }

    /// Whether its value is `text`.
    pub fn is(self, text: &str) -> bool {
        self.text().as_deref() == Some(text)
    }
}

/// The folder in which a program records the shapes that it launches. No build depends on it.
pub const RECORD: &str = "TUNER_RECORD";

/// Set in a worker process, to its role and what tells it from the programs that it starts.
pub const WORKER: &str = "TUNER_WORKER";

/// Set to a command's name while it is being tuned, so that its checks accept any candidate.
pub const TRIAL: &str = "TUNER_TRIAL";
