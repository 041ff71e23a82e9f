//! The little that a kernel's bench needs of a device: memory, launches and a clock.

use std::ffi::c_void;

use tuner_core::device::Device;
use tuner_core::dims::LaunchDims;
use tuner_core::packed::Part;
use tuner_core::plan::{Kernel, Plan};

use super::PeerMemory;
use crate::error::Result;

/// The routines that fill and compare buffers: C that compiles as CUDA too. Build scripts are
/// unoptimised, so this work is not done in Rust.
pub const SUPPORT_SOURCE: &str = include_str!("support.h");

/// An address in the device's memory.
pub type Address = u64;

/// A routine of [`SUPPORT_SOURCE`].
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "documented in support.h")]
pub enum Routine {
    Fill,
    Evaluate,
    Checksum,
    Compare,
    Measure,
}

impl Routine {
    /// Their symbols, in the order of the variants.
    pub const SYMBOLS: [&str; 5] = [
        "tuner_fill",
        "tuner_evaluate",
        "tuner_checksum",
        "tuner_compare",
        "tuner_measure",
    ];
}

/// A routine's one argument. support.h says what each makes of the fields.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs, reason = "documented in support.h")]
pub struct Task {
    pub data: Address,
    pub other: Address,
    pub result: Address,
    pub count: u64,
    pub a: u64,
    pub b: u64,
    pub seed: u64,
    pub x: f64,
    pub y: f64,
    pub mode: u32,
    pub size: u32,
    pub format: u32,
}

/// A copy within the device's memory.
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    /// Where to.
    pub to: Address,
    /// Where from.
    pub from: Address,
    /// How many bytes.
    pub bytes: u64,
}

/// One run of a candidate's steps.
pub struct Call<'a, F> {
    /// The kernel that they belong to.
    pub kernel: &'a Kernel,
    /// Those that run, in order.
    pub steps: Vec<StepCall<'a, F>>,
}

/// One step of a [`Call`].
pub struct StepCall<'a, F> {
    /// Its index among the kernel's steps.
    pub index: usize,
    /// The function, or `None` to clear a buffer.
    pub function: Option<&'a F>,
    /// The size of the launch.
    pub dims: LaunchDims,
    /// A pointer to each of `values`.
    pub arguments: Vec<*mut c_void>,
    /// Whole words of 16 bytes, so that every value is aligned.
    values: Vec<Vec<u128>>,
}

impl<'a, F> StepCall<'a, F> {
    /// A step whose arguments have these bytes.
    pub fn new(
        index: usize,
        function: Option<&'a F>,
        dims: LaunchDims,
        arguments: impl Iterator<Item = Vec<u8>>,
    ) -> Self {
        let words = |mut bytes: Vec<u8>| {
            bytes.resize(bytes.len().next_multiple_of(16), 0);
            Vec::from_iter(bytes.as_chunks().0.iter().copied().map(u128::from_ne_bytes))
        };
        let mut values = Vec::from_iter(arguments.map(words));
        Self {
            index,
            function,
            dims,
            arguments: values.iter_mut().map(|it| it.as_mut_ptr().cast()).collect(),
            values,
        }
    }

    /// The argument at `position`, which is an address or a size.
    pub fn word(&self, position: usize) -> u64 {
        self.values[position][0] as u64
    }
}

/// For each of some global variables, its address and its bytes, if a function has it.
pub type Globals = Vec<Option<(Address, u64)>>;

/// How to time a call.
#[derive(Clone, Copy)]
pub struct Timing<'a> {
    /// The least number of samples.
    pub count: usize,
    /// The call's rough time, in microseconds.
    pub rough_us: f64,
    /// Copies that restore its in-place buffers before each run, untimed.
    pub restores: &'a [Transfer],
    /// Whether it may find its data in the cache.
    pub warm_cache: bool,
    /// Whether other ranks launch it as often, so that the count may depend on nothing but this.
    pub in_step: bool,
}

impl Timing<'_> {
    /// How often a GPU runs a short kernel for one sample, since single runs are timed coarsely.
    pub fn runs_per_sample(&self) -> usize {
        const SAMPLE_US: f64 = 50.0;
        (SAMPLE_US / self.rough_us).clamp(1.0, 16.0) as usize
    }

    /// Whether nothing need be done between those runs, so that they are timed together.
    pub fn is_back_to_back(&self) -> bool {
        self.warm_cache && self.restores.is_empty()
    }
}

/// A device. Work may be queued: it is done in order, and by the end of `download`.
pub trait Machine {
    /// A loaded function, which is unloaded when dropped.
    type Function;

    /// Its model.
    fn device(&self) -> &Device;

    /// Memory that is aligned to 256 bytes and lasts until [`Self::release_all`].
    fn allocate(&mut self, bytes: u64) -> Result<Address>;

    /// How many bytes can be allocated now, with enough left for others, if that can be told.
    fn room(&self) -> Option<u64>;

    /// A source of memory that other ranks' workers can map.
    fn peer_memory(&self) -> Result<Box<dyn PeerMemory>>;

    /// Frees all that was allocated.
    fn release_all(&mut self);

    /// Loads the compiled [`SUPPORT_SOURCE`].
    fn load_support(&mut self, image: &[u8]) -> Result<()>;

    /// Gets ready for the kernel of `plan`. No work may be queued.
    fn begin(&mut self, _plan: &Plan) {}

    /// Loads the function of one step of `plan`.
    fn load(&mut self, plan: &Plan, part: &Part) -> Result<Self::Function>;

    /// Whether the function of `part` may keep values in arrays of its own, until it is unloaded.
    fn has_arrays(&self, _part: &Part) -> bool {
        true
    }

    /// Finds the globals of `function`, which was loaded from `part`. `names` are all of its step's.
    fn globals(
        &mut self,
        function: &Self::Function,
        part: &Part,
        names: &[&str],
    ) -> Result<Globals>;

    /// Writes `bytes` at `to`.
    ///
    /// # Safety
    /// The range must lie in allocated memory.
    unsafe fn upload(&mut self, to: Address, bytes: &[u8]) -> Result<()>;

    /// Reads `bytes` from `from`.
    ///
    /// # Safety
    /// The range must lie in allocated memory.
    unsafe fn download(&mut self, from: Address, bytes: &mut [u8]) -> Result<()>;

    /// Copies within the device.
    ///
    /// # Safety
    /// The ranges must lie in allocated memory, and apart.
    unsafe fn copy(&mut self, transfer: Transfer) -> Result<()>;

    /// Runs a support routine.
    ///
    /// # Safety
    /// The ranges that `task` names must lie in allocated memory.
    unsafe fn support(&mut self, routine: Routine, task: Task) -> Result<()>;

    /// Runs a call to its end. Returns its rough time in microseconds.
    ///
    /// # Safety
    /// A candidate may do anything, so this is for worker processes only.
    unsafe fn run(&mut self, call: &mut Call<Self::Function>) -> Result<f64>;

    /// The same, but it need not wait for the call to end.
    ///
    /// # Safety
    /// As for [`Self::run`].
    unsafe fn start(&mut self, call: &mut Call<Self::Function>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.run(call).map(drop) }
    }

    /// Times a call that has run before, in microseconds.
    ///
    /// # Safety
    /// As for [`Self::run`] and [`Self::copy`].
    unsafe fn time(&mut self, call: &mut Call<Self::Function>, timing: &Timing)
    -> Result<Vec<f64>>;

    /// The threads and the pages of memory of this process, if a candidate can add to them.
    fn footprint(&self) -> Option<(u64, u64)> {
        None
    }

    /// The share of the device's time that other processes take now. A CPU is always shared, and
    /// is timed in ways that allow for it.
    fn contention(&mut self) -> Result<f64> {
        Ok(0.0)
    }
}
