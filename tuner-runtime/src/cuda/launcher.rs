//! Launches CUDA kernels on the driver's raw handles.

mod group;

use std::any::Any;
use std::fmt;

use tuner_cuda::Error as CudaError;
use tuner_cuda::context::Context;
use tuner_cuda::driver::{Driver, Handle};

use super::modules::Modules;
use super::queue::Queue;
use super::selector::CudaCode;
use crate::choice::Choice;
use crate::error::Error;
use crate::kernel::LoadedKernel;
use crate::launch::arguments::Argument;
use crate::launch::embedded::Spec;
use crate::launch::load::Variants;
use crate::launch::steps::Run;

/// Checks that the machine has a CUDA driver and a GPU.
///
/// cudarc panics where there is no driver, so call this before it.
///
/// # Errors
/// [`Error::CudaUnavailable`], which says what is missing.
pub fn cuda_available() -> Result<(), Error> {
    Driver::get().map(drop).map_err(Error::from_cuda)
}

/// One CUDA kernel in one context.
pub struct CudaLauncher<K: Spec> {
    selector: LoadedKernel<K, Modules>,
    context: Context,
    queue: Queue,
    /// It is dropped after the modules, whose unloading waits for their launches.
    #[cfg(feature = "recovery")]
    watch: super::watch::Watch,
    /// What keeps the context alive. It is last, so that the modules are unloaded first.
    pub(super) _owner: Option<Box<dyn Any + Send + Sync>>,
}

impl<K: Spec<Code = CudaCode>> CudaLauncher<K> {
    /// Loads `variants` for the context's device.
    ///
    /// # Safety
    /// `context` must be a `CUcontext` that outlives the launcher.
    pub unsafe fn load_raw(context: Handle, variants: Variants) -> Result<Self, Error> {
        // SAFETY: the caller's promise.
        let context = unsafe { Context::from_raw(context) }.map_err(Error::from_cuda)?;
        let _current = context.enter().map_err(Error::from_cuda)?;
        let device = context.model().map_err(Error::from_cuda)?;
        Self::new(
            LoadedKernel::load(Modules::new(context), device, variants)?,
            context,
        )
    }

    fn new(selector: LoadedKernel<K, Modules>, context: Context) -> Result<Self, Error> {
        Ok(Self {
            selector,
            context,
            queue: Queue::new::<K>(context)?,
            #[cfg(feature = "recovery")]
            watch: super::watch::Watch::new(context)?,
            _owner: None,
        })
    }

    /// The config that a launch at `shape` runs.
    #[inline(always)]
    pub fn choice(&self, shape: K::Shape) -> Result<Choice<K::Config>, Error> {
        self.selector.choice(shape)
    }

    /// The length that the workspace with this index needs at `shape`.
    #[inline]
    pub fn workspace(&self, shape: K::Shape, index: usize) -> Result<usize, Error> {
        self.selector.workspace(shape, index)
    }

    /// Queues on `stream` the copies of `values` to the global with this index, in every variant.
    ///
    /// # Safety
    /// `stream` must be a `CUstream` of the kernel's context, and `T` the global's type of element.
    pub unsafe fn set_global_raw<T: Copy>(
        &self,
        stream: Handle,
        global: usize,
        values: &[T],
    ) -> Result<(), Error> {
        let _current = self.context.enter().map_err(Error::from_cuda)?;
        // SAFETY: the caller's promise.
        (self.selector).with_backend(|it| unsafe { it.set_global::<K, T>(stream, global, values) })
    }

    /// The context that the kernel was loaded into.
    #[inline]
    pub fn context(&self) -> Handle {
        self.context.handle()
    }

    /// Queues the kernel on `stream`, and leaves the thread's current context as it was.
    ///
    /// # Safety
    /// `stream` must be a `CUstream` of the kernel's context, `arguments` must be the kernel's, and
    /// the kernel must be sound for them.
    #[inline]
    pub unsafe fn launch_raw<const N: usize>(
        &self,
        stream: Handle,
        shape: K::Shape,
        arguments: &[Argument; N],
    ) -> Result<(), Error> {
        let _current = self
            .context
            .enter()
            .map_err(|error| self.record_error(error))?;
        // SAFETY: the caller's promise.
        unsafe { self.launch_in_context(stream, shape, arguments) }
    }

    /// # Safety
    /// As for [`Self::launch_raw`], and the kernel's context must be current.
    #[inline]
    pub(super) unsafe fn launch_in_context<const N: usize>(
        &self,
        stream: Handle,
        shape: K::Shape,
        arguments: &[Argument; N],
    ) -> Result<(), Error> {
        let run = |run: &mut Run<_>, tracker| {
            // SAFETY: the caller's promise; the functions live as long as `self.selector`.
            let mut launch = || unsafe { self.queue.run::<K>(stream, run) };
            match tracker {
                // SAFETY: the caller's promise.
                #[cfg(feature = "recovery")]
                Some(tracker) => unsafe {
                    self.watch
                        .launch(tracker, stream, K::fields(shape).as_ref(), launch)
                },
                _ => launch(),
            }
        };
        // SAFETY: the caller's promise.
        unsafe { self.selector.launch(shape, arguments, run) }
    }

    /// Converts `error`. If it is a kernel's fault, the variants in flight first become suspects.
    #[cold]
    pub(super) fn record_error(&self, error: CudaError) -> Error {
        #[cfg(feature = "recovery")]
        self.watch.note_error(&error);
        Error::from_cuda(error)
    }

    /// Starts to tune for `shapes`.
    #[cfg(feature = "tune")]
    pub fn retune(
        &self,
        shapes: &[K::Shape],
        budget: std::time::Duration,
    ) -> Result<crate::Retuning, Error> {
        self.selector.retune(shapes, budget)
    }
}

impl<K: Spec> fmt::Debug for CudaLauncher<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.selector.fmt(f)
    }
}
