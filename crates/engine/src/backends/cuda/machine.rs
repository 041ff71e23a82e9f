//! A GPU as a machine to measure on.

mod function;
mod peers;
mod timing;

use std::ffi::{c_int, c_uint, c_void};
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use tuner_core::device::Device;
use tuner_core::dims::{LaunchDims, linear};
use tuner_core::limits;
use tuner_core::packed::Part;
use tuner_core::plan::Plan;
use tuner_core::trial::Outcome;
use tuner_cuda::context::Context;
use tuner_cuda::driver::{DevicePtr, Driver, Handle, output};
use tuner_cuda::{Error as CudaError, driver_functions, operation};

use self::function::{Calls, Loaded, Refusal};
use super::clock::{ClockReading, Throttle};
use crate::backend::LocalDevice;
use crate::backends::host::machine::globals_in;
use crate::bench::machine::{Address, Call, Globals, Machine, Routine, Task, Timing, Transfer};
use crate::bench::{PeerMemory, SANITIZED_VARIABLE, TOLERATED_CONTENTION};
use crate::error::{Error, OrUnavailable, Result};

/// The kernels that hold the stream, evict the L2 cache, dirty shared memory and read the clock.
pub const DEVICE_SOURCE: &str = include_str!("machine.cu");

/// The most samples behind one gate; the driver's queue must hold them all.
const MAX_SAMPLES: usize = 32;

/// An allocation of at most this size gets a block of just this size, which later shapes use again.
/// A small shape then needs no memory mapped or unmapped.
const BLOCK_BYTES: u64 = 2 << 20;

driver_functions! {
    /// The driver functions that tuning needs, besides those of launching.
    Tuning {
        cuStreamSynchronize(stream: Handle);
        cuEventElapsedTime(milliseconds: *mut f32, start: Handle, end: Handle);
        cuMemAlloc_v2(address: *mut DevicePtr, bytes: usize);
        cuMemFree_v2(address: DevicePtr);
        cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
        cuMemHostAlloc(memory: *mut *mut c_void, bytes: usize, flags: c_uint);
        cuMemcpyHtoDAsync_v2(to: DevicePtr, from: *const c_void, bytes: usize, stream: Handle);
        cuMemcpyDtoHAsync_v2(to: *mut c_void, from: DevicePtr, bytes: usize, stream: Handle);
        cuMemcpyDtoDAsync_v2(to: DevicePtr, from: DevicePtr, bytes: usize, stream: Handle);
    }
}

/// One GPU's context. It lasts as long as its worker, whose end frees all of it.
pub struct Gpu {
    driver: &'static Driver,
    tuning: &'static Tuning,
    device: Device,
    /// Where all work is queued: its own stream, or the default one for a kernel with a `call`.
    stream: Handle,
    own_stream: Handle,
    calls: Calls,
    events: Vec<[Handle; 2]>,
    /// In pinned memory, which the GPU reads at the same address.
    gate: &'static AtomicU32,
    /// Beside the gate, for the GPU to write.
    clock: *mut ClockReading,
    throttle: Throttle,
    /// Twice the size of the L2 cache: its address and bytes.
    eviction: (DevicePtr, u64),
    /// The allocations that are larger than a block.
    allocations: Vec<DevicePtr>,
    /// The blocks, and how many of them are in use.
    blocks: (Vec<DevicePtr>, usize),
    support: Option<Support>,
}

#[derive(Clone, Copy)]
struct Support {
    routines: [Handle; 5],
    gate: Handle,
    evict: Handle,
    demote: Handle,
    clock: Handle,
    dirty_shared: Handle,
}

/// A pointer to each argument of a kernel.
type Args<'a> = &'a mut [*mut c_void];

fn pointer<T>(value: &T) -> *mut c_void {
    std::ptr::from_ref(value).cast_mut().cast()
}

impl Gpu {
    /// Makes the device's primary context current.
    pub fn open(local: &LocalDevice) -> Result<Self> {
        const DEVICE_MAP: c_uint = 2;
        const L2_CACHE_SIZE: c_int = 38;
        let (driver, tuning) = (Driver::get()?, Tuning::load()?);
        // SAFETY: each call gets a place for its result, and handles from the calls before it.
        let open = || unsafe {
            let (context, stream) = Context::open(local.ordinal)?;
            let device = context.device()?;
            let event = || output(|event| driver.cuEventCreate(event, 0));
            let events = (0..MAX_SAMPLES)
                .map(|_| Ok([event()?, event()?]))
                .collect::<tuner_cuda::Result<_>>()?;
            let pinned = output(|memory| tuning.cuMemHostAlloc(memory, 64, DEVICE_MAP))?;
            let gate = AtomicU32::from_ptr(pinned.cast());
            let bytes = 2 * u64::from(driver.attribute(device, L2_CACHE_SIZE)?).max(1 << 20);
            let eviction = output(|address| tuning.cuMemAlloc_v2(address, bytes as usize))?;

            Ok(Self {
                driver,
                tuning,
                device: local.model.clone(),
                stream,
                own_stream: stream,
                calls: Calls::default(),
                events,
                gate,
                clock: pinned.byte_add(8).cast(),
                throttle: Throttle::default(),
                eviction: (eviction, bytes),
                allocations: Vec::new(),
                blocks: (Vec::new(), 0),
                support: None,
            })
        };
        let opened: tuner_cuda::Result<_> = open();
        opened.or_unavailable(&format!("cannot open {}", local.model.name))
    }

    /// Decides who is to blame for an error. A synchronise shows whether the context survived it.
    fn classify(&self, error: CudaError, otherwise: impl FnOnce(String) -> Error) -> Error {
        // SAFETY: it has no arguments.
        match unsafe { self.driver.cuCtxSynchronize() } {
            Err(fatal) => Error::crashed(fatal.to_string()),
            Ok(()) if error == CudaError::OUT_OF_MEMORY => Error::Unavailable(error.to_string()),
            Ok(()) => otherwise(error.to_string()),
        }
    }

    /// Classifies the result of the tuner's own work.
    fn blame_tuner<T>(&self, result: tuner_cuda::Result<T>) -> Result<T> {
        result.map_err(|error| self.classify(error, Error::Unavailable))
    }

    /// Classifies the result of a candidate's load or launch.
    fn blame_kernel<T>(&self, result: std::result::Result<T, impl Into<Refusal>>) -> Result<T> {
        let refused = |text| Error::candidate(Outcome::OverLimit, text);
        result.map_err(|refusal| match refusal.into() {
            Refusal::Driver(error) => self.classify(error, refused),
            Refusal::Call(why) => self.classify(CudaError::Unavailable(""), |_| refused(why)),
        })
    }

    fn allocate_exactly(&self, bytes: u64) -> Result<DevicePtr> {
        // SAFETY: it gets a place for its result.
        self.blame_tuner(output(|address| unsafe {
            self.tuning.cuMemAlloc_v2(address, bytes as usize)
        }))
    }

    fn loaded_support(&self) -> Result<Support> {
        self.support
            .ok_or_else(|| Error::Unavailable("no support routines".into()))
    }

    /// Queues a kernel on the stream.
    ///
    /// # Safety
    /// `args` must be what `kernel` takes.
    unsafe fn launch(&self, kernel: Handle, dims: LaunchDims, args: Args) -> tuner_cuda::Result {
        // SAFETY: the caller's promise.
        unsafe { self.driver.launch(kernel, &dims, self.stream, args) }
    }

    /// Queues the steps of `call`.
    ///
    /// # Safety
    /// As for [`Machine::run`].
    unsafe fn queue(&self, call: &mut Call<Loaded>) -> std::result::Result<(), Refusal> {
        for step in &mut call.steps {
            // SAFETY: the caller's promise.
            let queued = unsafe {
                match step.function {
                    Some(Loaded::Kernel(_, kernel)) => {
                        let dims = kernel.resources.applied_to(step.dims);
                        self.launch(kernel.handle, dims, &mut step.arguments)
                    }
                    Some(&Loaded::Call(function, _)) => {
                        let refusal = |why| Refusal::Call(call.kernel.in_step(step.index, why));
                        Ok(operation::call(function, &mut step.arguments).map_err(refusal)?)
                    }
                    None => operation::zero(step.word(0), step.word(1) as usize, self.stream),
                }
            };
            queued?;
        }
        Ok(())
    }

    /// Fails unless `call` can be launched. Then queues the kernel that dirties shared memory.
    fn precede_checked_run(&self, call: &Call<Loaded>) -> Result<()> {
        for step in &call.steps {
            if let Some(Loaded::Kernel(_, kernel)) = step.function {
                limits::check(&self.device, &kernel.resources, &step.dims).map_err(|excess| {
                    Error::candidate(Outcome::OverLimit, call.kernel.in_step(step.index, excess))
                })?;
            }
        }
        let everywhere = linear(self.device.sm_count, 1024, self.device.max_shared);
        let words = self.device.max_shared / 4;
        let dirty_shared = self.loaded_support()?.dirty_shared;
        // SAFETY: it takes the words that it is launched with.
        self.blame_tuner(unsafe { self.launch(dirty_shared, everywhere, &mut [pointer(&words)]) })
    }
}

impl Machine for Gpu {
    type Function = Loaded;

    fn device(&self) -> &Device {
        &self.device
    }

    fn allocate(&mut self, bytes: u64) -> Result<Address> {
        // A sanitizer must know where each buffer ends.
        if bytes > BLOCK_BYTES || std::env::var_os(SANITIZED_VARIABLE).is_some() {
            let address = self.allocate_exactly(bytes)?;
            self.allocations.push(address);
            return Ok(address);
        }
        if self.blocks.1 == self.blocks.0.len() {
            let block = self.allocate_exactly(BLOCK_BYTES)?;
            self.blocks.0.push(block);
        }
        self.blocks.1 += 1;
        Ok(self.blocks.0[self.blocks.1 - 1])
    }

    fn room(&self) -> Option<u64> {
        let mut total = 0;
        // SAFETY: it gets places for its results.
        let free = output(|free| unsafe { self.tuning.cuMemGetInfo_v2(free, &mut total) });
        // The contexts of spare workers take some of it.
        free.ok().map(|bytes: usize| bytes as u64 / 5 * 4)
    }

    fn peer_memory(&self) -> Result<Box<dyn PeerMemory>> {
        Ok(Box::new(peers::IpcMemory::new()?))
    }

    fn release_all(&mut self) {
        self.blocks.1 = 0;
        for address in self.allocations.drain(..) {
            // SAFETY: `allocate` gave this address.
            _ = unsafe { self.tuning.cuMemFree_v2(address) };
        }
    }

    fn load_support(&mut self, image: &[u8]) -> Result<()> {
        // SAFETY: the image is the compiler's, and the names end in a zero.
        let load = || unsafe {
            let dirty_shared =
                self.driver
                    .load_function(&self.device, image, "tuner_dirty_shared")?;
            let find = |symbol: &str| {
                let symbol = format!("{symbol}\0");
                let (module, name) = (dirty_shared.module, symbol.as_ptr().cast());
                output(|handle| self.driver.cuModuleGetFunction(handle, module, name))
            };
            let [a, b, c, d, e] = Routine::SYMBOLS.map(find);
            Ok(Support {
                routines: [a?, b?, c?, d?, e?],
                gate: find("tuner_gate")?,
                evict: find("tuner_evict")?,
                demote: find("tuner_demote")?,
                clock: find("tuner_pulse")?,
                dirty_shared: dirty_shared.handle,
            })
        };
        self.support = Some(self.blame_tuner(load())?);
        Ok(())
    }

    fn begin(&mut self, plan: &Plan) {
        // Events on the default stream also wait for what a call queues on streams of its own.
        self.stream = match plan.kernel().has_calls() {
            true => std::ptr::null_mut(),
            false => self.own_stream,
        };
    }

    fn load(&mut self, plan: &Plan, part: &Part) -> Result<Loaded> {
        if part.host.is_some() {
            return self.calls.load(plan, part);
        }
        // SAFETY: the image is the compiler's, by its digest.
        let mut function = self.blame_kernel(unsafe {
            (self.driver).load_function(&self.device, part.bytes, &part.symbol)
        })?;
        function.resources.dynamic_shared = part.resources.dynamic_shared;
        Ok(Loaded::Kernel(self.driver, function))
    }

    fn has_arrays(&self, part: &Part) -> bool {
        // The library of a `call` is never unloaded.
        part.host.is_none() && function::has_arrays(part.bytes)
    }

    fn globals(&mut self, function: &Loaded, part: &Part, names: &[&str]) -> Result<Globals> {
        match function {
            Loaded::Call(_, library) => globals_in(library, part, names.len()),
            Loaded::Kernel(_, kernel) => {
                // SAFETY: the module is loaded.
                let find =
                    |name: &&str| unsafe { operation::global(kernel.module, part.bytes, name) };
                self.blame_tuner(names.iter().map(find).collect())
            }
        }
    }

    unsafe fn upload(&mut self, to: Address, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise; `bytes` outlives the wait.
        self.blame_tuner(unsafe {
            let (from, len) = (bytes.as_ptr().cast(), bytes.len());
            let queued = self.tuning.cuMemcpyHtoDAsync_v2(to, from, len, self.stream);
            queued.and_then(|()| self.tuning.cuStreamSynchronize(self.stream))
        })
    }

    unsafe fn download(&mut self, from: Address, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the caller's promise; `bytes` outlives the wait.
        self.blame_tuner(unsafe {
            let (to, len) = (bytes.as_mut_ptr().cast(), bytes.len());
            let queued = self.tuning.cuMemcpyDtoHAsync_v2(to, from, len, self.stream);
            queued.and_then(|()| self.tuning.cuStreamSynchronize(self.stream))
        })
    }

    unsafe fn copy(&mut self, Transfer { to, from, bytes }: Transfer) -> Result<()> {
        // SAFETY: the caller's promise.
        self.blame_tuner(unsafe {
            self.tuning
                .cuMemcpyDtoDAsync_v2(to, from, bytes as usize, self.stream)
        })
    }

    unsafe fn support(&mut self, routine: Routine, task: Task) -> Result<()> {
        let function = self.loaded_support()?.routines[routine as usize];
        // As many as run at once, which depends on the routine's registers.
        let most_blocks = u64::from(self.device.sm_count)
            * match routine {
                Routine::Checksum | Routine::Measure => 8,
                Routine::Fill | Routine::Evaluate | Routine::Compare => 6,
            };
        let blocks = task.count.div_ceil(256).clamp(1, most_blocks) as u32;
        // SAFETY: the caller's promise; each routine takes one `Task`.
        self.blame_tuner(unsafe {
            self.launch(function, linear(blocks, 256, 0), &mut [pointer(&task)])
        })
    }

    unsafe fn run(&mut self, call: &mut Call<Loaded>) -> Result<f64> {
        self.precede_checked_run(call)?;
        // SAFETY: the caller's promise.
        self.blame_kernel(unsafe { self.queue_timed(call, 0, 1) })?;
        Ok(self.blame_kernel(self.read_samples(1, 1))?[0])
    }

    unsafe fn start(&mut self, call: &mut Call<Loaded>) -> Result<()> {
        self.precede_checked_run(call)?;
        // SAFETY: the caller's promise.
        self.blame_kernel(unsafe { self.queue(call) })
    }

    unsafe fn time(&mut self, call: &mut Call<Loaded>, timing: &Timing) -> Result<Vec<f64>> {
        // SAFETY: the caller's promise.
        let (samples, clock) = unsafe { self.time_once(call, timing)? };
        // A first run's time includes the host's, which for a `call` may be most of it. Samples of
        // fewer runs than a rival's would bear more of the events' own time.
        let rough_us = samples.iter().copied().fold(timing.rough_us, f64::min);
        let better = &Timing {
            rough_us,
            ..*timing
        };
        let were_too_short =
            timing.is_back_to_back() && 3 * better.runs_per_sample() > 4 * timing.runs_per_sample();
        if timing.in_step || self.throttle.accepts(clock) && !were_too_short {
            return Ok(samples);
        }
        // SAFETY: the caller's promise.
        unsafe { self.time_once(call, better).map(|(samples, _)| samples) }
    }

    fn contention(&mut self) -> Result<f64> {
        let support = self.loaded_support()?;
        let mut least = f64::INFINITY;
        // A few time slices show an idle GPU. It counts as busy only if it stays so for longer than
        // our own workers take to start or end.
        for milliseconds in [5, 50, 100, 200, 400] {
            let queued = self.queue_clock(support, Duration::from_millis(milliseconds));
            let clock = self.blame_tuner(queued.and_then(|()| self.read_clock()))?;
            least = least.min(clock.lost_share());
            if least < TOLERATED_CONTENTION {
                break;
            }
        }
        Ok(least)
    }
}
