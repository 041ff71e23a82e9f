//! Copies on cudarc's contexts, streams and buffers.

use std::sync::Arc;

use cudarc::driver::{
    CudaContext, CudaStream, DevicePtr, DevicePtrMut, DeviceRepr, HostSlice, SyncOnDrop,
};
use tuner_core::transfer::{Direction, Protocol};
use tuner_cuda::copy::Job;

use super::copier::{Copier, Policy, load_copier_raw};
use crate::error::Error;

const NAME: &str = "transfer";

/// A copier in `context`, with all that its policy needs pinned, started and loaded.
pub fn load_copier(context: &Arc<CudaContext>, policy: Policy) -> Result<Copier, Error> {
    // SAFETY: the copier keeps the context alive.
    let mut copier = unsafe { load_copier_raw(context.cu_ctx().cast(), policy) }?;
    copier._owner = Some(Box::new(Arc::clone(context)));
    Ok(copier)
}

impl Copier {
    /// Copies all of `from` to the start of `to`, in order on `stream`.
    ///
    /// # Errors
    /// [`Error::BufferTooShort`], [`Error::WrongContext`] or [`Error::Driver`].
    #[inline]
    pub fn to_device<T: DeviceRepr>(
        &self,
        stream: &CudaStream,
        from: &(impl HostSlice<T> + ?Sized),
        to: &mut impl DevicePtrMut<T>,
    ) -> Result<Protocol, Error> {
        self.bind(stream)?;
        // SAFETY: the slice is used only on this stream.
        let (from, read) = unsafe { from.stream_synced_slice(stream) };
        check_lengths(from.len(), to.len())?;
        let (to, _written) = to.device_ptr_mut(stream);
        let job = Job {
            direction: Direction::ToDevice,
            host: from.as_ptr().cast_mut().cast(),
            device: to,
            bytes: size_of_val(from),
            stream: stream.cu_stream().cast(),
        };
        self.copy_borrowed(&job, read)
    }

    /// Copies all of `from` to the start of `to`, in order on `stream`.
    ///
    /// # Errors
    /// [`Error::BufferTooShort`], [`Error::WrongContext`] or [`Error::Driver`].
    #[inline]
    pub fn to_host<T: DeviceRepr>(
        &self,
        stream: &CudaStream,
        from: &impl DevicePtr<T>,
        to: &mut (impl HostSlice<T> + ?Sized),
    ) -> Result<Protocol, Error> {
        self.bind(stream)?;
        // SAFETY: the slice is used only on this stream.
        let (to, written) = unsafe { to.stream_synced_mut_slice(stream) };
        let len = from.len();
        check_lengths(len, to.len())?;
        let (from, _read) = from.device_ptr(stream);
        let job = Job {
            direction: Direction::ToHost,
            host: to.as_mut_ptr().cast(),
            device: from,
            bytes: len * size_of::<T>(),
            stream: stream.cu_stream().cast(),
        };
        self.copy_borrowed(&job, written)
    }

    /// Makes the context current. The buffers' guards need it, as in cudarc's own copies.
    #[inline]
    fn bind(&self, stream: &CudaStream) -> Result<(), Error> {
        if stream.context().cu_ctx().cast() != self.context.handle() {
            return Err(Error::WrongContext { kernel: NAME });
        }
        (stream.context().bind_to_thread()).map_err(Error::from_cudarc)
    }

    /// Copies, so that no use of the host memory after the end of its borrow can overlap the copy.
    /// `guard` came with that memory.
    #[inline]
    fn copy_borrowed(&self, job: &Job, mut guard: SyncOnDrop) -> Result<Protocol, Error> {
        let copies = &self.inner.copies;
        // A copy that fails may have queued a part of its work.
        let copied = self.inner.copy(job);
        // The owner of such an event waits for it before any use. The guard itself would record it
        // only in a context with several streams.
        let is_recorded = match &mut guard {
            SyncOnDrop::Record(target @ Some(_)) if !copies.may_be_capturing(job) => {
                (target.take()).is_some_and(|(event, stream)| event.record(stream).is_ok())
            }
            _ => false,
        };
        let waited = match is_recorded {
            true => Ok(()),
            false => copies.wait_for_host_memory(job),
        };
        (copied.and_then(|protocol| waited.map(|()| protocol))).map_err(Error::from_cuda)
    }
}

/// The host's length must be its slice's, since any safe code can implement `HostSlice::len`.
#[inline]
fn check_lengths(needed: usize, len: usize) -> Result<(), Error> {
    if len < needed {
        return Err(Error::BufferTooShort {
            kernel: NAME,
            argument: "to",
            len,
            needed,
        });
    }
    Ok(())
}
