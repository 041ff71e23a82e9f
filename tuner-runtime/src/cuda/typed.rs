//! Launches CUDA kernels on cudarc's contexts, streams and buffers.

use std::ptr;
use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaStream, DevicePtr, DevicePtrMut, SyncOnDrop};
use tuner_cuda::Error as CudaError;

use super::launcher::{CudaLauncher, cuda_available};
use super::selector::CudaCode;
use crate::error::Error;
use crate::launch::arguments::Argument;
use crate::launch::embedded::Spec;
use crate::launch::load::Variants;

/// The primary context of GPU number `ordinal`.
///
/// # Errors
/// [`Error::CudaUnavailable`] where there is no driver, and `CudaContext::new` would panic;
/// [`Error::Driver`] where there is no such GPU.
pub fn cuda_context(ordinal: usize) -> Result<Arc<CudaContext>, Error> {
    cuda_available()?;
    CudaContext::new(ordinal).map_err(Error::from_cudarc)
}

/// A buffer in use on a stream. Dropping it after the launch records that use for cudarc.
pub struct Tracked<'a> {
    address: u64,
    len: usize,
    _record: SyncOnDrop<'a>,
}

impl<'a> Tracked<'a> {
    /// Makes `stream` wait for writes to `buffer`.
    #[inline]
    pub fn read<T>(buffer: &'a (impl DevicePtr<T> + ?Sized), stream: &'a CudaStream) -> Self {
        let (address, _record) = buffer.device_ptr(stream);
        Self {
            address,
            len: buffer.len(),
            _record,
        }
    }

    /// Makes `stream` wait for reads and writes of `buffer`.
    #[inline]
    pub fn write<T>(
        buffer: &'a mut (impl DevicePtrMut<T> + ?Sized),
        stream: &'a CudaStream,
    ) -> Self {
        let len = buffer.len();
        let (address, _record) = buffer.device_ptr_mut(stream);
        Self {
            address,
            len,
            _record,
        }
    }

    /// The buffer as an argument.
    #[inline]
    pub fn argument(&self) -> Argument<'_> {
        Argument::Buffer {
            pointer: ptr::without_provenance_mut(self.address as usize),
            len: Some(self.len),
        }
    }

    /// An optional buffer as an argument.
    #[inline]
    pub fn or_null(buffer: Option<&Self>) -> Argument<'_> {
        buffer.map_or(Argument::NULL, Self::argument)
    }
}

impl<K: Spec<Code = CudaCode>> CudaLauncher<K> {
    /// Loads `variants` for the context's device.
    pub fn load(context: &Arc<CudaContext>, variants: Variants) -> Result<Self, Error> {
        // SAFETY: the launcher keeps the context alive.
        let mut launcher = unsafe { Self::load_raw(context.cu_ctx().cast(), variants) }?;
        launcher._owner = Some(Box::new(Arc::clone(context)));
        Ok(launcher)
    }

    /// The same on every rank of `group`.
    pub fn load_in_group(
        context: &Arc<CudaContext>,
        group: &dyn crate::Group,
        variants: Variants,
    ) -> Result<Self, Error> {
        // SAFETY: the launcher keeps the context alive.
        let mut launcher =
            unsafe { Self::load_raw_in_group(context.cu_ctx().cast(), group, variants) }?;
        launcher._owner = Some(Box::new(Arc::clone(context)));
        Ok(launcher)
    }

    /// Refuses a stream of another context. It must come before any buffer is tracked.
    #[inline]
    pub fn check_stream(&self, stream: &CudaStream) -> Result<(), Error> {
        if stream.context().cu_ctx().cast() == self.context() {
            Ok(())
        } else {
            Err(Error::WrongContext { kernel: K::NAME })
        }
    }

    /// Queues on `stream` the copies of `values` to the global with this index, in every variant.
    ///
    /// # Safety
    /// `T` must be the global's type of element.
    pub unsafe fn set_global<T: Copy>(
        &self,
        stream: &CudaStream,
        global: usize,
        values: &[T],
    ) -> Result<(), Error> {
        self.check_stream(stream)?;
        // SAFETY: the caller's promise, and the stream was just checked.
        unsafe { self.set_global_raw(stream.cu_stream().cast(), global, values) }
    }

    /// Queues the kernel on `stream`.
    ///
    /// # Safety
    /// `stream` must have passed [`Self::check_stream`], `arguments` must be the kernel's, and the
    /// kernel must be sound for them.
    #[inline]
    pub unsafe fn launch<const N: usize>(
        &self,
        stream: &CudaStream,
        shape: K::Shape,
        arguments: &[Argument; N],
    ) -> Result<(), Error> {
        // This also reports a wait that failed while the buffers were tracked.
        let bound = stream.context().bind_to_thread();
        bound.map_err(|error| self.record_error(CudaError::Driver(error.0 as u32)))?;
        // SAFETY: the caller's promise.
        unsafe { self.launch_in_context(stream.cu_stream().cast(), shape, arguments) }
    }
}
