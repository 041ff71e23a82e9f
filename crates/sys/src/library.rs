//! Shared libraries, loaded at run time. It needs no outside crate, so that any build has it.

use std::ffi::{CString, OsStr, c_void};
use std::io;

use crate::os;

/// Why this program can load no library, if that is so. In a static program, musl's loader refuses
/// and glibc's may crash.
pub const CANNOT_LOAD: Option<&str> = match cfg!(all(unix, target_feature = "crt-static")) {
    true => Some(
        "this program is linked statically, so it cannot load libraries: build it with `-C target-feature=-crt-static`",
    ),
    false => None,
};

/// A loaded library. Dropping it unloads it.
pub struct Library(*mut c_void);

// SAFETY: the loader lets any thread use a handle.
unsafe impl Send for Library {}
// SAFETY: and several at once.
unsafe impl Sync for Library {}

impl Library {
    /// Loads the library with this name or path.
    ///
    /// # Safety
    /// It runs the library's initialisers.
    pub unsafe fn open(name: impl AsRef<OsStr>) -> io::Result<Self> {
        if let Some(why) = CANNOT_LOAD {
            return Err(io::Error::new(io::ErrorKind::Unsupported, why));
        }
        // SAFETY: the caller's promise.
        unsafe { os::open_library(name.as_ref()) }.map(Self)
    }

    /// The function called `name`.
    ///
    /// # Safety
    /// `F` must be a pointer to a function of its signature, and must not outlive the library.
    pub unsafe fn function<F: Copy>(&self, name: &str) -> io::Result<F> {
        const { assert!(size_of::<F>() == size_of::<*mut c_void>()) };
        let name = CString::new(name)?;
        // SAFETY: a live handle; the caller vouches for the type.
        unsafe { os::find_symbol(self.0, &name).map(|address| std::mem::transmute_copy(&address)) }
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and is closed once.
        unsafe { os::close_library(self.0) };
    }
}
