//! Copies between the host and a GPU, each by the protocol that was measured best for its size.

mod calls;
mod pipeline;
mod slots;
mod streaming;
mod threads;
mod zero_copy;

use std::sync::Mutex;

use tuner_core::device::Device;
use tuner_core::transfer::{Domain, MAX_PIPELINE_BYTES, Protocol, Table};

use self::calls::Memory;
pub use self::calls::{Copies, Job};
use self::pipeline::Ring;
use self::slots::Bounce;
pub use self::slots::Slots;
use self::zero_copy::ZeroCopy;
use crate::driver::Result;

/// Copies in one context, with the pinned memory, threads and kernel that its protocols need.
pub struct Copier {
    /// The driver calls that it makes.
    pub copies: Copies,
    /// The protocol for each size, if the GPU was tuned.
    pub table: Option<Table>,
    /// The protocol for all copies, where there is no table.
    pub otherwise: Protocol,
    bounce: Option<Mutex<Bounce>>,
    ring: Option<Mutex<Ring>>,
    kernel: Option<ZeroCopy>,
}

impl Copier {
    /// A copier with no table, and with the resources that `protocols` need. One that cannot be
    /// allocated is left out, and its copies are then plain.
    pub fn new(copies: Copies, device: &Device, protocols: impl Iterator<Item = Protocol>) -> Self {
        let (mut bounces, mut launches, mut chunk_bytes, mut most_threads) = (false, false, 0, 0);
        for protocol in protocols {
            bounces |= matches!(protocol, Protocol::Eager | Protocol::ZeroCopy);
            launches |= protocol == Protocol::ZeroCopy;
            if let Protocol::Pipeline(pipeline) = protocol {
                chunk_bytes = chunk_bytes.max(pipeline.bytes());
                most_threads = most_threads.max(pipeline.threads);
            }
        }
        let _relaxed = copies.context.relax();
        let ring = || Ring::new(copies, chunk_bytes.min(MAX_PIPELINE_BYTES), most_threads);
        Self {
            copies,
            table: None,
            otherwise: Protocol::Plain,
            bounce: (bounces.then(|| Bounce::new(copies).ok()).flatten()).map(Mutex::new),
            ring: ((chunk_bytes > 0).then(|| ring().ok()).flatten()).map(Mutex::new),
            kernel: launches
                .then(|| ZeroCopy::new(copies, device).ok())
                .flatten(),
        }
    }

    /// Copies in the current context.
    #[inline]
    pub fn copy(&self, job: &Job) -> Result<Protocol> {
        let (pageable, pinned) = match &self.table {
            Some(table) => (
                table.protocol(Domain::Pageable, job.direction, job.bytes),
                table.protocol(Domain::Pinned, job.direction, job.bytes),
            ),
            None => (self.otherwise, self.otherwise),
        };
        // Where the kind of memory makes no difference, the driver is not asked for it.
        if !matches!((pageable, pinned), (Protocol::Plain, Protocol::Plain)) && job.bytes > 0 {
            let taken = match (self.copies.memory(job.host), pinned) {
                (Memory::Pageable, _) => self.copy_pageable(job, pageable)?,
                (Memory::Pinned(mapped), Protocol::ZeroCopy) => self.copy_mapped(job, mapped)?,
                _ => None,
            };
            if let Some(protocol) = taken {
                return Ok(protocol);
            }
        }
        self.copies.plain(job).map(|()| Protocol::Plain)
    }

    /// The protocol as it ran; `None`, with nothing done, if it cannot be used.
    fn copy_pageable(&self, job: &Job, protocol: Protocol) -> Result<Option<Protocol>> {
        if matches!(protocol, Protocol::Plain) || self.copies.may_be_capturing(job) {
            return Ok(None);
        }
        let _relaxed = self.copies.context.relax();
        // Waiting for another thread's copy could be slower than the plain one, or never end.
        let bounce = || self.bounce.as_ref()?.try_lock().ok();
        let is_done = match protocol {
            Protocol::Register => self.copies.registered(job)?,
            Protocol::Eager => match bounce() {
                Some(mut bounce) => bounce.copy(job, |leg| self.copies.plain(leg))?,
                None => false,
            },
            Protocol::ZeroCopy => match (bounce(), &self.kernel) {
                (Some(mut bounce), Some(kernel)) => bounce.copy(job, |leg| kernel.send(leg))?,
                _ => false,
            },
            Protocol::Pipeline(pipeline) => {
                let Some(Ok(mut ring)) = self.ring.as_ref().map(Mutex::try_lock) else {
                    return Ok(None);
                };
                return Ok(ring.copy(job, pipeline)?.map(Protocol::Pipeline));
            }
            _ => false,
        };
        Ok(is_done.then_some(protocol))
    }

    /// The same for pinned memory, which the device has at `mapped`.
    fn copy_mapped(&self, job: &Job, mapped: u64) -> Result<Option<Protocol>> {
        let last = job.bytes - 1;
        let seen = job.through(mapped as *mut u8);
        // A buffer that is pinned only in part is an error to the driver, but a fault to a kernel.
        if let Some(kernel) = &self.kernel
            && ZeroCopy::suits(&seen)
            && mapped != 0
            && let Memory::Pinned(end) = self.copies.memory(job.host.wrapping_add(last))
            && end == mapped + last as u64
            && !self.copies.may_be_capturing(job)
        {
            return kernel.send(&seen).map(|()| Some(Protocol::ZeroCopy));
        }
        Ok(None)
    }
}
