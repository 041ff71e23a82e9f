//! The CPU as a machine to measure on.

mod peers;

use std::ffi::c_void;
use std::ptr::copy_nonoverlapping;
use std::time::Instant;

use tuner_core::device::Device;
use tuner_core::packed::Part;
use tuner_core::plan::Plan;
use tuner_sys::library::Library;
use tuner_sys::memory::Mapping;

use super::{image, object};
use crate::bench::PeerMemory;
use crate::bench::machine::{Address, Call, Globals, Machine, Routine, Task, Timing, Transfer};
use crate::error::{Error, OrUnavailable, Result};

/// A sample repeats a shorter call up to about this time, to dwarf the clock's own cost.
const SAMPLE_US: f64 = 100.0;

/// This process's CPU and memory.
#[derive(Default)]
pub struct Cpu {
    mappings: Vec<Mapping>,
    support: Option<(Library, Vec<unsafe extern "C" fn(Task)>)>,
}

/// A kernel in a loaded library.
pub struct Function {
    entry: unsafe extern "C" fn(*mut *mut c_void),
    library: Library,
}

fn load_library(image: &[u8]) -> Result<Library> {
    // SAFETY: this is a worker, where a candidate may do anything.
    unsafe { image::load(image, &std::env::temp_dir()) }
}

/// The `count` globals of `part`, which was loaded as `library`.
pub fn globals_in(library: &Library, part: &Part, count: usize) -> Result<Globals> {
    let mut table = vec![[0u64; 2]; count];
    // SAFETY: the signature is the shim's, which writes two words for each global.
    unsafe {
        let find: unsafe extern "C" fn(*mut [u64; 2]) =
            library.function(&object::globals_symbol(&part.symbol))?;
        find(table.as_mut_ptr());
    }
    let found = |[address, bytes]: [u64; 2]| (address != 0).then_some((address, bytes));
    Ok(table.into_iter().map(found).collect())
}

impl Machine for Cpu {
    type Function = Function;

    fn device(&self) -> &Device {
        super::cpu()
    }

    fn allocate(&mut self, bytes: u64) -> Result<Address> {
        let mapping = Mapping::private(bytes as usize)
            .or_unavailable(&format!("cannot allocate {bytes} bytes"))?;
        let address = mapping.address();
        self.mappings.push(mapping);
        Ok(address)
    }

    fn room(&self) -> Option<u64> {
        // Running out would have the system kill some process, and compilers need memory too.
        tuner_sys::memory::available().map(|bytes| bytes / 2)
    }

    fn peer_memory(&self) -> Result<Box<dyn PeerMemory>> {
        Ok(Box::<peers::SharedMemory>::default())
    }

    fn footprint(&self) -> Option<(u64, u64)> {
        tuner_sys::memory::footprint()
    }

    fn release_all(&mut self) {
        self.mappings.clear();
    }

    fn load_support(&mut self, image: &[u8]) -> Result<()> {
        let library = load_library(image)?;
        // SAFETY: the signature is support.h's, and the library is kept beside the pointers.
        let routines = Routine::SYMBOLS
            .iter()
            .map(|&symbol| unsafe { library.function(symbol) });
        let routines = routines.collect::<std::io::Result<_>>()?;
        self.support = Some((library, routines));
        Ok(())
    }

    fn load(&mut self, _: &Plan, part: &Part) -> Result<Function> {
        let library = load_library(part.bytes)?;
        // SAFETY: the signature is the shim's, and the library is kept beside the pointer.
        let entry = unsafe { library.function(&part.symbol) }?;
        Ok(Function { entry, library })
    }

    fn globals(&mut self, function: &Function, part: &Part, names: &[&str]) -> Result<Globals> {
        globals_in(&function.library, part, names.len())
    }

    unsafe fn upload(&mut self, to: Address, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { copy_nonoverlapping(bytes.as_ptr(), to as *mut u8, bytes.len()) };
        Ok(())
    }

    unsafe fn download(&mut self, from: Address, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { copy_nonoverlapping(from as *const u8, bytes.as_mut_ptr(), bytes.len()) };
        Ok(())
    }

    unsafe fn copy(&mut self, Transfer { to, from, bytes }: Transfer) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { copy_nonoverlapping(from as *const u8, to as *mut u8, bytes as usize) };
        Ok(())
    }

    unsafe fn support(&mut self, routine: Routine, task: Task) -> Result<()> {
        let (_, routines) = self
            .support
            .as_ref()
            .ok_or_else(|| Error::Unavailable("no support routines".into()))?;
        // SAFETY: the caller's promise.
        unsafe { routines[routine as usize](task) };
        Ok(())
    }

    unsafe fn run(&mut self, call: &mut Call<Function>) -> Result<f64> {
        // SAFETY: the caller's promise.
        Ok(unsafe { time_calls(call, 1) })
    }

    unsafe fn time(&mut self, call: &mut Call<Function>, timing: &Timing) -> Result<Vec<f64>> {
        let repeats = if timing.restores.is_empty() {
            (SAMPLE_US / timing.rough_us).clamp(1.0, 1e4) as u32
        } else {
            1
        };
        // SAFETY: the caller's promise.
        let sample = |_| unsafe {
            timing
                .restores
                .iter()
                .try_for_each(|&restore| self.copy(restore))?;
            Ok(time_calls(call, repeats))
        };
        (0..timing.count).map(sample).collect()
    }
}

/// Clears a buffer, unless it is null.
///
/// # Safety
/// `arguments` must point to the buffer's address and to its size in bytes.
unsafe extern "C" fn zero(arguments: *mut *mut c_void) {
    // SAFETY: the caller's promise.
    unsafe {
        let start = arguments.read().cast::<*mut u8>().read();
        if !start.is_null() {
            start.write_bytes(0, arguments.add(1).read().cast::<usize>().read());
        }
    }
}

/// The mean time of `repeats` calls, in microseconds.
///
/// # Safety
/// As for [`Machine::run`].
unsafe fn time_calls(call: &mut Call<Function>, repeats: u32) -> f64 {
    let steps = Vec::from_iter(call.steps.iter_mut().map(|step| {
        let entry = step.function.map_or(zero as _, |function| function.entry);
        (entry, step.arguments.as_mut_ptr())
    }));
    let steps = steps.as_slice();
    let mut left = repeats;
    // A kernel that flushes subnormals to zero must not make the reference do the same.
    let took = tuner_sys::cpu::keeping_float_settings(|| {
        let start = Instant::now();
        // Not a `for`: unoptimised, its iterator would cost as much as a short kernel.
        while left > 0 {
            let mut rest = steps;
            while let [(entry, arguments), others @ ..] = rest {
                // SAFETY: the caller's promise.
                unsafe { entry(*arguments) };
                rest = others;
            }
            left -= 1;
        }
        start.elapsed()
    });
    took.as_secs_f64().max(1e-9) * 1e6 / f64::from(repeats)
}
