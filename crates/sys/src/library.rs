//! Shared libraries, loaded at run time. It needs no outside crate, so that any build has it.

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::io;
use std::os::unix::ffi::OsStrExt;

unsafe extern "C" {
    fn dlopen(name: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    fn dlclose(library: *mut c_void) -> c_int;
    fn dlerror() -> *const c_char;
}

/// A loaded library. Dropping it unloads it.
pub struct Library(*mut c_void);

// SAFETY: the loader lets any thread use a handle.
unsafe impl Send for Library {}
// SAFETY: and several at once.
unsafe impl Sync for Library {}

/// `address`, or the loader's message if it is null.
fn found(address: *mut c_void) -> io::Result<*mut c_void> {
    if !address.is_null() {
        return Ok(address);
    }
    // SAFETY: the result is null, or a C string that lasts until this thread calls the loader again.
    let message = unsafe { dlerror().as_ref().map(|text| CStr::from_ptr(text)) };
    Err(io::Error::other(
        message.unwrap_or_default().to_string_lossy(),
    ))
}

impl Library {
    /// Loads the library with this name or path.
    ///
    /// # Safety
    /// It runs the library's initialisers.
    pub unsafe fn open(name: impl AsRef<OsStr>) -> io::Result<Self> {
        const RTLD_LAZY: c_int = 1;
        let name = CString::new(name.as_ref().as_bytes())?;
        // SAFETY: a C string, and the caller's promise.
        found(unsafe { dlopen(name.as_ptr(), RTLD_LAZY) }).map(Self)
    }

    /// The function called `name`.
    ///
    /// # Safety
    /// `F` must be a pointer to a function of its signature, and must not outlive the library.
    pub unsafe fn function<F: Copy>(&self, name: &str) -> io::Result<F> {
        const { assert!(size_of::<F>() == size_of::<*mut c_void>()) };
        let name = CString::new(name)?;
        // SAFETY: a live handle and a C string; the caller vouches for the type.
        unsafe {
            found(dlsym(self.0, name.as_ptr())).map(|address| std::mem::transmute_copy(&address))
        }
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and is closed once.
        unsafe { dlclose(self.0) };
    }
}
