//! Every call that the tuner makes to the operating system, beyond the portable parts of `std`.
//!
//! A port to another system changes this crate alone. Its error type is [`std::io::Error`].

#[cfg(feature = "recovery")]
pub mod cache;
#[cfg(feature = "tune")]
pub mod child;
pub mod cpu;
pub mod env;
#[cfg(feature = "recovery")]
pub mod fs;
pub mod group;
pub mod library;
#[cfg(feature = "recovery")]
pub mod lock;
#[cfg(feature = "tune")]
pub mod memory;
#[cfg(feature = "recovery")]
pub mod own_file;
pub mod process;
#[cfg(feature = "recovery")]
pub mod signal;
pub mod sync;
pub mod update;
