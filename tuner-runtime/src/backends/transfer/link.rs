//! The driver calls that all protocols are made of.

use std::ffi::{c_int, c_uint, c_void};
use std::sync::LazyLock;

use super::table::Direction;
use crate::backends::cuda::driver::{
    DevicePtr, Driver, DriverError, Handle, driver_functions, output,
};

driver_functions! {
    /// The driver functions that copying needs, besides those of launching.
    Copying {
        cuEventSynchronize(event: Handle);
        cuStreamSynchronize(stream: Handle);
        cuMemHostAlloc(memory: *mut *mut c_void, bytes: usize, flags: c_uint);
        cuMemFreeHost(memory: *mut c_void);
        cuMemHostRegister_v2(memory: *mut c_void, bytes: usize, flags: c_uint);
        cuMemHostUnregister(memory: *mut c_void);
        cuMemcpyHtoDAsync_v2(to: DevicePtr, from: *const c_void, bytes: usize, stream: Handle);
        cuMemcpyDtoHAsync_v2(to: *mut c_void, from: DevicePtr, bytes: usize, stream: Handle);
        cuPointerGetAttributes(count: c_uint, attributes: *const c_int, values: *mut *mut c_void, pointer: DevicePtr);
    }
}

pub type Status<T = ()> = Result<T, DriverError>;

/// One copy. Whoever makes one vouches for both ranges and the stream, for as long as it is used.
#[derive(Clone, Copy)]
pub struct Job {
    pub direction: Direction,
    pub host: *mut u8,
    pub device: DevicePtr,
    pub bytes: usize,
    pub stream: Handle,
}

// SAFETY: threads that share a job work on parts of it that do not overlap.
unsafe impl Sync for Job {}

impl Job {
    /// At most `bytes` of it, from `offset`.
    pub fn part(&self, offset: usize, bytes: usize) -> Self {
        Self {
            host: self.host.wrapping_add(offset),
            device: self.device + offset as u64,
            bytes: bytes.min(self.bytes - offset),
            ..*self
        }
    }

    /// The same with `host` in place of the caller's memory.
    pub fn through(&self, host: *mut u8) -> Self {
        Self { host, ..*self }
    }
}

/// What the driver knows of an address.
pub enum Memory {
    Pageable,
    /// With its address on the device: 0 if it is not mapped.
    Pinned(DevicePtr),
    /// Managed memory, say.
    Other,
}

/// The driver, and one context.
#[derive(Clone, Copy)]
pub struct Link {
    pub driver: &'static Driver,
    pub calls: &'static Copying,
    pub context: Handle,
}

// SAFETY: any thread may use a context.
unsafe impl Send for Link {}
// SAFETY: and several at once.
unsafe impl Sync for Link {}

/// Runs a closure when dropped.
pub struct Undo<F: FnMut()>(F);

impl<F: FnMut()> Drop for Undo<F> {
    fn drop(&mut self) {
        self.0();
    }
}

impl Link {
    /// # Safety
    /// `context` must be a `CUcontext` that outlives the link.
    pub unsafe fn new(context: Handle) -> Result<Self, &'static str> {
        static CALLS: LazyLock<Result<Copying, String>> = LazyLock::new(Copying::load);
        Ok(Self {
            driver: Driver::get()?,
            calls: CALLS.as_ref().map_err(String::as_str)?,
            context,
        })
    }

    /// Makes the context current until the result is dropped.
    #[inline]
    pub fn enter(&self) -> Status<Undo<impl FnMut() + use<>>> {
        let driver = self.driver;
        // SAFETY: the context is live, and it is popped only if it was pushed.
        unsafe {
            let is_other = output(|current| driver.cuCtxGetCurrent(current))? != self.context;
            if is_other {
                driver.cuCtxPushCurrent_v2(self.context)?;
            }
            Ok(Undo(move || {
                if is_other {
                    _ = output(|popped| driver.cuCtxPopCurrent_v2(popped));
                }
            }))
        }
    }

    /// Until the result is dropped, this thread's waits spoil no other stream's graph capture.
    pub fn relax_capture(&self) -> Undo<impl FnMut() + use<>> {
        const RELAXED: c_int = 2;
        let (driver, mut mode) = (self.driver, RELAXED);
        // SAFETY: it swaps the thread's mode with a valid one.
        let mut swap = move || _ = unsafe { driver.cuThreadExchangeStreamCaptureMode(&mut mode) };
        swap();
        Undo(swap)
    }

    /// Whether the job's stream is being captured, or the driver will not say.
    pub fn may_be_capturing(&self, job: &Job) -> bool {
        // SAFETY: the job vouches for its stream.
        output(|status| unsafe { self.driver.cuStreamIsCapturing(job.stream, status) }) != Ok(0)
    }

    pub fn memory(&self, host: *const u8) -> Memory {
        // The memory's type, its address on the device, and whether it is managed.
        const ATTRIBUTES: [c_int; 3] = [2, 3, 8];
        const HOST: c_uint = 1;
        let (mut kind, mut mapped, mut managed): (c_uint, DevicePtr, c_uint) = (0, 0, 0);
        let mut values = [
            (&raw mut kind).cast(),
            (&raw mut mapped).cast(),
            (&raw mut managed).cast(),
        ];
        // SAFETY: each attribute has a place of its type. An unknown address gives zeros.
        let asked = unsafe {
            let (names, values) = (ATTRIBUTES.as_ptr(), values.as_mut_ptr());
            self.calls
                .cuPointerGetAttributes(3, names, values, host as DevicePtr)
        };
        match (asked, kind, managed) {
            (Ok(()), 0, 0) => Memory::Pageable,
            (Ok(()), HOST, 0) => Memory::Pinned(mapped),
            _ => Memory::Other,
        }
    }

    /// Queues the driver's own copy.
    #[inline]
    pub fn plain(&self, job: &Job) -> Status {
        let Job {
            host,
            device,
            bytes,
            stream,
            ..
        } = *job;
        // SAFETY: the job vouches for its ranges and its stream.
        unsafe {
            match job.direction {
                _ if bytes == 0 => Ok(()),
                Direction::ToDevice => {
                    (self.calls).cuMemcpyHtoDAsync_v2(device, host.cast(), bytes, stream)
                }
                Direction::ToHost => {
                    (self.calls).cuMemcpyDtoHAsync_v2(host.cast(), device, bytes, stream)
                }
            }
        }
    }

    /// Copies with the memory pinned in place. `false`, with nothing done, if it cannot be pinned.
    pub fn registered(&self, job: &Job) -> Status<bool> {
        // Only pages that lie wholly inside are pinned, since the rest are other buffers' too.
        // No Linux has larger pages than this.
        const PAGE: usize = 64 << 10;
        let head = job.host.addr().wrapping_neg() % PAGE;
        let body = job.bytes.saturating_sub(head) / PAGE * PAGE;
        let pages = job.host.wrapping_add(head).cast();
        // SAFETY: the pages are the job's, and they are released only once the stream is done.
        unsafe {
            if body == 0 || self.calls.cuMemHostRegister_v2(pages, body, 0).is_err() {
                return Ok(false);
            }
            let queued = [(0, head), (head, body), (head + body, PAGE)]
                .into_iter()
                .try_for_each(|(offset, bytes)| self.plain(&job.part(offset, bytes)));
            let done = self.calls.cuStreamSynchronize(job.stream);
            let released = self.calls.cuMemHostUnregister(pages);
            queued.and(done).and(released).map(|()| true)
        }
    }
}
