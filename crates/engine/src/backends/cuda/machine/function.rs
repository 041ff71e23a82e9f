//! A step's function on a GPU: a kernel in a module, or a host function in a library.

use std::collections::HashMap;

use tuner_core::packed::Part;
use tuner_core::plan::Plan;
use tuner_cuda::driver::{Driver, Function};
use tuner_cuda::operation::CallFunction;
use tuner_sys::library::Library;

use crate::backends::cuda::{call, cubin};
use crate::backends::host::image;
use crate::error::{Error, Result};

/// A loaded function.
pub enum Loaded {
    /// A kernel. Its module is unloaded when it is dropped.
    Kernel(&'static Driver, Function),
    /// A host function, and its library.
    Call(CallFunction, &'static Library),
}

impl Drop for Loaded {
    fn drop(&mut self) {
        if let Self::Kernel(driver, function) = self {
            // SAFETY: the module is loaded, and every launch was waited for.
            _ = unsafe { driver.cuModuleUnload(function.module) };
        }
    }
}

/// Whether a module may have an array in global memory. A few bytes there do not count: NVRTC gives
/// each constant a variable, and CUB has many empty objects.
pub fn has_arrays(image: &[u8]) -> bool {
    const FEW_BYTES: usize = 64;
    if cubin::is_cubin(image) {
        return cubin::global_bytes(image).is_none_or(|bytes| bytes > FEW_BYTES);
    }
    let ptx = String::from_utf8_lossy(image);
    let is_array =
        |line: &str| line.starts_with('.') && line.contains(".global ") && line.contains('[');
    ptx.lines().any(is_array)
}

/// Why a step was not queued.
pub enum Refusal {
    /// The driver refused it.
    Driver(tuner_cuda::Error),
    /// A host function failed, as the text says.
    Call(String),
}

impl From<tuner_cuda::Error> for Refusal {
    fn from(error: tuner_cuda::Error) -> Self {
        Self::Driver(error)
    }
}

/// The libraries of all calls so far, by their symbols. None is ever unloaded: a call often keeps
/// something that it never frees, such as a cuBLAS handle, and would make it anew after each load.
#[derive(Default)]
pub struct Calls(HashMap<String, &'static Library>);

impl Calls {
    /// The host function in `part`.
    pub fn load(&mut self, plan: &Plan, part: &Part) -> Result<Loaded> {
        if !self.0.contains_key(&part.symbol) {
            // SAFETY: this is a worker, where a candidate may do anything.
            let library = unsafe {
                let _needed = call::load_libraries(plan);
                image::load(part.bytes, &std::env::temp_dir())
            };
            let library = library.map_err(|why| {
                Error::Unavailable(format!(
                    "a `call` cannot be loaded, with its libraries: {why}"
                ))
            })?;
            self.0
                .insert(part.symbol.clone(), Box::leak(library.into()));
        }
        let library = self.0[&part.symbol];
        // SAFETY: the signature is the shim's.
        Ok(Loaded::Call(
            unsafe { library.function(&part.symbol) }?,
            library,
        ))
    }
}
