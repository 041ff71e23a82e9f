//! The CPU as a machine to measure on.

mod peers;

use std::ffi::c_void;
use std::ptr::{copy_nonoverlapping, null_mut};
use std::time::Instant;

use libloading::Library;

use super::{cpu, image};
use crate::device::Device;
use crate::engine::bench::machine::{Address, Call, Machine, Routine, Task, Timing, Transfer};
use crate::engine::bench::{PeerMemory, Setback};
use crate::engine::trial::Built;

/// Unmapped on each side of an allocation, so that a write beyond the guards faults.
const MOAT_BYTES: usize = 16 << 20;

/// A sample repeats a shorter call up to about this time, to dwarf the clock's own cost.
const SAMPLE_US: f64 = 100.0;

/// This process's CPU and memory.
#[derive(Default)]
pub struct Cpu {
    mappings: Vec<(*mut c_void, usize)>,
    support: Option<(Library, Vec<unsafe extern "C" fn(Task)>)>,
}

/// A kernel in a loaded library.
pub struct Function {
    entry: unsafe extern "C" fn(*mut *mut c_void),
    _library: Library,
}

fn load_library(image: &[u8]) -> Result<Library, Setback> {
    // SAFETY: this is a worker, where a candidate may do anything.
    unsafe { image::load(image, &std::env::temp_dir()) }.map_err(Setback::Unavailable)
}

fn missing_symbol(error: libloading::Error) -> Setback {
    Setback::Unavailable(error.to_string())
}

impl Machine for Cpu {
    type Function = Function;

    fn device(&self) -> &Device {
        cpu::device()
    }

    fn allocate(&mut self, bytes: u64) -> Result<Address, Setback> {
        let whole = bytes as usize + 2 * MOAT_BYTES;
        // SAFETY: a fresh anonymous mapping, of which only the middle is made usable.
        unsafe {
            let start = libc::mmap(
                null_mut(),
                whole,
                libc::PROT_NONE,
                libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
                -1,
                0,
            );
            if start != libc::MAP_FAILED {
                self.mappings.push((start, whole));
                let middle = start.byte_add(MOAT_BYTES);
                if libc::mprotect(middle, bytes as usize, libc::PROT_READ | libc::PROT_WRITE) == 0 {
                    return Ok(middle as Address);
                }
            }
        }
        Err(Setback::Unavailable(format!(
            "cannot allocate {bytes} bytes: {}",
            std::io::Error::last_os_error()
        )))
    }

    fn peer_memory(&self) -> Result<Box<dyn PeerMemory>, Setback> {
        Ok(Box::<peers::SharedMemory>::default())
    }

    fn release_all(&mut self) {
        for (start, bytes) in self.mappings.drain(..) {
            // SAFETY: `allocate` mapped exactly this.
            unsafe { libc::munmap(start, bytes) };
        }
    }

    fn load_support(&mut self, image: &[u8]) -> Result<(), Setback> {
        let library = load_library(image)?;
        // SAFETY: the signature is support.h's, and the library is kept beside the pointers.
        let routines = Routine::SYMBOLS
            .iter()
            .map(|&symbol| unsafe { library.get(symbol) }.map(|found| *found));
        let routines = routines.collect::<Result<_, _>>().map_err(missing_symbol)?;
        self.support = Some((library, routines));
        Ok(())
    }

    fn load(&mut self, built: &Built, image: &[u8]) -> Result<Function, Setback> {
        let library = load_library(image)?;
        // SAFETY: the signature is the shim's, and the library is kept beside the pointer.
        let entry = *unsafe { library.get(built.symbol.as_str()) }.map_err(missing_symbol)?;
        Ok(Function {
            entry,
            _library: library,
        })
    }

    unsafe fn upload(&mut self, to: Address, bytes: &[u8]) -> Result<(), Setback> {
        // SAFETY: the caller's promise.
        unsafe {
            self.copy(Transfer {
                to,
                from: bytes.as_ptr() as Address,
                bytes: bytes.len() as u64,
            })
        }
    }

    unsafe fn download(&mut self, from: Address, bytes: &mut [u8]) -> Result<(), Setback> {
        // SAFETY: the caller's promise.
        unsafe {
            self.copy(Transfer {
                to: bytes.as_mut_ptr() as Address,
                from,
                bytes: bytes.len() as u64,
            })
        }
    }

    unsafe fn copy(&mut self, Transfer { to, from, bytes }: Transfer) -> Result<(), Setback> {
        // SAFETY: the caller's promise.
        unsafe { copy_nonoverlapping(from as *const u8, to as *mut u8, bytes as usize) };
        Ok(())
    }

    unsafe fn support(&mut self, routine: Routine, task: Task) -> Result<(), Setback> {
        let (_, routines) = self
            .support
            .as_ref()
            .ok_or_else(|| Setback::Unavailable("no support routines".into()))?;
        // SAFETY: the caller's promise.
        unsafe { routines[routine as usize](task) };
        Ok(())
    }

    unsafe fn run(&mut self, call: &mut Call<Function>) -> Result<f64, Setback> {
        // SAFETY: the caller's promise.
        Ok(unsafe { time_calls(call, 1) })
    }

    unsafe fn time(
        &mut self,
        call: &mut Call<Function>,
        timing: &Timing,
    ) -> Result<Vec<f64>, Setback> {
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

/// The mean time of `repeats` calls, in microseconds.
///
/// # Safety
/// As for [`Machine::run`].
unsafe fn time_calls(call: &mut Call<Function>, repeats: u32) -> f64 {
    let (entry, arguments) = (call.function.entry, call.arguments.as_mut_ptr());
    let mut left = repeats;
    let start = Instant::now();
    // Not a `for`: unoptimised, its iterator would cost as much as a short kernel.
    while left > 0 {
        // SAFETY: the caller's promise.
        unsafe { entry(arguments) };
        left -= 1;
    }
    start.elapsed().as_secs_f64().max(1e-9) * 1e6 / f64::from(repeats)
}
