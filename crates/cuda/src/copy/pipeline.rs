//! Copies pageable memory through a ring of pinned chunks.
//!
//! Helpers only move bytes on the host. Only the calling thread calls the driver, since several
//! would contend for its lock. It queues every chunk on the job's stream before it returns.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use tuner_core::transfer::{Direction, Pipeline};

use super::calls::{Copies, Job};
use super::slots::Slots;
use super::streaming;
use super::threads::ThreadPool;
use crate::driver::Result;

/// The most chunks in a ring.
const MAX_CHUNKS: usize = 256;

/// The most transfers under way. Each takes one or more neighbouring chunks.
const MAX_TRANSFERS: usize = 16;

/// Chunks are joined into transfers of up to this size, which the bus moves more efficiently.
const TRANSFER_BYTES: usize = 2 << 20;

/// `CU_STREAM_PER_THREAD`, which is another stream on each thread.
const STREAM_PER_THREAD: usize = 2;

/// The longest wait for chunks of another stream, which may itself be waiting for this copy.
const TAKE_OVER_TIMEOUT: Duration = Duration::from_millis(2);

/// The chunks and threads of one copier.
pub struct Ring {
    copies: Copies,
    slots: Slots,
    thread_pool: ThreadPool,
    threads: usize,
    /// For each place in the ring, one more than the number of the last chunk that was moved there.
    moved: Vec<AtomicUsize>,
    /// Transfers that may be under way, oldest first: each one's event, and the chunk after its last.
    transfers: VecDeque<(usize, usize)>,
    stream: usize,
}

impl Ring {
    /// Room for `bytes` of chunks, and for `threads` threads or one for each core.
    pub fn new(copies: Copies, bytes: usize, threads: usize) -> Result<Self> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = threads.clamp(1, cores);
        Ok(Self {
            copies,
            slots: Slots::new(copies, bytes, MAX_TRANSFERS)?,
            thread_pool: ThreadPool::new(threads - 1),
            threads,
            moved: (0..MAX_CHUNKS).map(|_| AtomicUsize::new(0)).collect(),
            transfers: VecDeque::with_capacity(MAX_TRANSFERS),
            stream: 0,
        })
    }

    /// Copies, and returns the pipeline as it ran. `None`, with nothing done, if the chunks do not
    /// fit or another stream keeps them.
    pub fn copy(&mut self, job: &Job, mut pipeline: Pipeline) -> Result<Option<Pipeline>> {
        pipeline.threads = pipeline.threads.min(self.threads);
        let places = pipeline.threads.saturating_mul(pipeline.depth);
        let fits = (1..=self.slots.bytes()).contains(&pipeline.bytes()) && places <= MAX_CHUNKS;
        if !fits || !self.take_over(job.stream.addr())? {
            return Ok(None);
        }
        let moved = &self.moved[..places];
        moved.iter().for_each(|place| place.store(0, Relaxed));
        let run = Run {
            job,
            pipeline,
            slots: &self.slots,
            moved,
            chunks: job.bytes.div_ceil(pipeline.chunk),
            ready: AtomicUsize::new(0),
            taken: AtomicUsize::new(0),
            has_help: AtomicBool::new(false),
            is_over: AtomicBool::new(false),
        };
        let (copies, transfers) = (&self.copies, &mut self.transfers);
        let helpers = pipeline.threads.min(run.chunks) - 1;
        let lead = || run.lead(copies, transfers);
        let led = (self.thread_pool).run(helpers, &run.is_over, &|| run.help(), lead);
        led.map(|()| Some(pipeline))
    }

    /// Waits for the last copy's chunks to leave the ring, and returns whether they have.
    fn take_over(&mut self, stream: usize) -> Result<bool> {
        if let Some(&(event, _)) = self.transfers.back() {
            let (last, start) = (self.slots.slot(event, 0), Instant::now());
            if stream == self.stream && stream != STREAM_PER_THREAD {
                last.wait()?;
            }
            while !last.is_free()? {
                if start.elapsed() > TAKE_OVER_TIMEOUT {
                    return Ok(false);
                }
            }
        }
        self.transfers.clear();
        self.stream = stream;
        Ok(true)
    }
}

/// One copy, as its threads share it. Chunks are numbered from its start.
struct Run<'a> {
    job: &'a Job,
    pipeline: Pipeline,
    slots: &'a Slots,
    moved: &'a [AtomicUsize],
    chunks: usize,
    /// The chunks that may be moved between the ring and the caller's memory.
    ready: AtomicUsize,
    /// Those that some thread has taken on.
    taken: AtomicUsize,
    has_help: AtomicBool,
    is_over: AtomicBool,
}

impl Run<'_> {
    /// The caller's part: it queues transfers, and sees them arrive.
    fn lead(&self, copies: &Copies, transfers: &mut VecDeque<(usize, usize)>) -> Result {
        let places = self.moved.len();
        let longest = (TRANSFER_BYTES / self.pipeline.chunk)
            .min(places / 2)
            .max(1);
        // One side starts with the whole ring to itself.
        let (host_lead, bus_lead) = match self.job.direction {
            Direction::ToDevice => (places, 0),
            Direction::ToHost => (0, places),
        };
        let (mut moved, mut queued, mut arrived, mut event) = (0, 0, 0, 0);
        while moved < self.chunks || queued < self.chunks {
            // Its chunk would never be moved.
            assert!(!self.is_over.load(Relaxed), "a copying thread panicked");
            self.ready
                .store((arrived + host_lead).min(self.chunks), Release);
            while moved < self.chunks && self.moved[moved % places].load(Acquire) == moved + 1 {
                moved += 1;
            }
            // The first transfers to the host are short, so that helpers soon have work.
            let most = longest.min(queued + 1).min(places - queued % places);
            let end = (moved + bus_lead).min(queued + most).min(self.chunks);
            if end > queued && transfers.len() < MAX_TRANSFERS {
                let (part, memory) = self.part(queued, end - queued);
                copies.plain(&part.through(memory))?;
                self.slots.slot(event, 0).mark(self.job)?;
                transfers.push_back((event, end));
                (queued, event) = (end, (event + 1) % MAX_TRANSFERS);
            } else if let Some(&(oldest, end)) = transfers.front()
                && self.slots.slot(oldest, 0).is_free()?
            {
                arrived = end;
                transfers.pop_front();
            } else if self.pipeline.threads <= 4 || !self.has_help.load(Relaxed) {
                // With more threads than that, the caller only queues transfers, to keep the bus
                // busy.
                self.move_next();
            }
        }
        Ok(())
    }

    /// A helper's part.
    fn help(&self) {
        /// Beyond this wait the stream is busy with other work, and the core is given up.
        const SPIN: Duration = Duration::from_millis(1);
        self.has_help.store(true, Relaxed);
        let mut since = Instant::now();
        while self.taken.load(Relaxed) < self.chunks && !self.is_over.load(Relaxed) {
            if self.move_next() {
                since = Instant::now();
            } else if since.elapsed() < SPIN {
                std::thread::yield_now();
            } else {
                std::thread::sleep(SPIN / 10);
            }
        }
    }

    /// Moves one chunk between the ring and the caller's memory, if one is ready.
    fn move_next(&self) -> bool {
        let take = |next| (next < self.ready.load(Acquire)).then_some(next + 1);
        let Ok(chunk) = self.taken.fetch_update(Relaxed, Relaxed, take) else {
            return false;
        };
        let (part, memory) = self.part(chunk, 1);
        let (from, to) = match part.direction {
            Direction::ToDevice => (part.host, memory),
            Direction::ToHost => (memory, part.host),
        };
        // SAFETY: a chunk that is ready has its place to itself, and this thread alone took it.
        unsafe {
            match self.pipeline.streaming {
                true => streaming::copy(from, to, part.bytes),
                false => std::ptr::copy_nonoverlapping(from, to, part.bytes),
            }
        }
        self.moved[chunk % self.moved.len()].store(chunk + 1, Release);
        true
    }

    /// `count` chunks from `first`, which must not wrap round the ring, and their place in it.
    fn part(&self, first: usize, count: usize) -> (Job, *mut u8) {
        let size = self.pipeline.chunk;
        let place = self
            .slots
            .memory()
            .wrapping_add(first % self.moved.len() * size);
        (self.job.part(first * size, count * size), place)
    }
}
