//! Launches CUDA kernels on the driver's raw handles.

mod group;

use std::any::Any;
use std::fmt;

use tuner_core::device::Device;
use tuner_core::target;
use tuner_cuda::Error as CudaError;
use tuner_cuda::context::{Context, Shared};
use tuner_cuda::driver::{Driver, Handle};
use tuner_cuda::nvrtc::{Nvrtc, Program};

use super::selector::{self, CudaCode};
use crate::choice::Choice;
use crate::error::Error;
use crate::kernel::LoadedKernel;
use crate::launch::arguments::Argument;
use crate::launch::embedded::{Image, Spec};
use crate::launch::load::{Backend, Executor, Loaded, Outcome, Variants};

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
        let run = |Shared(function), dims: &_, pointers: &mut _, tracker| {
            // SAFETY: the caller's promise; the function lives as long as `self.selector`.
            let mut launch =
                || unsafe { self.context.driver.launch(function, dims, stream, pointers) };
            match tracker {
                // SAFETY: the caller's promise.
                #[cfg(feature = "recovery")]
                Some(tracker) => unsafe {
                    self.watch
                        .launch(tracker, stream, K::fields(shape).as_ref(), launch)
                },
                _ => launch(),
            }
            .map_err(Error::from_cuda)
        };
        self.selector.launch(shape, arguments, run)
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

/// The modules that one kernel loaded into one context.
struct Modules {
    context: Context,
    loaded: Vec<Shared>,
}

impl Modules {
    fn new(context: Context) -> Self {
        let loaded = Vec::new();
        Self { context, loaded }
    }

    fn load_image(&mut self, device: &Device, image: &[u8], symbol: &str) -> Outcome<Self> {
        // SAFETY: embedded images and NVRTC's are a compiler's whole output.
        let function = unsafe { self.context.driver.load_function(device, image, symbol) }
            .map_err(Error::from_cuda)?;
        self.loaded.push(Shared(function.module));
        Ok(Loaded {
            function: Shared(function.handle),
            resources: function.resources,
        })
    }
}

impl Drop for Modules {
    fn drop(&mut self) {
        let Ok(_current) = self.context.enter() else {
            return;
        };
        let _relaxed = self.context.relax();
        for module in &self.loaded {
            // SAFETY: nothing can launch its function any more.
            _ = unsafe { self.context.driver.cuModuleUnload(module.0) };
        }
    }
}

impl Executor for Modules {
    #[cfg(feature = "recovery")]
    fn scope(&self) -> usize {
        self.context.scope()
    }

    #[cfg(feature = "tune")]
    fn load_retuned(
        &mut self,
        _: &'static str,
        device: &Device,
        binary: &[u8],
        symbol: &str,
    ) -> Outcome<Self> {
        let _current = self.context.enter().map_err(Error::from_cuda)?;
        let _relaxed = self.context.relax();
        self.load_image(device, binary, symbol)
    }
}

impl Backend for Modules {
    type Code = CudaCode;
    type Function = Shared;

    const IS_GPU: bool = true;

    fn load(&mut self, device: &Device, image: &Image<CudaCode>) -> Outcome<Self> {
        self.load_image(device, image.code, image.symbol)
    }

    fn compile<K: Spec>(&mut self, device: &Device, program: usize) -> Outcome<Self> {
        let (kernel, program) = (K::NAME, &K::PROGRAMS[program]);
        let Some(source) = K::SOURCE else {
            let remedy = selector::rebuild_for(device);
            return Err(Error::no_binary(kernel, device, remedy));
        };
        let nvrtc =
            Nvrtc::get().map_err(|remedy| Error::no_binary(kernel, device, remedy.to_string()))?;
        let program = Program {
            files: source.files,
            main: source.main,
            include: source.include,
            flags: source.flags,
            macros: program.macros,
            entry: program.entry,
            target: &target::for_source(device.sm, source.files.iter().map(|&(_, text)| text)),
        };
        let compiled = nvrtc.compile(&program).map_err(|log| Error::Compile {
            kernel,
            log: log.to_string(),
        })?;
        self.load_image(device, &compiled.image, &compiled.symbol)
    }
}
