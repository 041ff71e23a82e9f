//! Calls the host kernels that were linked into the program.

use std::ffi::c_void;

use super::cpu;
use crate::choice::Choice;
use crate::device::Device;
use crate::dims::{LaunchDims, Resources};
use crate::error::Error;
use crate::launch::arguments::Argument;
use crate::launch::checked::Checked;
use crate::launch::embedded::{Image, Spec};
use crate::launch::load::{Backend, Loaded, Recipe, Variants};
use crate::launch::selector::Selector;

/// A variant. Each entry of its array points to one argument's value.
pub type HostFunction = unsafe extern "C" fn(arguments: *mut *mut c_void);

/// One host kernel on this CPU.
#[derive(Debug)]
pub struct HostLauncher<K: Spec>(Selector<K, Linked>);

impl<K: Spec<Code = HostFunction>> HostLauncher<K> {
    /// Finds the variants that this CPU can run.
    pub fn load(variants: Variants) -> Result<Self, Error> {
        Selector::load(&mut Linked, cpu::device().clone(), variants).map(Self)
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
        self.0.launch(shape, arguments, |function, _, pointers| {
            // SAFETY: the caller's promise.
            unsafe { function(pointers.as_mut_ptr()) };
            Ok(())
        })
    }
}

/// The default config on this CPU.
pub fn default_on_host<K: Spec>(shape: K::Shape) -> Result<K::Config, Error> {
    K::default_config(shape, cpu::device()).map_err(|violation| violation.in_kernel(K::NAME))
}

struct Linked;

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
