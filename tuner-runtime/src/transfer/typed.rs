//! Copies on cudarc's contexts, streams and buffers.

use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaStream, DevicePtr, DevicePtrMut, DeviceRepr, HostSlice};
use tuner_core::transfer::Protocol;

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
        self.check(stream, from.len(), to.len())?;
        // SAFETY: both buffers are long enough, and their guards record their use on this stream.
        unsafe {
            let (from, _read) = from.stream_synced_slice(stream);
            let (to, _written) = to.device_ptr_mut(stream);
            let stream = stream.cu_stream().cast();
            self.to_device_raw(stream, from.as_ptr().cast(), to, size_of_val(from))
        }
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
        self.check(stream, from.len(), to.len())?;
        let bytes = from.len() * size_of::<T>();
        // SAFETY: both buffers are long enough, and their guards record their use on this stream.
        unsafe {
            let (from, _read) = from.device_ptr(stream);
            let (to, _written) = to.stream_synced_mut_slice(stream);
            let stream = stream.cu_stream().cast();
            self.to_host_raw(stream, from, to.as_mut_ptr().cast(), bytes)
        }
    }

    #[inline]
    fn check(&self, stream: &CudaStream, needed: usize, len: usize) -> Result<(), Error> {
        if stream.context().cu_ctx().cast() != self.context.handle() {
            return Err(Error::WrongContext { kernel: NAME });
        }
        if len < needed {
            return Err(Error::BufferTooShort {
                kernel: NAME,
                argument: "to",
                len,
                needed,
            });
        }
        // The buffers' guards need the context, as in cudarc's own copies.
        (stream.context().bind_to_thread()).map_err(Error::from_cudarc)
    }
}
