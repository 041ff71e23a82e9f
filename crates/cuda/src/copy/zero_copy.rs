//! A kernel that copies between device memory and mapped host memory.

use tuner_core::device::Device;
use tuner_core::transfer::Direction;

use super::calls::{Copies, Job};
use crate::driver::{Function, Result};

const WORD: u64 = 16;
const THREADS: u32 = 256;

/// Enough to fill the bus, and few enough to leave most of the GPU to other streams.
const MAX_BLOCKS: u64 = 32;

/// The kernel, loaded.
pub struct ZeroCopy(Copies, Function);

// SAFETY: any thread may launch a function.
unsafe impl Send for ZeroCopy {}
// SAFETY: and several at once.
unsafe impl Sync for ZeroCopy {}

impl ZeroCopy {
    /// Loads it into the current context.
    pub fn new(copies: Copies, device: &Device) -> Result<Self> {
        let ptx = include_bytes!("zero_copy.ptx");
        // SAFETY: it is a whole PTX text.
        let function = unsafe {
            copies
                .context
                .driver
                .load_function(device, ptx, "tuner_copy")
        }?;
        Ok(Self(copies, function))
    }

    /// Whether both ends of `job` reach a word's boundary together.
    pub fn suits(job: &Job) -> bool {
        job.host as u64 % WORD == job.device % WORD
    }

    /// Queues `job`, which it must suit, and whose `host` is the device's address for that memory.
    pub fn send(&self, job: &Job) -> Result {
        let (to, from) = match job.direction {
            Direction::ToDevice => (job.device, job.host as u64),
            Direction::ToHost => (job.host as u64, job.device),
        };
        let bytes = job.bytes as u64;
        let head = (to.wrapping_neg() % WORD).min(bytes);
        let words = (bytes - head) / WORD;
        let mut values = [to, from, head, words, (bytes - head) % WORD];
        let first = values.as_mut_ptr();
        let mut arguments = [0, 1, 2, 3, 4].map(|index| first.wrapping_add(index).cast());
        let blocks = words.div_ceil(THREADS.into()).clamp(1, MAX_BLOCKS);
        let dims = tuner_core::dims::linear(blocks as u32, THREADS, 0);
        // SAFETY: these are the kernel's arguments, and it stays within the job's ranges.
        unsafe { (self.0.context.driver).launch(self.1.handle, &dims, job.stream, &mut arguments) }
    }
}

impl Drop for ZeroCopy {
    fn drop(&mut self) {
        let _current = self.0.context.enter();
        // SAFETY: the module is loaded, and the driver waits for its launches.
        _ = unsafe { self.0.context.driver.cuModuleUnload(self.1.module) };
    }
}
