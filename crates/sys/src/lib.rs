//! Every call that the tuner makes to the operating system, beyond the portable parts of `std`.
//!
//! A port to another system changes this crate alone. Its error type is [`std::io::Error`].
//!
//! | Folder | Holds |
//! |---|---|
//! | `os` | What building and launching need, once for Unix and once for Windows |
//! | `linux` | Workers, guarded memory and crash marks |
//! | `elsewhere` | The same modules for other systems, where they decline |

#[cfg(feature = "recovery")]
pub mod cache;
pub mod cpu;
pub mod env;
#[cfg(feature = "recovery")]
pub mod fs;
pub mod group;
pub mod library;
#[cfg(feature = "recovery")]
pub mod lock;
#[cfg_attr(unix, path = "os/unix.rs")]
#[cfg_attr(windows, path = "os/windows.rs")]
mod os;
pub mod process;
#[cfg(feature = "tune")]
pub mod scratch;
pub mod sync;
#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(not(target_os = "linux"), path = "elsewhere/mod.rs")]
mod system;
pub mod update;

pub use self::system::CANNOT_TUNE;
#[cfg(feature = "tune")]
pub use self::system::{child, fork, memory};
#[cfg(feature = "recovery")]
pub use self::system::{own_file, signal};
