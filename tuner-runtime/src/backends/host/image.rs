//! A host binary: the object that a program links, and the library made from it that a worker loads.

/// The two as one binary.
pub fn pack(object: &[u8], library: &[u8]) -> Vec<u8> {
    [&(object.len() as u64).to_le_bytes(), object, library].concat()
}

/// The object and the library.
pub fn unpack(image: &[u8]) -> Result<(&[u8], &[u8]), String> {
    let parts = image
        .split_first_chunk()
        .and_then(|(len, rest)| rest.split_at_checked(u64::from_le_bytes(*len) as usize));
    parts.ok_or_else(|| "a host binary is cut short".into())
}

/// Loads the library, through a temporary file in `folder`.
///
/// # Safety
/// It runs the library's initialisers.
pub unsafe fn load(image: &[u8], folder: &std::path::Path) -> Result<libloading::Library, String> {
    // The loader knows libraries by path, so the name must never be used again.
    let file = tempfile::Builder::new()
        .rand_bytes(16)
        .suffix(".so")
        .tempfile_in(folder)
        .map_err(|error| error.to_string())?;
    std::fs::write(&file, unpack(image)?.1).map_err(|error| error.to_string())?;
    // SAFETY: the caller's promise.
    unsafe { libloading::Library::new(file.path().as_os_str()) }.map_err(|error| {
        std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string)
    })
}
