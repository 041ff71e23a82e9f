//! A host binary: the object that a program links, and the library made from it that a worker loads.

use tuner_sys::library::Library;

use crate::error::{Error, Result};

/// The two as one binary. A default that no worker will load has an empty library.
pub fn pack(object: &[u8], library: &[u8]) -> Vec<u8> {
    [&(object.len() as u64).to_le_bytes(), object, library].concat()
}

/// The object and the library.
pub fn unpack(image: &[u8]) -> Result<(&[u8], &[u8])> {
    let parts = image
        .split_first_chunk()
        .and_then(|(len, rest)| rest.split_at_checked(u64::from_le_bytes(*len) as usize));
    parts.ok_or_else(|| Error::unavailable("a host binary is cut short"))
}

/// Loads the library, through a temporary file in `folder`.
///
/// # Safety
/// It runs the library's initialisers.
pub unsafe fn load(image: &[u8], folder: &std::path::Path) -> Result<Library> {
    // The loader knows libraries by path, so the name must never be used again.
    let file = tempfile::Builder::new()
        .rand_bytes(16)
        .suffix(".so")
        .tempfile_in(folder)?;
    std::fs::write(&file, unpack(image)?.1)?;
    // SAFETY: the caller's promise.
    Ok(unsafe { Library::open(file.path()) }?)
}
