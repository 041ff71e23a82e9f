//! Questions about what buffers hold, and their answers.

use tuner_core::plan::Element;

use super::{BufferOps, Pattern, Span};
use crate::bench::data::Poison;
use crate::bench::machine::{Machine, Routine, Task};
use crate::error::Result;

/// The memory for results holds at least this many.
const RESULT_SLOTS: u64 = 256;

/// How many elements of a span [`BufferOps::sample`] looks at.
const SAMPLES: u64 = 512;

/// An element is close enough if `|got - want| <= atol + rtol * |want|`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tolerance {
    pub rtol: f64,
    pub atol: f64,
}

/// What to find out about a span.
#[derive(Clone, Copy)]
pub enum Query {
    Checksum(Span),
    /// Elements that are not close to the second span's, after a run that began with this poison.
    Differences(Span, Span, Tolerance, Poison),
    Poisoned(Span),
    Nonfinite(Span),
    /// Elements for which a zero would not be close.
    Nonzero(Span, Tolerance),
    /// The largest finite float, without its sign.
    Largest(Span),
    /// The least `atol` with which the floats are close to the second span's, under this `rtol`.
    Farthest(Span, Span, f64),
}

/// A count or checksum, and the first index that was counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reduction {
    pub sum: u64,
    pub first: u64,
}

impl Reduction {
    /// The answer to [`Query::Largest`] or [`Query::Farthest`].
    pub fn maximum(self) -> f64 {
        f64::from_bits(!self.first)
    }
}

impl Query {
    fn task(self) -> (Routine, Task) {
        let one = |span: Span, mode| Task {
            mode,
            a: Poison::Nan.bits(span.element),
            ..span.task()
        };
        let within = |task, tolerance: Tolerance| Task {
            x: tolerance.rtol,
            y: tolerance.atol,
            ..task
        };
        let two = |span: Span, other: Span, mode| {
            assert_eq!(span.bytes(), other.bytes());
            Task {
                other: other.address,
                ..one(span, mode)
            }
        };
        match self {
            Self::Checksum(span) => (Routine::Checksum, span.widest_task()),
            Self::Differences(span, answer, tolerance, poison) => {
                let task = Task {
                    b: poison.bits(span.element),
                    ..two(span, answer, 0)
                };
                (Routine::Compare, within(task, tolerance))
            }
            Self::Poisoned(span) => (Routine::Compare, one(span, 1)),
            Self::Nonfinite(span) => (Routine::Compare, one(span, 2)),
            Self::Nonzero(span, tolerance) => (Routine::Compare, within(one(span, 3), tolerance)),
            Self::Largest(span) => (Routine::Measure, one(span, 0)),
            Self::Farthest(span, answer, x) => (
                Routine::Measure,
                Task {
                    x,
                    ..two(span, answer, 1)
                },
            ),
        }
    }
}

/// Queries whose answers come back together. Only the newest batch may be used.
pub struct Batch {
    /// Two words for each result.
    results: Span,
    queued: u64,
}

impl<M: Machine> BufferOps<M> {
    /// Answers all `queries` with one wait for the device.
    pub fn ask(&mut self, queries: &[Query]) -> Result<Vec<Reduction>> {
        if queries.is_empty() {
            return Ok(Vec::new());
        }
        let mut batch = self.batch(queries.len())?;
        for query in queries {
            let (routine, task) = query.task();
            self.queue(&mut batch, routine, task)?;
        }
        self.read(batch)
    }

    /// Room for so many results.
    pub fn batch(&mut self, count: usize) -> Result<Batch> {
        let words = 2 * count as u64;
        let results = match self.results {
            Some(results) if results.count >= words => results,
            _ => self.allocate(Element::U64, words.max(2 * RESULT_SLOTS))?,
        };
        self.results = Some(results);
        let (results, _) = results.split(words);
        self.fill(results, Pattern::Constant(0))?;
        Ok(Batch { results, queued: 0 })
    }

    /// Adds two queries to `batch`: the checksum of `output`, and its `differences`. The device takes
    /// those to be none, and reads no more, if the checksum is that of an output that was `right`.
    pub fn queue_comparison(
        &mut self,
        batch: &mut Batch,
        (output, differences): (Span, Query),
        right: Option<Reduction>,
    ) -> Result {
        self.queue(batch, Routine::Checksum, output.widest_task())?;
        let ((routine, task), seed) = (differences.task(), right.map_or(0, |it| it.sum));
        self.queue(batch, routine, Task { seed, ..task })
    }

    /// Waits for the device, and returns the answers in the order of their queries.
    pub fn read(&mut self, batch: Batch) -> Result<Vec<Reduction>> {
        let mut words = vec![[[0; 8]; 2]; batch.queued as usize];
        let bytes = words.as_flattened_mut().as_flattened_mut();
        // SAFETY: a span is allocated, and has a slot for each query.
        unsafe { self.machine.download(batch.results.address, bytes)? };
        let reduction = |[sum, first]: [[u8; 8]; 2]| Reduction {
            sum: u64::from_le_bytes(sum),
            first: !u64::from_le_bytes(first),
        };
        Ok(words.into_iter().map(reduction).collect())
    }

    /// The sizes of some floats from all over `span`. Poison, NaN and infinity count as zero.
    pub fn sample(&mut self, span: Span) -> Result<Vec<f64>> {
        let samples = match self.samples {
            Some(samples) => samples,
            None => self.allocate(Element::F64, SAMPLES)?,
        };
        self.samples = Some(samples);
        let count = span.count.min(SAMPLES);
        let task = Task {
            mode: 2,
            other: samples.address,
            count,
            a: Poison::Nan.bits(span.element),
            b: span.count,
            ..span.task()
        };
        self.reduce(Routine::Measure, task)?;
        let mut words = vec![[0; 8]; count as usize];
        // SAFETY: a span is allocated.
        unsafe {
            self.machine
                .download(samples.address, words.as_flattened_mut())?
        };
        Ok(words.into_iter().map(f64::from_le_bytes).collect())
    }

    /// The result of one routine.
    pub(super) fn reduce(&mut self, routine: Routine, task: Task) -> Result<Reduction> {
        let mut batch = self.batch(1)?;
        self.queue(&mut batch, routine, task)?;
        Ok(self.read(batch)?[0])
    }

    fn queue(&mut self, batch: &mut Batch, routine: Routine, task: Task) -> Result {
        let (slot, _) = batch.results.split(2 * batch.queued).1.split(2);
        batch.queued += 1;
        let result = slot.address;
        // SAFETY: a task names spans, and so does its result.
        unsafe { self.machine.support(routine, Task { result, ..task }) }
    }
}
