//! How alike two configs are, and how that is learned from their times.

use super::space::{Axis, Point};
use crate::algebra::{Cholesky, add_outer, add_scaled, dot};

/// The variance of the logarithm of what is learned, before any trial.
const SPREAD: f64 = 0.5;

/// One way in which two values of a parameter can differ.
#[derive(Clone)]
struct Feature {
    /// Each value's place on a line; empty if all values are equally far apart.
    places: Box<[f64]>,
    weight: Learned,
}

impl Feature {
    /// Adds to `sums` `scale` times the squared distance from the value `at` to each of `values`.
    fn spans(&self, at: usize, mut values: &[usize], scale: f64, mut sums: &mut [f64]) {
        let places = &*self.places;
        while let [other, other_values @ ..] = values
            && let [sum, other_sums @ ..] = sums
        {
            if *other != at {
                *sum += match places {
                    [] => scale,
                    _ => scale * (places[at] - places[*other]) * (places[at] - places[*other]),
                };
            }
            values = other_values;
            sums = other_sums;
        }
    }
}

/// A positive number with a log-normal prior, fitted by steps that follow the gradient's sign.
#[derive(Clone)]
struct Learned {
    value: f64,
    usual: f64,
    step: f64,
}

impl Learned {
    fn new(usual: f64) -> Self {
        Self {
            value: usual,
            usual,
            step: 0.0,
        }
    }

    /// Moves, given the slope of the log-likelihood by the value.
    fn climb(&mut self, slope: f64) {
        let slope = slope * self.value - (self.value / self.usual).ln() / SPREAD;
        let size = match slope * self.step > 0.0 {
            true => self.step.abs() * 1.2,
            false => self.step.abs() * 0.5,
        };
        self.step = size.clamp(0.15, 0.6).min(slope.abs()).copysign(slope);
        self.value *= self.step.exp();
    }
}

/// A Matérn covariance over weighted distances: along each numeric parameter, between any two
/// different values, and between values that are powers of two and those that are not.
#[derive(Clone)]
pub(super) struct Metric {
    /// Each parameter's.
    features: Vec<Vec<Feature>>,
    noise: Learned,
}

impl Metric {
    pub fn new(axes: &[Axis]) -> Self {
        let varied = axes.iter().filter(|axis| axis.values.len() > 1).count();
        let feature = |places: Vec<f64>, weight: f64| Feature {
            places: places.into(),
            weight: Learned::new(weight / varied as f64),
        };
        let features_of = |Axis { values, ordered }: &Axis| match values.len() {
            1 => Vec::new(),
            len if len == 2 || !ordered => vec![feature(Vec::new(), 0.6)],
            len => {
                let line = (0..len).map(|at| at as f64 / (len - 1) as f64).collect();
                let mut features = vec![feature(line, 2.0), feature(Vec::new(), 0.2)];
                let odd: Vec<_> = values
                    .iter()
                    .map(|&value| not_power_of_two(value))
                    .collect();
                if odd.contains(&0.0) && odd.contains(&1.0) {
                    features.push(feature(odd, 0.4));
                }
                features
            }
        };
        Self {
            features: axes.iter().map(features_of).collect(),
            noise: Learned::new(0.03),
        }
    }

    /// The variance of a measurement, where that of the model is 1.
    pub fn variance(&self) -> f64 {
        1.0 + self.noise.value
    }

    /// Adds to `sums` the squared distances along `axis` from the value `at` to each of `values`.
    pub fn add_spans(&self, axis: usize, at: usize, values: &[usize], sums: &mut [f64]) {
        let mut features = self.features[axis].as_slice();
        while let [feature, rest @ ..] = features {
            feature.spans(at, values, feature.weight.value, sums);
            features = rest;
        }
    }

    /// Prepares to learn from the trials at `points`.
    pub fn training_set(&self, points: &[&Point], targets: Vec<f64>) -> TrainingSet {
        let mut all = Vec::new();
        for (axis, features) in self.features.iter().enumerate() {
            let values: Vec<_> = points.iter().map(|point| point[axis]).collect();
            for feature in features {
                let mut spans = vec![0.0; row(points.len()).start];
                for (at, &value) in values.iter().enumerate() {
                    feature.spans(value, &values, 1.0, &mut spans[row(at)]);
                }
                all.push(spans);
            }
        }
        TrainingSet {
            spans: all,
            targets,
        }
    }

    /// Takes a step towards the weights under which the training targets are likeliest.
    pub fn learn(&mut self, TrainingSet { spans, targets }: &TrainingSet) {
        let len = targets.len();
        let mut squares = vec![0.0; row(len).start];
        for (feature, spans) in self.features.iter().flatten().zip(spans) {
            add_scaled(&mut squares, feature.weight.value, spans);
        }
        let mut covariances = squares.clone();
        to_covariances(&mut covariances);
        let mut factor = Cholesky::default();
        for at in 0..len {
            factor.push(&covariances[row(at)][..at], self.variance());
        }
        let white = factor.whiten(targets, &[]);
        let scale = dot(&white, &white) / len as f64;
        if scale < 1e-12 {
            return;
        }
        // How fast the log-likelihood falls as each pair's covariance grows.
        let mut falls = factor.inverse();
        add_outer(&mut falls, -1.0 / scale, &factor.weights(white));
        let trace: f64 = (0..len).map(|at| falls[row(at).end - 1]).sum();
        self.noise.climb(-trace / 2.0);
        scale_by_decay(&mut falls, &squares);
        for (feature, spans) in self.features.iter_mut().flatten().zip(spans) {
            feature.weight.climb(dot(&falls, spans));
        }
    }
}

/// Trials to learn from.
pub(super) struct TrainingSet {
    /// For each feature, the lower half of the matrix of their squared distances.
    spans: Vec<Vec<f64>>,
    targets: Vec<f64>,
}

/// Where a row lies in the lower half of a matrix, with the diagonal.
fn row(at: usize) -> std::ops::Range<usize> {
    at * (at + 1) / 2..(at + 1) * (at + 2) / 2
}

/// 0 for zero and the powers of two, which hardware is built around, and 1 for other values.
pub(super) fn not_power_of_two(value: i64) -> f64 {
    f64::from(value.count_ones() > 1)
}

/// Turns squared distances into covariances.
pub(super) fn to_covariances(mut squares: &mut [f64]) {
    while let [square, rest @ ..] = squares {
        let r = (3.0 * *square).sqrt();
        *square = (1.0 + r) * (-r).exp();
        squares = rest;
    }
}

/// Multiplies each of `values` by how fast the covariance falls at its squared distance.
fn scale_by_decay(mut values: &mut [f64], mut squares: &[f64]) {
    while let [square, other_squares @ ..] = squares
        && let [value, other_values @ ..] = values
    {
        *value *= 1.5 * (-(3.0 * *square).sqrt()).exp();
        squares = other_squares;
        values = other_values;
    }
}
