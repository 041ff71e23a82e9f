//! The context that a kernel was loaded into.

use std::ptr::null_mut;

use crate::backends::cuda::driver::{Driver, DriverError, Handle, output};

/// A context, module, function or event.
#[derive(Clone, Copy)]
pub(super) struct Shared(pub Handle);

// SAFETY: the driver lets any thread use these handles.
unsafe impl Send for Shared {}
// SAFETY: and several at once.
unsafe impl Sync for Shared {}

/// A context that outlives every copy of this.
#[derive(Clone, Copy)]
pub(super) struct Context {
    pub driver: &'static Driver,
    pub handle: Shared,
}

/// Gives the thread its former context back, when dropped.
pub(super) struct Pushed(&'static Driver);

impl Drop for Pushed {
    fn drop(&mut self) {
        // SAFETY: it pops what `Context::enter` pushed.
        _ = unsafe { self.0.cuCtxPopCurrent_v2(&mut null_mut()) };
    }
}

/// Gives the thread its former capture mode back, when dropped.
pub(super) struct Relaxed(&'static Driver, std::ffi::c_int);

impl Relaxed {
    fn exchange(&mut self) {
        // SAFETY: the call swaps one number.
        _ = unsafe { self.0.cuThreadExchangeStreamCaptureMode(&mut self.1) };
    }
}

impl Drop for Relaxed {
    fn drop(&mut self) {
        self.exchange();
    }
}

impl Context {
    /// Makes the context current for as long as the result lives.
    #[inline]
    pub fn enter(self) -> Result<Option<Pushed>, DriverError> {
        // SAFETY: the call only writes its result.
        if output(|current| unsafe { self.driver.cuCtxGetCurrent(current) }) == Ok(self.handle.0) {
            return Ok(None);
        }
        // SAFETY: the context lives.
        unsafe { self.driver.cuCtxPushCurrent_v2(self.handle.0) }?;
        Ok(Some(Pushed(self.driver)))
    }

    /// Keeps this thread's calls from ending a capture on some other stream, for as long as the
    /// result lives.
    pub fn relax(self) -> Relaxed {
        const CAPTURE_MODE_RELAXED: std::ffi::c_int = 2;
        let mut relaxed = Relaxed(self.driver, CAPTURE_MODE_RELAXED);
        relaxed.exchange();
        relaxed
    }

    /// What tells it from other contexts.
    #[cfg(feature = "recovery")]
    pub fn scope(self) -> usize {
        self.handle.0.addr()
    }
}
