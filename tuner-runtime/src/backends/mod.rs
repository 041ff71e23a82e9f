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
