//! Calls the host kernels that were linked into the program.

use std::ffi::c_void;
use std::sync::{LazyLock, Mutex};

use tuner_core::device::Device;
use tuner_sys::group::Group;

use crate::choice::Choice;
use crate::error::Error;
use crate::kernel::LoadedKernel;
use crate::launch::LaunchTracker;
use crate::launch::arguments::Argument;
use crate::launch::embedded::{Part, Spec, Unit};
use crate::launch::globals::{FindGlobals, Globals, Variable};
use crate::launch::load::{Backend, Executor, Function, Outcome, Variants};
use crate::launch::steps::{Run, buffer_to_clear};

/// The CPU that this process runs on.
pub(crate) fn cpu() -> &'static Device {
    static CPU: LazyLock<Device> = LazyLock::new(|| Device::cpu(tuner_sys::cpu::model()));
    &CPU
}

/// A step's function. Each entry of its array points to one argument's value.
type HostFunction = unsafe extern "C" fn(arguments: *mut *mut c_void);

/// The code of one step, which is linked into the program.
pub struct HostCode(pub HostFunction, pub Option<FindGlobals>);

/// One host kernel on this CPU.
#[derive(Debug)]
pub struct HostLauncher<K: Spec>(LoadedKernel<K, Linked>);

impl<K: Spec<Code = HostCode>> HostLauncher<K> {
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

    /// The length that the workspace with this index needs at `shape`.
    #[inline]
    pub fn workspace(&self, shape: K::Shape, index: usize) -> Result<usize, Error> {
        self.0.workspace(shape, index)
    }

    /// Copies `values` to the global with this index, in every variant.
    ///
    /// # Safety
    /// `T` must be the global's type of element.
    pub unsafe fn set_global<T: Copy>(&self, global: usize, values: &[T]) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        (self.0).with_backend(|it| unsafe { it.globals.set::<K, T>(global, values, write_global) })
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
        let run = |run: &mut Run<HostFunction>, tracker: Option<&'static LaunchTracker>| {
            let mut run = || {
                // SAFETY: the caller's promise.
                _ = run.each_step(std::ptr::null_mut(), |_, function, _, arguments| unsafe {
                    match function {
                        Some(function) => function(arguments.as_mut_ptr()),
                        None => clear(arguments),
                    }
                    Ok(())
                });
            };
            match tracker {
                #[cfg(feature = "recovery")]
                Some(tracker) => tracker.call(K::fields(shape).as_ref(), K::HAS_THREADS, run),
                _ => run(),
            }
            Ok(())
        };
        // SAFETY: the caller's promise.
        unsafe { self.0.launch(shape, arguments, run) }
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

/// Runs a step that clears a buffer, unless that is null.
///
/// # Safety
/// `arguments` must be that step's, and its buffer must be as long as they say.
unsafe fn clear(arguments: &[*mut c_void]) {
    // SAFETY: the caller's promise.
    unsafe {
        let (buffer, bytes) = buffer_to_clear(arguments);
        if !buffer.is_null() {
            buffer.cast::<u8>().write_bytes(0, bytes);
        }
    }
}

/// Writes to a variable that [`Globals`] holds, and that has room for `bytes`.
fn write_global(address: u64, bytes: &[u8]) -> Result<(), Error> {
    // Every `Kernel` that is loaded from the same code has the same variables.
    static WRITING: Mutex<()> = Mutex::new(());
    let _only_writer = tuner_sys::sync::lock(&WRITING);
    let to = std::ptr::with_exposed_provenance_mut(address as usize);
    // SAFETY: the variable has room. Only a launch reads it, whose caller promises that none runs now.
    unsafe { std::ptr::copy_nonoverlapping(bytes.as_ptr(), to, bytes.len()) };
    Ok(())
}

#[derive(Default)]
struct Linked {
    globals: Globals,
    /// The variants that re-tunes added.
    #[cfg(feature = "tune")]
    libraries: Vec<tuner_sys::library::Library>,
}

impl Linked {
    fn add<K: Spec>(&mut self, step: usize, code: &HostCode) -> Outcome<Self> {
        if let Some(find) = code.1 {
            // SAFETY: it was compiled with this step.
            let variables = unsafe { Variable::found_by::<K>(find, step) };
            self.globals.add(variables, write_global)?;
        }
        Ok(Function::plain(code.0))
    }
}

impl Executor for Linked {
    #[cfg(feature = "recovery")]
    fn scope(&self) -> usize {
        0
    }

    #[cfg(feature = "tune")]
    fn load_retuned<K: Spec>(
        &mut self,
        device: &Device,
        part: &tuner_core::packed::Part,
    ) -> Outcome<Self> {
        // SAFETY: every variant has this signature, and the library lives as long as the kernel.
        let (library, function, globals) =
            unsafe { crate::retuned::load_library::<K, _>(device, part) }?;
        self.libraries.push(library);
        self.add::<K>(part.step, &HostCode(function, globals))
    }
}

impl Backend for Linked {
    type Code = HostCode;
    type Function = HostFunction;

    const IS_GPU: bool = false;

    fn load<K: Spec>(
        &mut self,
        _: &Device,
        _: &'static str,
        part: &Part<HostCode>,
    ) -> Outcome<Self> {
        self.add::<K>(part.step, &part.code)
    }

    fn compile<K: Spec>(&mut self, device: &Device, _: &Unit) -> Outcome<Self> {
        let remedy = "install a C and C++ compiler for this target, and build again";
        Err(Error::no_binary(
            K::NAME,
            device,
            K::REMEDY.unwrap_or(remedy),
        ))
    }
}
