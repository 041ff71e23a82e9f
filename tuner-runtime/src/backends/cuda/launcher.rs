//! Launches CUDA kernels on the driver's raw handles.

use std::any::Any;
use std::fmt;
use std::ptr::null_mut;

use super::driver::{Driver, DriverError, Handle, output};
use super::nvrtc::{Nvrtc, Program};
use super::selector::{self, CudaCode};
use crate::choice::Choice;
use crate::device::Device;
use crate::dims::{LaunchDims, Resources};
use crate::error::Error;
use crate::launch::arguments::Argument;
use crate::launch::checked::Checked;
use crate::launch::embedded::{Image, Spec};
use crate::launch::load::{Backend, Loaded, Recipe, Variants};
use crate::launch::selector::Selector;

/// Checks that the machine has a CUDA driver and a GPU.
///
/// cudarc panics where there is no driver, so call this before it.
///
/// # Errors
/// [`Error::CudaUnavailable`], which says what is missing.
pub fn cuda_available() -> Result<(), Error> {
    driver().map(drop)
}

fn driver() -> Result<&'static Driver, Error> {
    Driver::get().map_err(|reason| Error::CudaUnavailable { reason })
}

impl DriverError {
    pub(crate) fn public(self) -> Error {
        Error::Driver {
            code: self.0,
            fatal: self.is_fatal(),
        }
    }
}

/// One CUDA kernel in one context.
pub struct CudaLauncher<K: Spec> {
    selector: Selector<K, Modules>,
    modules: Modules,
    /// What keeps the context alive. It is last, so that the modules are unloaded first.
    pub(super) _owner: Option<Box<dyn Any + Send + Sync>>,
}

impl<K: Spec<Code = CudaCode>> CudaLauncher<K> {
    /// Loads `variants` for the context's device.
    ///
    /// # Safety
    /// `context` must be a `CUcontext` that outlives the launcher.
    pub unsafe fn load_raw(context: Handle, variants: Variants) -> Result<Self, Error> {
        let driver = driver()?;
        let mut modules = Modules {
            driver,
            context: Shared(context),
            loaded: Vec::new(),
        };
        let _current = modules.enter()?;
        // SAFETY: the call only writes its result.
        let device = output(|device| unsafe { driver.cuCtxGetDevice(device) })
            .and_then(|device| driver.identify(device))
            .map_err(DriverError::public)?;
        let selector = Selector::load(&mut modules, device, variants)?;
        Ok(Self {
            selector,
            modules,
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
        self.modules.context.0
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
        let _current = self.modules.enter()?;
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
        self.selector
            .launch(shape, arguments, |Shared(function), dims, pointers| {
                // SAFETY: the caller's promise; the function lives as long as `self.modules`.
                unsafe { self.modules.driver.launch(function, dims, stream, pointers) }
                    .map_err(DriverError::public)
            })
    }
}

impl<K: Spec> fmt::Debug for CudaLauncher<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.selector.fmt(f)
    }
}

/// A context, module or function.
#[derive(Clone, Copy)]
struct Shared(Handle);

// SAFETY: the driver lets any thread use these handles.
unsafe impl Send for Shared {}
// SAFETY: and several at once.
unsafe impl Sync for Shared {}

/// The modules that one kernel loaded into one context.
struct Modules {
    driver: &'static Driver,
    context: Shared,
    loaded: Vec<Shared>,
}

/// Gives the thread its former context back, when dropped.
struct Pushed(&'static Driver);

impl Drop for Pushed {
    fn drop(&mut self) {
        // SAFETY: it pops what `Modules::enter` pushed.
        _ = unsafe { self.0.cuCtxPopCurrent_v2(&mut null_mut()) };
    }
}

impl Modules {
    /// Makes the context current for as long as the result lives.
    #[inline]
    fn enter(&self) -> Result<Option<Pushed>, Error> {
        // SAFETY: the call only writes its result.
        if output(|current| unsafe { self.driver.cuCtxGetCurrent(current) }) == Ok(self.context.0) {
            return Ok(None);
        }
        // SAFETY: the context outlives the launcher.
        unsafe { self.driver.cuCtxPushCurrent_v2(self.context.0) }.map_err(DriverError::public)?;
        Ok(Some(Pushed(self.driver)))
    }

    fn load_image(
        &mut self,
        device: &Device,
        image: &[u8],
        symbol: &str,
    ) -> Result<Loaded<Shared>, Error> {
        // SAFETY: embedded images and NVRTC's are a compiler's whole output.
        let function = unsafe { self.driver.load_function(device, image, symbol) }
            .map_err(DriverError::public)?;
        self.loaded.push(Shared(function.module));
        Ok(Loaded {
            function: Shared(function.handle),
            resources: function.resources,
        })
    }
}

impl Drop for Modules {
    fn drop(&mut self) {
        let Ok(_current) = self.enter() else { return };
        for module in &self.loaded {
            // SAFETY: nothing can launch its function any more.
            _ = unsafe { self.driver.cuModuleUnload(module.0) };
        }
    }
}

impl Backend for Modules {
    type Code = CudaCode;
    type Function = Shared;

    fn misfit(device: &Device, target: &str) -> Option<u32> {
        selector::misfit(device, target)
    }

    fn check(device: &Device, resources: &Resources, dims: &LaunchDims) -> Checked<()> {
        selector::check(device, resources, dims)
    }

    fn load(&mut self, device: &Device, image: &Image<CudaCode>) -> Result<Loaded<Shared>, Error> {
        self.load_image(device, image.code, image.symbol)
    }

    fn compile(&mut self, device: &Device, recipe: &Recipe) -> Result<Loaded<Shared>, Error> {
        let Recipe {
            kernel,
            macros,
            entry,
            ..
        } = *recipe;
        let Some(source) = recipe.source else {
            return Err(Error::no_binary(
                kernel,
                device,
                selector::rebuild_for(device),
            ));
        };
        let nvrtc = Nvrtc::get().map_err(|remedy| Error::no_binary(kernel, device, remedy))?;
        let program = Program {
            files: source.files,
            main: source.main,
            include: source.include,
            flags: source.flags,
            macros,
            entry,
            target: &format!("sm_{}", device.sm),
        };
        let compiled = nvrtc
            .compile(&program)
            .map_err(|log| Error::Compile { kernel, log })?;
        self.load_image(device, &compiled.image, &compiled.symbol)
    }
}
