//! Predicts what measuring at a shape will cost, from the default's trials at other shapes.

use std::time::Duration;

use tuner_core::plan::{Instance, Shape};

/// Making a shape's buffers and its right answer costs about as much as so many trials.
const TRIALS_TO_PREPARE: f64 = 4.0;

/// A shape, and how large it is.
#[derive(Clone, Debug)]
pub struct Size {
    pub shape: Shape,
    /// The product of its fields.
    pub volume: f64,
    /// What the kernel's buffers hold together; `None` if one is longer than any may be.
    pub bytes: Option<u64>,
    /// The same, with the copies of outputs that checking needs.
    pub working_bytes: u64,
}

impl Size {
    pub fn of(instance: Instance) -> Self {
        let (mut bytes, mut working_bytes) = (Some(0), 0);
        for (index, buffer) in instance.plan.kernel().buffers() {
            let len = instance.buffer_len(index, buffer).ok();
            let own = len.map(|len| len.unwrap_or(0) * buffer.element.size() as u64);
            bytes = bytes.zip(own).map(|(all, own)| all + own);
            working_bytes += own.unwrap_or(0) * if buffer.output.is_some() { 3 } else { 1 };
        }
        Self {
            shape: instance.shape.to_vec(),
            volume: volume(instance.shape),
            bytes,
            working_bytes,
        }
    }
}

/// The product of a shape's fields, in which 0 counts as 1.
pub fn volume(shape: &[i64]) -> f64 {
    shape.iter().map(|&size| size.max(1) as f64).product()
}

/// The seconds that a trial of the default took at each shape so far.
#[derive(Default)]
pub struct Costs(Vec<(Size, f64)>);

impl Costs {
    pub fn add(&mut self, size: Size, trial: Duration) {
        self.0.retain(|(known, _)| known.shape != size.shape);
        self.0.push((size, trial.as_secs_f64().max(1e-4)));
    }

    /// The measured shape of the greatest volume.
    pub fn largest(&self) -> Option<&Size> {
        self.0
            .iter()
            .map(|(size, _)| size)
            .max_by(|a, b| a.volume.total_cmp(&b.volume))
    }

    /// The most bytes of any measured shape.
    pub fn most_bytes(&self) -> u64 {
        self.0
            .iter()
            .filter_map(|(size, _)| size.bytes)
            .max()
            .unwrap_or(0)
    }

    fn cheapest(&self) -> f64 {
        self.0.iter().map(|it| it.1).fold(f64::INFINITY, f64::min)
    }

    /// The seconds that the cheapest shape takes to prepare and try once.
    pub fn least_per_shape(&self) -> f64 {
        self.cheapest() * (1.0 + TRIALS_TO_PREPARE)
    }

    /// The most seconds that `size` may take to prepare and try once. Nothing is known of how the
    /// work grows, so it is taken to be cubic in a single field, and quadratic in each of several.
    pub fn most_per_shape(&self, size: &Size) -> f64 {
        let from = |(known, seconds): &(Size, f64)| {
            let ratio = |(&own, &known): (&i64, &i64)| own.max(1) as f64 / known.max(1) as f64;
            let grown = size
                .shape
                .iter()
                .zip(&known.shape)
                .map(ratio)
                .filter(|&it| it > 1.0);
            let (growth, fields) = grown.fold((1.0, 0), |(all, count), it| (all * it, count + 1));
            let bytes = size.working_bytes as f64 / known.working_bytes.max(1 << 16) as f64;
            seconds * f64::max(bytes, f64::powi(growth, if fields == 1 { 3 } else { 2 }))
        };
        self.0.iter().map(from).fold(f64::INFINITY, f64::min) * (1.0 + TRIALS_TO_PREPARE)
    }

    /// About how long one trial takes at `shape`, by the measured shapes of the nearest volumes.
    pub fn trial(&self, shape: &[i64]) -> Duration {
        let own = volume(shape);
        let points = || self.0.iter().map(|(size, seconds)| (size.volume, *seconds));
        let below = points()
            .filter(|it| it.0 <= own)
            .max_by(|a, b| a.0.total_cmp(&b.0));
        let above = points()
            .filter(|it| it.0 > own)
            .min_by(|a, b| a.0.total_cmp(&b.0));
        let seconds = match (below, above) {
            (Some(a), Some(b)) => a.1 + (b.1 - a.1) * (own - a.0) / (b.0 - a.0),
            (Some(a), None) => a.1 * own / a.0,
            (None, Some(b)) => b.1,
            (None, None) => 1e-3,
        };
        Duration::from_secs_f64(seconds.min(1e6))
    }

    /// How many times dearer than a small shape `shape` is to measure.
    pub fn relative(&self, shape: &[i64]) -> f64 {
        (self.trial(shape).as_secs_f64() / (2.0 * self.cheapest()).max(2e-3)).max(1.0)
    }
}
