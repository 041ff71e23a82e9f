//! The code that one CUDA kernel has loaded into one context.

use std::collections::HashMap;

use tuner_core::device::Device;
use tuner_cuda::context::{Context, Shared};
use tuner_cuda::driver::Handle;
use tuner_cuda::nvrtc::Nvrtc;
use tuner_cuda::operation::{self, CallFunction, Operations};
use tuner_cuda::source::Program;

use super::selector::{self, CudaCode};
use crate::error::Error;
use crate::launch::embedded::{Part, Spec, Unit};
use crate::launch::globals::{FindGlobals, Globals, Variable};
use crate::launch::load::{Backend, Executor, Function, Outcome};
use crate::launch::steps::Action;

/// What a step runs.
#[derive(Clone, Copy)]
pub(super) enum CudaFunction {
    Kernel(Shared),
    Call(CallFunction),
}

/// The modules that one kernel loaded into one context.
pub(super) struct Modules {
    context: Context,
    loaded: Vec<Shared>,
    /// By the address of their embedded code, and their symbol. Variants share some steps.
    embedded: HashMap<(usize, &'static str), Function<CudaFunction>>,
    globals: Globals,
    /// The libraries of the calls that re-tunes added.
    #[cfg(feature = "tune")]
    libraries: Vec<tuner_sys::library::Library>,
}

/// Queues a copy of `bytes` to `address`.
///
/// # Safety
/// The range and the stream must be the current context's. `bytes` must be in pageable memory, which
/// the driver has read when the call returns.
unsafe fn upload(address: u64, bytes: &[u8], stream: Handle) -> tuner_cuda::Result {
    let (from, len) = (bytes.as_ptr().cast(), bytes.len());
    // SAFETY: the caller's promise.
    unsafe { Operations::load()?.cuMemcpyHtoDAsync_v2(address, from, len, stream) }
}

impl Modules {
    pub fn new(context: Context) -> Self {
        Self {
            context,
            loaded: Vec::new(),
            embedded: HashMap::new(),
            globals: Globals::default(),
            #[cfg(feature = "tune")]
            libraries: Vec::new(),
        }
    }

    /// Queues the copies of `values` to every variant's `global`.
    ///
    /// # Safety
    /// As for [`Globals::set`]. `stream` must be the context's, which must be current.
    pub unsafe fn set_global<K: Spec, T: Copy>(
        &mut self,
        stream: Handle,
        global: usize,
        values: &[T],
    ) -> Result<(), Error> {
        // SAFETY: the caller's promise; the bytes are in the copy that `Globals` keeps.
        unsafe {
            let write = |to, bytes: &[u8]| upload(to, bytes, stream).map_err(Error::from_cuda);
            self.globals.set::<K, T>(global, values, write)
        }
    }

    fn add_variables(&mut self, variables: Vec<Variable>) -> Result<(), Error> {
        let stream = std::ptr::null_mut();
        // SAFETY: the variables are this context's, and the bytes are in the copy that `Globals` keeps.
        let write = |to, bytes: &[u8]| unsafe {
            upload(to, bytes, stream)?;
            Operations::load()?.cuStreamSynchronize(stream)
        };
        (self.globals).add(variables, |to, bytes| {
            write(to, bytes).map_err(Error::from_cuda)
        })
    }

    fn load_kernel<K: Spec>(
        &mut self,
        device: &Device,
        step: usize,
        image: &[u8],
        symbol: &str,
    ) -> Outcome<Self> {
        // SAFETY: embedded images and NVRTC's are a compiler's whole output.
        let function = unsafe { self.context.driver.load_function(device, image, symbol) }
            .map_err(Error::from_cuda)?;
        self.loaded.push(Shared(function.module));
        let mut variables = Vec::new();
        for &global in K::STEPS[step].globals {
            // SAFETY: the module was just loaded.
            let found = unsafe { operation::global(function.module, image, K::GLOBALS[global].1) };
            variables.extend(
                found
                    .map_err(Error::from_cuda)?
                    .map(|(address, bytes)| Variable {
                        global,
                        address,
                        bytes: bytes as usize,
                    }),
            );
        }
        self.add_variables(variables)?;
        Ok(Function {
            function: CudaFunction::Kernel(Shared(function.handle)),
            resources: function.resources,
        })
    }

    fn load_call<K: Spec>(
        &mut self,
        step: usize,
        function: CallFunction,
        globals: Option<FindGlobals>,
    ) -> Outcome<Self> {
        if let Some(find) = globals {
            // SAFETY: it was compiled with this step.
            self.add_variables(unsafe { Variable::found_by::<K>(find, step) })?;
        }
        Ok(Function::plain(CudaFunction::Call(function)))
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
    fn load_retuned<K: Spec>(
        &mut self,
        device: &Device,
        part: &tuner_core::packed::Part,
    ) -> Outcome<Self> {
        let _current = self.context.enter().map_err(Error::from_cuda)?;
        let _relaxed = self.context.relax();
        if part.host.is_none() {
            return self.load_kernel::<K>(device, part.step, part.bytes, &part.symbol);
        }
        // SAFETY: every call has this signature, and the library lives as long as the kernel.
        let (library, function, globals) =
            unsafe { crate::retuned::load_library::<K, _>(device, part) }?;
        self.libraries.push(library);
        self.load_call::<K>(part.step, function, globals)
    }
}

impl Backend for Modules {
    type Code = CudaCode;
    type Function = CudaFunction;

    const IS_GPU: bool = true;

    fn load<K: Spec>(
        &mut self,
        device: &Device,
        _: &'static str,
        part: &Part<CudaCode>,
    ) -> Outcome<Self> {
        let image = match part.code {
            CudaCode::Module(image) => image,
            CudaCode::Call(call, globals) => return self.load_call::<K>(part.step, call, globals),
        };
        let name = (image.as_ptr().addr(), part.symbol);
        let mut function = match self.embedded.get(&name) {
            Some(&known) => known,
            None => self.load_kernel::<K>(device, part.step, image, part.symbol)?,
        };
        self.embedded.insert(name, function);
        function.resources.dynamic_shared = part.resources.dynamic_shared;
        Ok(function)
    }

    fn compile<K: Spec>(&mut self, device: &Device, unit: &Unit) -> Outcome<Self> {
        let kernel = K::NAME;
        let Some(source) = K::SOURCE.filter(|_| K::STEPS[unit.step].action != Action::Call) else {
            let remedy = selector::rebuild_for::<K>(device);
            return Err(Error::no_binary(kernel, device, remedy));
        };
        let nvrtc =
            Nvrtc::get().map_err(|remedy| Error::no_binary(kernel, device, remedy.to_string()))?;
        let program = Program {
            files: source.files,
            main: unit.source.unwrap_or(source.main),
            include: source.include,
            flags: unit.flags.unwrap_or(source.flags),
            macros: unit.macros,
            toolkit_macros: source.toolkit_macros,
            outside_macros: source.outside_macros,
            entries: &[unit.entry],
            ..Program::default()
        };
        let compiled = nvrtc.compile_for_device(&program, device.sm);
        let compiled = compiled.map_err(|log| Error::Compile {
            kernel,
            log: log.to_string(),
        })?;
        self.load_kernel::<K>(device, unit.step, &compiled.image, &compiled.symbols[0])
    }
}
