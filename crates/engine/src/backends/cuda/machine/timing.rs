//! Takes samples on a GPU, and reads its clock.

use std::sync::atomic::Ordering;
use std::time::Duration;

use tuner_core::dims::linear;
use tuner_cuda::driver::{Handle, output};

use super::function::{Loaded, Refusal};
use super::{Gpu, MAX_SAMPLES, Support, pointer};
use crate::backends::cuda::clock::ClockReading;
use crate::bench::machine::{Call, Timing, Transfer};
use crate::error::Result;

/// How long the gate waits for the host to queue a batch of kernels, and of calls. A call may wait
/// for the device, and so for the gate.
const GATE_TIMEOUTS: [Duration; 2] = [Duration::from_secs(1), Duration::from_millis(5)];

impl Gpu {
    /// Queues `repeats` runs of `call` between the events of `sample`.
    ///
    /// # Safety
    /// As for [`Machine::run`](crate::bench::machine::Machine::run).
    pub(super) unsafe fn queue_timed(
        &self,
        call: &mut Call<Loaded>,
        sample: usize,
        repeats: usize,
    ) -> std::result::Result<(), Refusal> {
        let [start, end] = self.events[sample];
        // SAFETY: the caller's promise; the events and the stream are this context's.
        unsafe {
            self.driver.cuEventRecord(start, self.stream)?;
            for _ in 0..repeats {
                self.queue(call)?;
            }
            Ok(self.driver.cuEventRecord(end, self.stream)?)
        }
    }

    /// One batch of samples behind the gate, and a reading of the GPU's clock right after them.
    ///
    /// # Safety
    /// As for [`Machine::time`](crate::bench::machine::Machine::time).
    pub(super) unsafe fn time_once(
        &self,
        call: &mut Call<Loaded>,
        timing: &Timing,
    ) -> Result<(Vec<f64>, ClockReading)> {
        let support = self.loaded_support()?;
        let many = timing.runs_per_sample();
        let (count, repeats) = if timing.is_back_to_back() {
            (timing.count, many)
        } else {
            (timing.count * many, 1)
        };
        let count = count.min(MAX_SAMPLES);
        let (eviction, vectors) = (self.eviction.0, self.eviction.1 / 16);
        let wide = linear(self.device.sm_count * 8, 256, 0);
        let gate = self.gate.as_ptr();
        let timeout = GATE_TIMEOUTS[usize::from(call.kernel.has_calls())].as_nanos() as u64;
        self.gate.store(0, Ordering::SeqCst);
        // SAFETY: the caller's promise; the support kernels get the arguments that they declare.
        let mut queue = || unsafe {
            self.launch(
                support.gate,
                linear(1, 1, 0),
                &mut [pointer(&gate), pointer(&timeout)],
            )?;
            for sample in 0..count {
                for &Transfer { to, from, bytes } in timing.restores {
                    self.tuning
                        .cuMemcpyDtoDAsync_v2(to, from, bytes as usize, self.stream)?;
                }
                if !timing.warm_cache {
                    let arguments = &mut [pointer(&eviction), pointer(&vectors)];
                    self.launch(support.evict, wide, arguments)?;
                    self.launch(support.demote, wide, arguments)?;
                }
                self.queue_timed(call, sample, repeats)?;
            }
            Ok::<_, Refusal>(self.queue_clock(support, Duration::from_micros(5))?)
        };
        let queued = queue();
        self.gate.store(1, Ordering::SeqCst);
        self.blame_kernel(queued)?;
        let samples = self.blame_kernel(self.read_samples(count, repeats))?;
        Ok((samples, self.blame_tuner(self.read_clock())?))
    }

    pub(super) fn queue_clock(
        &self,
        support: Support,
        duration: Duration,
    ) -> tuner_cuda::Result<()> {
        let nanoseconds = duration.as_nanos() as u64;
        let arguments = &mut [pointer(&self.clock), pointer(&nanoseconds)];
        // SAFETY: these are its arguments, and it writes one `ClockReading`.
        unsafe { self.launch(support.clock, linear(1, 1, 0), arguments) }
    }

    /// Waits for the stream, and returns the clock reading that was queued on it.
    pub(super) fn read_clock(&self) -> tuner_cuda::Result<ClockReading> {
        // SAFETY: the stream is this context's; once it is idle, nothing writes the reading.
        unsafe {
            self.tuning
                .cuStreamSynchronize(self.stream)
                .map(|()| self.clock.read_volatile())
        }
    }

    /// Waits for the stream, and reads the first `count` samples in microseconds.
    pub(super) fn read_samples(
        &self,
        count: usize,
        repeats: usize,
    ) -> tuner_cuda::Result<Vec<f64>> {
        // SAFETY: the events and the stream are this context's.
        unsafe {
            self.tuning.cuStreamSynchronize(self.stream)?;
            let elapsed = |&[start, end]: &[Handle; 2]| {
                output(|ms| self.tuning.cuEventElapsedTime(ms, start, end))
            };
            self.events[..count]
                .iter()
                .map(|pair| Ok(f64::from(elapsed(pair)?) * 1e3 / repeats as f64))
                .collect()
        }
    }
}
