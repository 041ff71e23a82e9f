//! Calls the host kernels that were linked into the program.

use std::ffi::c_void;
use std::sync::LazyLock;

use tuner_core::device::Device;
use tuner_sys::group::Group;

use crate::choice::Choice;
use crate::error::Error;
use crate::kernel::LoadedKernel;
use crate::launch::arguments::Argument;
use crate::launch::embedded::{Image, Spec};
use crate::launch::load::{Backend, Executor, Loaded, Outcome, Variants};

/// The CPU that this process runs on.
pub(crate) fn cpu() -> &'static Device {
    static CPU: LazyLock<Device> = LazyLock::new(|| Device::cpu(tuner_sys::cpu::model()));
    &CPU
}

/// A variant. Each entry of its array points to one argument's value.
pub type HostFunction = unsafe extern "C" fn(arguments: *mut *mut c_void);

/// One host kernel on this CPU.
#[derive(Debug)]
pub struct HostLauncher<K: Spec>(LoadedKernel<K, Linked>);

impl<K: Spec<Code = HostFunction>> HostLauncher<K> {
    /// Finds the variants that this CPU can run.
    pub fn load(variants: Variants) -> Result<Self, Error> {
        LoadedKernel::load(Linked::default(), cpu().clone(), variants).map(Self)
    }

    /// The same on every rank of `group`.
    pub fn load_in_group(group: &dyn Group, variants: Variants) -> Result<Self, Error> {
        LoadedKernel::load_in_group(Linked::default(), cpu(), Device::CPU_ID, variants, group)
            .map(Self)
    }

    /// The config that a launch at `shape` runs.
    #[inline(always)]
    pub fn choice(&self, shape: K::Shape) -> Result<Choice<K::Config>, Error> {
        self.0.choice(shape)
    }

    /// Runs the kernel on this thread.
    ///
    /// # Safety
    /// `arguments` must be the kernel's, and the kernel must be sound for them.
    #[inline]
    pub unsafe fn launch<const N: usize>(
        &self,
        shape: K::Shape,
        arguments: &[Argument; N],
    ) -> Result<(), Error> {
        self.0
            .launch(shape, arguments, |function, _, pointers, tracker| {
                // SAFETY: the caller's promise.
                let mut run = || unsafe { function(pointers.as_mut_ptr()) };
                match tracker {
                    #[cfg(feature = "recovery")]
                    Some(tracker) => tracker.call(K::fields(shape).as_ref(), K::HAS_THREADS, run),
                    _ => run(),
                }
                Ok(())
            })
    }

    /// Starts to tune for `shapes`.
    #[cfg(feature = "tune")]
    pub fn retune(
        &self,
        shapes: &[K::Shape],
        budget: std::time::Duration,
    ) -> Result<crate::Retuning, Error> {
        self.0.retune(shapes, budget)
    }

    /// Tunes for `shapes` on every rank of `group`.
    #[cfg(feature = "tune")]
    pub fn retune_in_group(
        &self,
        group: &dyn Group,
        shapes: &[K::Shape],
        budget: std::time::Duration,
    ) -> Result<(), Error> {
        self.0
            .retune_in_group(group, Device::CPU_ID, shapes, budget)
    }
}

/// The default config on this CPU.
pub fn default_on_host<K: Spec>(shape: K::Shape) -> Result<K::Config, Error> {
    K::default_config(shape, cpu()).map_err(|violation| violation.in_kernel(K::NAME))
}

#[derive(Default)]
struct Linked {
    /// The variants that re-tunes added.
    #[cfg(feature = "tune")]
    libraries: Vec<tuner_sys::library::Library>,
}

impl Executor for Linked {
    #[cfg(feature = "recovery")]
    fn scope(&self) -> usize {
        0
    }

    #[cfg(feature = "tune")]
    fn load_retuned(
        &mut self,
        kernel: &'static str,
        device: &Device,
        binary: &[u8],
        symbol: &str,
    ) -> Outcome<Self> {
        let refused =
            |why: &dyn std::fmt::Display| Error::no_binary(kernel, device, why.to_string());
        // SAFETY: it is the kernel's own source, compiled, and its digest was checked.
        let load = |folder: std::path::PathBuf| unsafe {
            tuner_engine::backends::host::image::load(binary, &folder)
        };
        // Either may be on a file system that forbids running code.
        let library = load(std::env::temp_dir())
            .or_else(|why| load(tuner_sys::cache::folder().ok_or(why)?))
            .map_err(|why| refused(&why))?;
        // SAFETY: every variant has this signature, and the library lives as long as the kernel.
        let function = unsafe { library.function::<HostFunction>(symbol) };
        let function = function.map_err(|why| refused(&why))?;
        self.libraries.push(library);
        Ok(Loaded {
            function,
            resources: Default::default(),
        })
    }
}

impl Backend for Linked {
    type Code = HostFunction;
    type Function = HostFunction;

    const IS_GPU: bool = false;

    fn load(&mut self, _: &Device, image: &Image<HostFunction>) -> Outcome<Self> {
        Ok(Loaded {
            function: image.code,
            resources: image.resources,
        })
    }

    fn compile<K: Spec>(&mut self, device: &Device, _: usize) -> Outcome<Self> {
        let remedy = "install a C and C++ compiler for this target, and build again";
        Err(Error::no_binary(K::NAME, device, remedy))
    }
}
