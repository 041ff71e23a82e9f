//! Calls the host kernels that were linked into the program.

use std::ffi::c_void;

use super::cpu;
use crate::choice::Choice;
use crate::device::Device;
use crate::dims::{LaunchDims, Resources};
use crate::error::Error;
use crate::group::Group;
use crate::launch::arguments::Argument;
use crate::launch::checked::Checked;
use crate::launch::embedded::{Image, Spec};
use crate::launch::live::{Live, Runner};
use crate::launch::load::{Backend, Loaded, Recipe, Variants};

/// What names the CPU among a machine's devices.
pub(super) const CARD: &str = "cpu";

/// A variant. Each entry of its array points to one argument's value.
pub type HostFunction = unsafe extern "C" fn(arguments: *mut *mut c_void);

/// One host kernel on this CPU.
#[derive(Debug)]
pub struct HostLauncher<K: Spec>(Live<K, Linked>);

impl<K: Spec<Code = HostFunction>> HostLauncher<K> {
    /// Finds the variants that this CPU can run.
    pub fn load(variants: Variants) -> Result<Self, Error> {
        Live::load(Linked::default(), cpu::device().clone(), variants).map(Self)
    }

    /// The same on every rank of `group`.
    pub fn load_in_group(group: &dyn Group, variants: Variants) -> Result<Self, Error> {
        Live::load_in_group(Linked::default(), cpu::device(), CARD, variants, group).map(Self)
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
            .launch(shape, arguments, |function, _, pointers, witness| {
                // SAFETY: the caller's promise.
                let mut run = || unsafe { function(pointers.as_mut_ptr()) };
                match witness {
                    #[cfg(feature = "recovery")]
                    Some(witness) => witness.call(K::fields(shape).as_ref(), K::HAS_THREADS, run),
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
        self.0.retune_in_group(group, CARD, shapes, budget)
    }
}

/// The default config on this CPU.
pub fn default_on_host<K: Spec>(shape: K::Shape) -> Result<K::Config, Error> {
    K::default_config(shape, cpu::device()).map_err(|violation| violation.in_kernel(K::NAME))
}

#[derive(Default)]
struct Linked {
    /// The variants that re-tunes added.
    #[cfg(feature = "tune")]
    libraries: Vec<libloading::Library>,
}

impl Runner for Linked {
    #[cfg(feature = "recovery")]
    fn scope(&self) -> usize {
        0
    }

    #[cfg(feature = "tune")]
    fn adopt(
        &mut self,
        kernel: &'static str,
        device: &Device,
        binary: &[u8],
        symbol: &str,
    ) -> Result<Loaded<HostFunction>, Error> {
        let refused = |why: String| Error::no_binary(kernel, device, why);
        // SAFETY: it is the kernel's own source, compiled, and its digest was checked.
        let load = |folder: std::path::PathBuf| unsafe { super::image::load(binary, &folder) };
        // Either may be on a file system that forbids running code.
        let library = load(std::env::temp_dir())
            .or_else(|why| load(crate::cache::folder().ok_or(why)?))
            .map_err(refused)?;
        // SAFETY: every variant has this signature, and the library lives as long as the kernel.
        let function = unsafe { library.get::<HostFunction>(symbol) };
        let function = *function.map_err(|error| refused(error.to_string()))?;
        self.libraries.push(library);
        Ok(Loaded {
            function,
            resources: Resources::default(),
        })
    }
}

impl Backend for Linked {
    type Code = HostFunction;
    type Function = HostFunction;

    fn misfit(device: &Device, target: &str) -> Option<u32> {
        (device.family == target).then_some(0)
    }

    fn check(_: &Device, _: &Resources, _: &LaunchDims) -> Checked<()> {
        Ok(())
    }

    fn load(
        &mut self,
        _: &Device,
        image: &Image<HostFunction>,
    ) -> Result<Loaded<HostFunction>, Error> {
        Ok(Loaded {
            function: image.code,
            resources: image.resources,
        })
    }

    fn compile(&mut self, device: &Device, recipe: &Recipe) -> Result<Loaded<HostFunction>, Error> {
        let remedy = "install a C and C++ compiler for this target, and build again";
        Err(Error::no_binary(recipe.kernel, device, remedy))
    }
}
