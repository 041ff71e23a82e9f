//! One folder for each kind of thing that can be tuned.

pub mod command;
pub mod cuda;
pub mod host;
pub mod transfer;

/// The backends.
#[cfg(feature = "tune")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum Kind {
    /// A `.cu` kernel.
    Cuda,
    /// A C or C++ kernel.
    Host,
    /// The copies of `[transfer]`.
    Transfer,
    /// A `[command.NAME]` table.
    Command,
}

#[cfg(feature = "tune")]
impl Kind {
    /// Its implementation.
    pub fn backend(self) -> &'static dyn crate::engine::backend::Backend {
        match self {
            Self::Cuda => &cuda::backend::Cuda,
            Self::Host => &host::backend::Host,
            Self::Transfer => &transfer::backend::Transfer,
            Self::Command => &command::backend::Command,
        }
    }

    /// Whether it has a source, binaries and a launcher.
    pub fn is_kernel(self) -> bool {
        matches!(self, Self::Cuda | Self::Host)
    }
}
