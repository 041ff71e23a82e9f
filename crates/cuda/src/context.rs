//! Contexts, and making one current for a while.

use std::ptr::null_mut;

use tuner_core::device::Device;

use crate::driver::{Driver, Handle, Result, output};

/// A context, module, function or event.
#[derive(Clone, Copy)]
pub struct Shared(pub Handle);

// SAFETY: the driver lets any thread use these handles.
unsafe impl Send for Shared {}
// SAFETY: and several at once.
unsafe impl Sync for Shared {}

/// A context that outlives every copy of this.
#[derive(Clone, Copy)]
pub struct Context {
    /// The driver.
    pub driver: &'static Driver,
    /// The `CUcontext`.
    handle: Shared,
}

/// Gives the thread its former context back, when dropped.
pub struct Pushed(&'static Driver);

impl Drop for Pushed {
    fn drop(&mut self) {
        // SAFETY: it pops what `Context::enter` pushed.
        _ = unsafe { self.0.cuCtxPopCurrent_v2(&mut null_mut()) };
    }
}

/// Gives the thread its former capture mode back, when dropped.
pub struct Relaxed(&'static Driver, std::ffi::c_int);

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

crate::driver_functions! {
    /// The driver functions for streams, which launching does not need.
    Streams {
        cuStreamCreate(stream: *mut Handle, flags: std::ffi::c_uint);
    }
}

impl Context {
    /// The context with this handle.
    ///
    /// # Safety
    /// `handle` must be a `CUcontext` that outlives every copy of the result.
    pub unsafe fn from_raw(handle: Handle) -> Result<Self> {
        Ok(Self {
            driver: Driver::get()?,
            handle: Shared(handle),
        })
    }

    /// Makes the primary context of GPU number `ordinal` current for good, and creates a stream in
    /// it that does not wait for the legacy one.
    pub fn open(ordinal: u32) -> Result<(Self, Handle)> {
        const NON_BLOCKING: u32 = 1;
        let (driver, streams) = (Driver::get()?, Streams::load()?);
        // SAFETY: each call gets a place for its result, and the context is never released.
        unsafe {
            let device = output(|device| driver.cuDeviceGet(device, ordinal as i32))?;
            let handle = output(|context| driver.cuDevicePrimaryCtxRetain(context, device))?;
            driver.cuCtxSetCurrent(handle)?;
            let stream = output(|stream| streams.cuStreamCreate(stream, NON_BLOCKING))?;
            Ok((Self::from_raw(handle)?, stream))
        }
    }

    /// The `CUcontext`.
    #[inline]
    pub fn handle(self) -> Handle {
        self.handle.0
    }

    /// Its `CUdevice`.
    pub fn device(self) -> Result<i32> {
        let _current = self.enter()?;
        // SAFETY: the call only writes its result.
        output(|device| unsafe { self.driver.cuCtxGetDevice(device) })
    }

    /// The model of its device.
    pub fn model(self) -> Result<Device> {
        self.driver.identify(self.device()?)
    }

    /// Makes the context current for as long as the result lives.
    #[inline]
    pub fn enter(self) -> Result<Option<Pushed>> {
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

    /// Its address, which identifies it in crash trackers.
    pub fn scope(self) -> usize {
        self.handle.0.addr()
    }
}
