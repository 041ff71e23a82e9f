//! One folder for each kind of thing that can be tuned.

pub mod cuda;
pub mod host;

/// The backends.
#[cfg(feature = "tune")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum Kind {
    /// A `.cu` kernel.
    Cuda,
    /// A C or C++ kernel.
    Host,
}

#[cfg(feature = "tune")]
impl Kind {
    /// Its implementation.
    pub fn backend(self) -> &'static dyn crate::engine::backend::Backend {
        match self {
            Self::Cuda => &cuda::backend::Cuda,
            Self::Host => &host::backend::Host,
        }
    }
}
