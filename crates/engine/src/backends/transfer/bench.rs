//! Checks and times protocols, through the copier that programs use.

use std::ptr::copy_nonoverlapping;
use std::time::Instant;

use tuner_core::score::Score;
use tuner_core::transfer::{Direction, Domain, MAX_PIPELINE_BYTES, Pipeline, Protocol};
use tuner_core::trial::Outcome;
use tuner_cuda::context::Context;
use tuner_cuda::copy::{Copier, Copies, Job, Slots};
use tuner_cuda::driver::{DevicePtr, Handle, output};
use tuner_cuda::{Error as CudaError, driver_functions};
use tuner_search::random::Random;
use tuner_search::statistics::median;

use super::space::{MOST_THREADS, copy_of, protocol_of};
use crate::backend::LocalDevice;
use crate::bench::{Bench, Candidate, Setup, Work};
use crate::error::{Error, OrUnavailable, Result};

driver_functions! {
    /// The driver functions that only tuning needs.
    Testing {
        cuMemAlloc_v2(address: *mut DevicePtr, bytes: usize);
        cuMemFree_v2(address: DevicePtr);
        cuMemsetD8Async(address: DevicePtr, value: u8, bytes: usize, stream: Handle);
    }
}

/// What a target holds before a checked copy. The pattern never has it.
const POISON: u8 = 0xff;

/// The bytes on either side of a checked copy that must stay poisoned, at least.
const GUARD: usize = 4096;

/// The pattern's period: a prime, so that a misplaced chunk shows.
const PERIOD: usize = 65_521;

/// Small sizes that every candidate is checked at too.
const RAGGED: [usize; 3] = [1, 31, 4099];

/// A sample is the median of as many copies as move about this much, up to `MAX_REPEATS`.
const SAMPLE_BYTES: usize = 8 << 20;
const MAX_REPEATS: usize = 25;

/// One GPU's context, for copies. It lasts as long as its worker.
pub struct CopyBench {
    local: LocalDevice,
    copies: Copies,
    testing: &'static Testing,
    stream: Handle,
    /// Made on first use, so that a spare worker pins nothing.
    copier: Option<Copier>,
    buffers: Option<Buffers>,
    subject: (Domain, Direction, usize),
    /// Moves each check along the pattern, so that staging memory never holds the answer already.
    checks: usize,
}

struct Buffers {
    bytes: usize,
    /// The pattern, and then a buffer to copy into.
    pinned: Slots,
    pageable: Vec<u8>,
    device: DevicePtr,
}

impl Buffers {
    fn pattern(&self) -> *mut u8 {
        self.pinned.memory()
    }

    fn pinned_target(&self) -> *mut u8 {
        self.pinned.memory().wrapping_add(self.bytes)
    }
}

impl CopyBench {
    /// Makes the device's primary context current.
    pub fn open(local: &LocalDevice) -> Result<Self> {
        let (context, stream) = Context::open(local.ordinal)
            .or_unavailable(&format!("cannot open {}", local.model.name))?;
        Ok(Self {
            local: local.clone(),
            copies: Copies::new(context)?,
            testing: Testing::load()?,
            stream,
            copier: None,
            buffers: None,
            subject: (Domain::Pageable, Direction::ToDevice, 0),
            checks: 0,
        })
    }

    fn buffers(&self) -> &Buffers {
        self.buffers.as_ref().expect("a bench is prepared first")
    }

    /// Makes the buffers at least `bytes` long.
    fn reserve(&mut self, bytes: usize) -> tuner_cuda::Result {
        if let Some(small) = self.buffers.take_if(|buffers| buffers.bytes < bytes) {
            // SAFETY: it is live, and no copy is under way.
            unsafe { self.testing.cuMemFree_v2(small.device)? };
        }
        if self.buffers.is_some() {
            return Ok(());
        }
        let buffers = self.buffers.insert(Buffers {
            bytes,
            pinned: Slots::new(self.copies, 2 * bytes, 2)?,
            // SAFETY: it gets a place for its result.
            device: output(|address| unsafe { self.testing.cuMemAlloc_v2(address, bytes) })?,
            pageable: vec![0; bytes],
        });
        let mut random = Random::new(0);
        let period: Vec<_> = (0..PERIOD.min(bytes))
            .map(|_| random.below(POISON.into()) as u8)
            .collect();
        for at in (0..bytes).step_by(PERIOD) {
            let count = PERIOD.min(bytes - at);
            // SAFETY: both hold `count` bytes there.
            unsafe { copy_nonoverlapping(period.as_ptr(), buffers.pattern().add(at), count) };
        }
        Ok(())
    }

    /// A copy of the present domain and direction, between the buffers at these offsets.
    fn job(&mut self, host_at: usize, device_at: usize, bytes: usize) -> Job {
        let (domain, direction, _) = self.subject;
        let buffers = self.buffers.as_mut().expect("a bench is prepared first");
        let host = match (domain, direction) {
            (Domain::Pinned, Direction::ToDevice) => buffers.pattern(),
            (Domain::Pinned, Direction::ToHost) => buffers.pinned_target(),
            _ => buffers.pageable.as_mut_ptr(),
        };
        Job {
            direction,
            host: host.wrapping_add(host_at),
            device: buffers.device + device_at as u64,
            bytes,
            stream: self.stream,
        }
    }

    fn synchronize(&self) -> tuner_cuda::Result {
        // SAFETY: the stream is live.
        unsafe { self.copies.calls.cuStreamSynchronize(self.stream) }
    }

    /// The protocol that `job` took, and its time until the bytes had arrived.
    fn run(&mut self, protocol: Protocol, job: &Job) -> tuner_cuda::Result<(Protocol, f64)> {
        let copier = self.copier.as_mut().expect("a bench is prepared first");
        copier.otherwise = protocol;
        let start = Instant::now();
        let taken = copier.copy(job)?;
        self.synchronize()?;
        Ok((taken, start.elapsed().as_secs_f64() * 1e6))
    }

    /// Copies `bytes` at odd offsets into poison, and compares every byte and the guards.
    fn verify(&mut self, protocol: Protocol, bytes: usize) -> Result<(Protocol, f64)> {
        self.checks += 1;
        // They agree in their last four bits, as the zero-copy kernel needs.
        let host_at = GUARD + (2 * self.checks + 1) % 1024;
        let device_at = host_at + 48;
        let span = device_at + bytes + GUARD;
        let (whole, job) = (self.job(0, 0, span), self.job(host_at, device_at, bytes));
        let (pattern, readback) = (self.buffers().pattern(), self.buffers().pinned_target());
        let (result, target, target_at, source_at) = match job.direction {
            Direction::ToDevice => {
                // SAFETY: the buffer holds `span` bytes.
                unsafe { (self.testing).cuMemsetD8Async(whole.device, POISON, span, self.stream) }
                    .map_err(classify)?;
                let result = self.run(protocol, &job).map_err(classify)?;
                let back = Job {
                    direction: Direction::ToHost,
                    ..whole.through(readback)
                };
                self.run(Protocol::Plain, &back).map_err(classify)?;
                (result, readback, device_at, host_at)
            }
            Direction::ToHost => {
                // SAFETY: the buffer holds `span` bytes.
                unsafe { whole.host.write_bytes(POISON, span) };
                let result = self.run(protocol, &job).map_err(classify)?;
                (result, whole.host, host_at, device_at)
            }
        };
        // SAFETY: both hold `span` bytes, and no copy is under way.
        let [target, pattern] =
            [target, pattern].map(|start| unsafe { std::slice::from_raw_parts(start, span) });
        let (before, rest) = target.split_at(target_at);
        let (copied, after) = rest.split_at(bytes);
        let poison = [POISON; 2 * GUARD];
        if !poison.starts_with(before) || !poison.starts_with(after) {
            let detail = format!("a copy of {bytes} bytes wrote outside its target");
            return Err(Error::candidate(Outcome::OutOfBounds, detail));
        }
        if *copied != pattern[source_at..][..bytes] {
            let detail = format!("a copy of {bytes} bytes differs from its source");
            return Err(Error::candidate(Outcome::Wrong, detail));
        }
        Ok(result)
    }
}

fn classify(error: CudaError) -> Error {
    match error {
        CudaError::OUT_OF_MEMORY => Error::Unavailable(error.to_string()),
        _ => Error::crashed(error.to_string()),
    }
}

/// The time, unless the copier had to fall back from `protocol`.
fn time_of(protocol: Protocol, (taken, time_us): (Protocol, f64)) -> Result<f64> {
    if taken == protocol {
        return Ok(time_us);
    }
    let detail = format!("this machine lacks the cores or the pinned memory, and ran {taken}");
    Err(Error::candidate(Outcome::OverLimit, detail))
}

impl Bench for CopyBench {
    fn prepare(&mut self, work: Work, setup: &Setup) -> Result<Score> {
        self.copier.get_or_insert_with(|| {
            let largest = Pipeline::new(MAX_PIPELINE_BYTES / MOST_THREADS, 1, MOST_THREADS, false);
            let all = [Protocol::Pipeline(largest), Protocol::ZeroCopy].into_iter();
            Copier::new(self.copies, &self.local.model, all)
        });
        self.subject = copy_of(&setup.shape);
        // Growing is slow, so the first size already has room for all the small ones.
        let bytes = self.subject.2.max(SAMPLE_BYTES) + 4 * GUARD;
        self.reserve(bytes).map_err(classify)?;
        let (whole, pattern) = (self.job(0, 0, bytes), self.buffers().pattern());
        match whole.direction {
            Direction::ToDevice if whole.host == pattern => {}
            // SAFETY: they are two buffers of that size.
            Direction::ToDevice => unsafe { copy_nonoverlapping(pattern, whole.host, bytes) },
            Direction::ToHost => {
                let fill = Job {
                    direction: Direction::ToDevice,
                    ..whole.through(pattern)
                };
                self.run(Protocol::Plain, &fill).map_err(classify)?;
            }
        }
        Ok(self.time(work, &setup.reference, 1)?[0])
    }

    fn check(&mut self, work: Work, candidate: &Candidate) -> Result<Score> {
        let protocol = protocol_of(&candidate.config);
        work.parent.watch(RAGGED.len() + 1, || {
            for bytes in RAGGED {
                self.verify(protocol, bytes)?;
            }
            let odd = (self.subject.2 - 1) | 1;
            time_of(protocol, self.verify(protocol, odd)?).map(Score::microseconds)
        })
    }

    fn time(&mut self, work: Work, candidate: &Candidate, count: usize) -> Result<Vec<Score>> {
        let (protocol, bytes) = (protocol_of(&candidate.config), self.subject.2);
        let job = self.job(0, 0, bytes);
        // While a copy fits in the cache, the first of a sample pays for what ran before it.
        let least = if bytes <= 2 * SAMPLE_BYTES { 3 } else { 1 };
        let repeats = (SAMPLE_BYTES / bytes).clamp(least, MAX_REPEATS);
        let sample = |_| {
            let copy = |_| time_of(protocol, self.run(protocol, &job).map_err(classify)?);
            let times = (0..repeats).map(copy).collect::<Result<Vec<_>>>()?;
            Ok(Score::microseconds(median(&times)))
        };
        work.parent
            .watch(count, || (0..count).map(sample).collect())
    }
}
