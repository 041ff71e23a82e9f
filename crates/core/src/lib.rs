//! What every part of the tuner agrees on: arithmetic, devices, the selection rule, plans, keys and
//! the stored formats. It does no I/O.

pub mod device;
pub mod dims;
pub mod int;
pub mod limits;
pub mod select;
pub mod shape_file;
pub mod source_text;
pub mod target;
pub mod tokens;
pub mod transfer;

#[cfg(feature = "tune")]
pub mod digest;
#[cfg(feature = "tune")]
pub mod error;
#[cfg(feature = "tune")]
pub mod expr;
#[cfg(feature = "tune")]
pub mod headers;
#[cfg(feature = "tune")]
pub mod history;
#[cfg(feature = "tune")]
pub mod key;
#[cfg(feature = "tune")]
pub mod packed;
#[cfg(feature = "tune")]
pub mod plan;
#[cfg(feature = "tune")]
pub mod record;
#[cfg(feature = "tune")]
pub mod retuned;
#[cfg(feature = "tune")]
pub mod rule;
#[cfg(feature = "tune")]
pub mod rust_text;
#[cfg(feature = "tune")]
pub mod score;
#[cfg(feature = "tune")]
pub mod trial;
