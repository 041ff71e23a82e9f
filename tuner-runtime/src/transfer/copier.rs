//! Copies on the driver's raw handles.

use std::any::Any;
use std::ffi::c_void;
use std::fmt;

use tuner_core::transfer::{Direction, Domain, Protocol, Table};
use tuner_cuda::context::Context;
use tuner_cuda::copy::{self, Copies, Job};
use tuner_sys::env::Variable;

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
/// A copy is ordered on its stream, and returns the protocol that it took, which is the plain copy
/// wherever the table's protocol cannot be used.
///
/// The raw calls treat host memory as `cuMemcpyHtoDAsync` and `cuMemcpyDtoHAsync` do: pageable memory
/// is done with when the call returns, and pinned memory when the stream has reached that point.
/// The safe calls are done with any slice, array or `Vec` when they return, so they wait for the
/// stream if it is pinned. They do not wait for a `PinnedHostSlice`, which waits when it is next used.
///
/// On a stream that is being captured, the copy runs when the graph is launched. As with cudarc's
/// own copies, both buffers must then still exist.
pub struct Copier {
    pub(super) inner: copy::Copier,
    pub(super) context: Context,
    /// What keeps the context alive. It is last, so that the rest is dropped first.
    pub(super) _owner: Option<Box<dyn Any + Send + Sync>>,
}

/// A copier, with all that its policy needs pinned, started and loaded.
///
/// # Safety
/// `context` must be a `CUcontext` that outlives the copier.
pub unsafe fn load_copier_raw(context: *mut c_void, policy: Policy) -> Result<Copier, Error> {
    // SAFETY: the caller's promise.
    let context = unsafe { Context::from_raw(context) }.map_err(Error::from_cuda)?;
    let copies = Copies::new(context).map_err(Error::from_cuda)?;
    let _current = context.enter().map_err(Error::from_cuda)?;
    let device = context.model().map_err(Error::from_cuda)?;
    let (table, otherwise) = match policy {
        Policy::Always(protocol) => (None, protocol),
        Policy::Tables(tables) => {
            let is_on = !Variable::Mode.is("off");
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
    let mut inner = copy::Copier::new(copies, &device, protocols.chain([otherwise]));
    (inner.table, inner.otherwise) = (table, otherwise);
    Ok(Copier {
        inner,
        context,
        _owner: None,
    })
}

impl Copier {
    /// The table that it follows; `None` if its GPU was not tuned.
    pub fn table(&self) -> Option<&Table> {
        self.inner.table.as_ref()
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

    #[inline]
    fn enter_and_copy(&self, job: &Job) -> Result<Protocol, Error> {
        let _current = self.context.enter().map_err(Error::from_cuda)?;
        self.inner.copy(job).map_err(Error::from_cuda)
    }
}

impl fmt::Debug for Copier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Copier")
            .field("table", &self.inner.table)
            .finish_non_exhaustive()
    }
}
