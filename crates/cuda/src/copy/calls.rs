//! The driver calls that all protocols are made of.

use std::ffi::{c_int, c_uint, c_void};

use tuner_core::transfer::Direction;

use crate::context::Context;
use crate::driver::{DevicePtr, Handle, Result, output};

crate::driver_functions! {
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

/// One copy. Whoever makes one vouches for both ranges and the stream, for as long as it is used.
#[derive(Clone, Copy)]
pub struct Job {
    /// Which way it goes.
    pub direction: Direction,
    /// Where it starts on the host.
    pub host: *mut u8,
    /// Where it starts on the device.
    pub device: DevicePtr,
    /// Its size.
    pub bytes: usize,
    /// The stream that orders it.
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
pub(super) enum Memory {
    Pageable,
    /// With its address on the device: 0 if it is not mapped.
    Pinned(DevicePtr),
    /// Managed memory, say.
    Other,
}

/// The driver's copy functions, in one context.
#[derive(Clone, Copy)]
pub struct Copies {
    /// The context.
    pub context: Context,
    /// The functions.
    pub calls: &'static Copying,
    /// Whether the GPU uses the host's page tables, as on Grace Hopper.
    reaches_pageable: bool,
}

impl Copies {
    /// Loads the functions.
    pub fn new(context: Context) -> Result<Self> {
        const USES_HOST_PAGE_TABLES: c_int = 100;
        let device = context.device()?;
        Ok(Self {
            context,
            calls: Copying::load()?,
            reaches_pageable: context.driver.attribute(device, USES_HOST_PAGE_TABLES)? != 0,
        })
    }

    /// Whether the job's stream is being captured, or the driver will not say.
    pub fn may_be_capturing(&self, job: &Job) -> bool {
        // SAFETY: the job vouches for its stream.
        output(|status| unsafe { self.context.driver.cuStreamIsCapturing(job.stream, status) })
            != Ok(0)
    }

    /// Waits until the driver is done with the host memory of `job`, which was just queued. A stream
    /// that is being captured has run nothing, and may not be waited for.
    pub fn wait_for_host_memory(&self, job: &Job) -> Result {
        // The driver copies pageable memory before it returns, unless the GPU can reach it in place.
        let is_done =
            || !self.reaches_pageable && matches!(self.memory(job.host), Memory::Pageable);
        if job.bytes == 0 || is_done() || self.may_be_capturing(job) {
            return Ok(());
        }
        let _relaxed = self.context.relax();
        // SAFETY: the job vouches for its stream.
        unsafe { self.calls.cuStreamSynchronize(job.stream) }
    }

    /// What kind of memory `host` points to.
    pub(super) fn memory(&self, host: *const u8) -> Memory {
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
    pub fn plain(&self, job: &Job) -> Result {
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
    pub fn registered(&self, job: &Job) -> Result<bool> {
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
