//! Sends each copy by its protocol, on the driver's raw handles.

use std::any::Any;
use std::ffi::c_void;
use std::fmt;
use std::sync::Mutex;

use super::link::{Job, Link, Memory, Status};
use super::pipeline::Ring;
use super::slots::Bounce;
use super::table::{Direction, Domain, MAX_PIPELINE_BYTES, Protocol, Table};
use super::zero_copy::ZeroCopy;
use crate::backends::cuda::driver::{DriverError, output};
use crate::device::Device;
use crate::environment::Variable;
use crate::error::Error;

/// How a copier picks protocols.
#[derive(Clone, Copy, Debug)]
pub enum Policy {
    /// By the table of its GPU, if there is one among these.
    Tables(&'static [Table]),
    /// One for all copies.
    Always(Protocol),
}

/// Copies between the host and the device of one context.
///
/// A copy is ordered on its stream, and treats host memory as `cuMemcpyHtoDAsync` and
/// `cuMemcpyDtoHAsync` do: pageable memory is done with when the call returns, and pinned memory
/// when the stream has reached that point. Each returns the protocol that it took, which is the
/// plain copy wherever the table's cannot serve.
pub struct Copier {
    link: Link,
    table: Option<Table>,
    /// For all copies, where there is no table.
    pub(super) otherwise: Protocol,
    bounce: Option<Mutex<Bounce>>,
    ring: Option<Mutex<Ring>>,
    kernel: Option<ZeroCopy>,
    /// What keeps the context alive. It is last, so that all else goes first.
    pub(super) _owner: Option<Box<dyn Any + Send + Sync>>,
}

/// A copier, with all that its policy needs pinned, started and loaded.
///
/// # Safety
/// `context` must be a `CUcontext` that outlives the copier.
pub unsafe fn load_raw(context: *mut c_void, policy: Policy) -> Result<Copier, Error> {
    // SAFETY: the caller's promise.
    let link = unsafe { Link::new(context) }.map_err(|reason| Error::CudaUnavailable { reason })?;
    let _current = link.enter().map_err(DriverError::public)?;
    // SAFETY: the call only writes its result.
    let device = output(|device| unsafe { link.driver.cuCtxGetDevice(device) })
        .and_then(|device| link.driver.identify(device))
        .map_err(DriverError::public)?;
    let (table, otherwise) = match policy {
        Policy::Always(protocol) => (None, protocol),
        Policy::Tables(tables) => {
            let is_on = Variable::Mode.text().as_deref() != Some("off");
            let own = tables.iter().find(|table| table.device() == device.name);
            (own.filter(|_| is_on).copied(), Protocol::Plain)
        }
    };
    let bands = table.iter().flat_map(|table| {
        [Domain::Pageable, Domain::Pinned].map(|domain| {
            [Direction::ToDevice, Direction::ToHost].map(|way| table.bands(domain, way))
        })
    });
    let protocols = bands.flatten().flatten().map(|band| band.protocol);
    let mut copier = Copier::equipped(link, &device, protocols.chain([otherwise]));
    (copier.table, copier.otherwise) = (table, otherwise);
    Ok(copier)
}

impl Copier {
    /// A copier with no table, and with as much as can be had of what `protocols` need.
    pub(super) fn equipped(
        link: Link,
        device: &Device,
        protocols: impl Iterator<Item = Protocol>,
    ) -> Self {
        let (mut bounces, mut launches, mut chunk_bytes, mut most_threads) = (false, false, 0, 0);
        for protocol in protocols {
            bounces |= matches!(protocol, Protocol::Eager | Protocol::ZeroCopy);
            launches |= protocol == Protocol::ZeroCopy;
            if let Protocol::Pipeline(pipeline) = protocol {
                chunk_bytes = chunk_bytes.max(pipeline.bytes());
                most_threads = most_threads.max(pipeline.threads);
            }
        }
        let _relaxed = link.relax_capture();
        let ring = || Ring::new(link, chunk_bytes.min(MAX_PIPELINE_BYTES), most_threads);
        Self {
            link,
            table: None,
            otherwise: Protocol::Plain,
            bounce: (bounces.then(|| Bounce::new(link).ok()).flatten()).map(Mutex::new),
            ring: ((chunk_bytes > 0).then(|| ring().ok()).flatten()).map(Mutex::new),
            kernel: launches.then(|| ZeroCopy::new(link, device).ok()).flatten(),
            _owner: None,
        }
    }

    /// The table that it follows; `None` if its GPU was not tuned.
    pub fn table(&self) -> Option<&Table> {
        self.table.as_ref()
    }

    /// Copies `bytes` from the host to the device, in order on `stream`.
    ///
    /// # Errors
    /// [`Error::Driver`]
    ///
    /// # Safety
    /// As for `cuMemcpyHtoDAsync`, with a `CUstream` of the copier's context.
    #[inline]
    pub unsafe fn to_device_raw(
        &self,
        stream: *mut c_void,
        from: *const c_void,
        to: u64,
        bytes: usize,
    ) -> Result<Protocol, Error> {
        self.enter_and_copy(&Job {
            direction: Direction::ToDevice,
            host: from.cast_mut().cast(),
            device: to,
            bytes,
            stream,
        })
    }

    /// Copies `bytes` from the device to the host, in order on `stream`.
    ///
    /// # Errors
    /// [`Error::Driver`]
    ///
    /// # Safety
    /// As for `cuMemcpyDtoHAsync`, with a `CUstream` of the copier's context.
    #[inline]
    pub unsafe fn to_host_raw(
        &self,
        stream: *mut c_void,
        from: u64,
        to: *mut c_void,
        bytes: usize,
    ) -> Result<Protocol, Error> {
        self.enter_and_copy(&Job {
            direction: Direction::ToHost,
            host: to.cast(),
            device: from,
            bytes,
            stream,
        })
    }

    #[cfg(feature = "cudarc-0-19")]
    pub(super) fn context(&self) -> *mut c_void {
        self.link.context
    }

    #[inline]
    fn enter_and_copy(&self, job: &Job) -> Result<Protocol, Error> {
        let _current = self.link.enter().map_err(DriverError::public)?;
        self.copy(job).map_err(DriverError::public)
    }

    /// Copies in the current context.
    #[inline]
    pub(super) fn copy(&self, job: &Job) -> Status<Protocol> {
        let (pageable, pinned) = match &self.table {
            Some(table) => (
                table.protocol(Domain::Pageable, job.direction, job.bytes),
                table.protocol(Domain::Pinned, job.direction, job.bytes),
            ),
            None => (self.otherwise, self.otherwise),
        };
        // Where the kind of memory makes no difference, the driver is not asked for it.
        if !matches!((pageable, pinned), (Protocol::Plain, Protocol::Plain)) && job.bytes > 0 {
            let taken = match (self.link.memory(job.host), pinned) {
                (Memory::Pageable, _) => self.copy_pageable(job, pageable)?,
                (Memory::Pinned(mapped), Protocol::ZeroCopy) => self.copy_mapped(job, mapped)?,
                _ => None,
            };
            if let Some(protocol) = taken {
                return Ok(protocol);
            }
        }
        self.link.plain(job).map(|()| Protocol::Plain)
    }

    /// The protocol as it ran; `None`, with nothing done, if it cannot serve.
    fn copy_pageable(&self, job: &Job, protocol: Protocol) -> Status<Option<Protocol>> {
        if matches!(protocol, Protocol::Plain) || self.link.may_be_capturing(job) {
            return Ok(None);
        }
        let _relaxed = self.link.relax_capture();
        // Waiting for another thread's copy could be slower than the plain one, or never end.
        let bounce = || self.bounce.as_ref()?.try_lock().ok();
        let is_done = match protocol {
            Protocol::Plain => false,
            Protocol::Register => self.link.registered(job)?,
            Protocol::Eager => match bounce() {
                Some(mut bounce) => bounce.copy(job, |leg| self.link.plain(leg))?,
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
        };
        Ok(is_done.then_some(protocol))
    }

    /// The same for pinned memory, which the device has at `mapped`.
    fn copy_mapped(&self, job: &Job, mapped: u64) -> Status<Option<Protocol>> {
        let last = job.bytes - 1;
        let seen = job.through(mapped as *mut u8);
        // A buffer that is pinned only in part is an error to the driver, but a fault to a kernel.
        if let Some(kernel) = &self.kernel
            && ZeroCopy::suits(&seen)
            && mapped != 0
            && let Memory::Pinned(end) = self.link.memory(job.host.wrapping_add(last))
            && end == mapped + last as u64
            && !self.link.may_be_capturing(job)
        {
            return kernel.send(&seen).map(|()| Some(Protocol::ZeroCopy));
        }
        Ok(None)
    }
}

impl fmt::Debug for Copier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Copier")
            .field("table", &self.table)
            .finish_non_exhaustive()
    }
}
