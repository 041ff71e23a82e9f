//! Copies pageable memory through pinned chunks, on several threads.
//!
//! Every chunk is queued on the caller's stream before the copy returns, which keeps stream order.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use super::crew::Crew;
use super::link::{Job, Link, Status};
use super::slots::Slots;

/// The most chunks that a thread has under way.
pub const MAX_DEPTH: usize = 8;

/// The most threads.
pub const MAX_THREADS: usize = 64;

/// `CU_STREAM_PER_THREAD`, which is another stream on each thread.
const STREAM_PER_THREAD: usize = 2;

/// The longest wait for chunks of another stream, which may itself be waiting for this copy.
const PATIENCE: Duration = Duration::from_millis(2);

/// The chunks and threads of one copier.
pub struct Pipeline {
    link: Link,
    slots: Slots,
    crew: Crew,
    threads: usize,
    /// The stream, chunk size and number of slots of the last copy.
    last: (usize, usize, usize),
}

impl Pipeline {
    /// Room for `bytes` of chunks, and for `threads` threads or one for each core.
    pub fn new(link: Link, bytes: usize, threads: usize) -> Status<Self> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = threads.min(cores).clamp(1, MAX_THREADS);
        Ok(Self {
            link,
            slots: Slots::new(link, bytes, threads * MAX_DEPTH)?,
            crew: Crew::new(threads - 1),
            threads,
            last: (0, 0, 0),
        })
    }

    /// Copies, and returns the number of threads that were called. `None`, with nothing done, if
    /// the chunks do not fit or another stream keeps them.
    pub fn copy(
        &mut self,
        job: &Job,
        chunk: usize,
        depth: usize,
        threads: usize,
    ) -> Status<Option<usize>> {
        let is_per_thread = job.stream.addr() == STREAM_PER_THREAD;
        let threads = threads.min(if is_per_thread { 1 } else { self.threads });
        if depth > MAX_DEPTH
            || [chunk, depth, threads].contains(&0)
            || !self.slots.holds(threads * depth, chunk)
        {
            return Ok(None);
        }
        let layout = (job.stream.addr(), chunk, threads * depth);
        if (is_per_thread || layout != self.last) && !self.drains() {
            return Ok(None);
        }
        self.last = layout;
        let run = Run {
            link: &self.link,
            slots: &self.slots,
            job,
            chunk,
            depth,
            taken: AtomicUsize::new(0),
        };
        let failure = OnceLock::new();
        let lanes = threads.min(job.bytes.div_ceil(chunk));
        self.crew.run(lanes, &|lane| {
            if let Err(error) = run.lane(lane) {
                failure.get_or_init(|| error);
            }
        });
        failure.into_inner().map_or(Ok(Some(threads)), Err)
    }

    /// Whether the last copy's chunks all arrive soon.
    fn drains(&self) -> bool {
        let (start, (_, chunk, count)) = (Instant::now(), self.last);
        (0..count).all(|index| {
            let slot = self.slots.slot(index, chunk);
            while !slot.is_free() {
                if start.elapsed() > PATIENCE {
                    return false;
                }
            }
            true
        })
    }
}

/// One copy, as its threads share it.
struct Run<'a> {
    link: &'a Link,
    slots: &'a Slots,
    job: &'a Job,
    chunk: usize,
    depth: usize,
    /// The bytes that threads have taken on.
    taken: AtomicUsize,
}

impl Run<'_> {
    /// Takes chunks until none is left, through slots that are this lane's alone.
    fn lane(&self, lane: usize) -> Status {
        let _current = self.link.enter()?;
        let _relaxed = self.link.relax_capture();
        let mut under_way = [None::<Job>; MAX_DEPTH];
        let (mut turn, mut idle_turns) = (0, 0);
        while idle_turns < self.depth {
            let slot = self.slots.slot(lane * self.depth + turn, self.chunk);
            if let Some(part) = under_way[turn].take() {
                // SAFETY: it is what this slot last started.
                unsafe { slot.finish(&part)? };
            }
            let offset = self.taken.fetch_add(self.chunk, Ordering::Relaxed);
            if offset < self.job.bytes {
                let part = self.job.part(offset, self.chunk);
                slot.wait()?;
                // SAFETY: the slot is free now, and holds a chunk.
                unsafe { slot.start(&part, |leg| self.link.plain(leg))? };
                under_way[turn] = Some(part);
            } else {
                idle_turns += 1;
            }
            turn = (turn + 1) % self.depth;
        }
        Ok(())
    }
}
