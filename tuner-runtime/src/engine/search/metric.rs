//! How alike two configs are, and how that is learned from their times.

use super::algebra::{Cholesky, add_outer, add_scaled, dot};
use super::space::{Axis, Point};

/// One way in which two values of a parameter can differ.
#[derive(Clone)]
struct Feature {
    axis: usize,
    /// Each value's place on a line; empty if all values are equally far apart.
    places: Box<[f64]>,
    weight: Learned,
}

impl Feature {
    /// Appends the squared distance from the value `at` to that of each of `points`.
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
        let slope = slope * self.value - (self.value / self.usual).ln() / 0.3;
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
    features: Vec<Feature>,
    noise: Learned,
}

impl Metric {
    pub fn new(axes: &[Axis]) -> Self {
        let varied = axes.iter().filter(|axis| axis.values.len() > 1).count();
        let mut features = Vec::new();
        for (index, Axis { values, ordered }) in axes.iter().enumerate() {
            let mut add = |places: Vec<f64>, weight: f64| {
                features.push(Feature {
                    axis: index,
                    places: places.into(),
                    weight: Learned::new(0.6 * weight / varied as f64),
                })
            };
            if *ordered && values.len() > 2 {
                let last = (values.len() - 1) as f64;
                add((0..values.len()).map(|at| at as f64 / last).collect(), 2.0);
                add(Vec::new(), 0.5);
                let is_power = |value: &i64| f64::from(value.count_ones() == 1);
                let powers: Vec<_> = values.iter().map(is_power).collect();
                if powers.contains(&0.0) && powers.contains(&1.0) {
                    add(powers, 0.5);
                }
            } else if values.len() > 1 {
                add(Vec::new(), 1.0);
            }
        }
        Self {
            features,
            noise: Learned::new(0.01),
        }
    }

    /// The variance of a measurement, where that of the model is 1.
    pub fn variance(&self) -> f64 {
        1.0 + self.noise.value
    }

    /// Adds to `sums` the squared distances along `axis` from the value `at` to each of `values`.
    pub fn add_spans(&self, axis: usize, at: usize, values: &[usize], sums: &mut [f64]) {
        let mut features = self.features.as_slice();
        while let [feature, rest @ ..] = features {
            if feature.axis == axis {
                feature.spans(at, values, feature.weight.value, sums);
            }
            features = rest;
        }
    }

    /// Takes `steps` towards the weights under which `targets` are likeliest.
    pub fn learn(&mut self, points: &[&Point], targets: &[f64], steps: usize) {
        let len = points.len();
        let row = |at: usize| at * (at + 1) / 2..(at + 1) * (at + 2) / 2;
        let pairs = len * (len + 1) / 2;
        let spans_of = |feature: &Feature| {
            let values: Vec<_> = points.iter().map(|point| point[feature.axis]).collect();
            let mut spans = vec![0.0; pairs];
            for (at, &value) in values.iter().enumerate() {
                feature.spans(value, &values, 1.0, &mut spans[row(at)]);
            }
            spans
        };
        let spans: Vec<_> = self.features.iter().map(spans_of).collect();
        for _ in 0..steps {
            let mut squares = vec![0.0; pairs];
            for (feature, spans) in self.features.iter().zip(&spans) {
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
            for (feature, spans) in self.features.iter_mut().zip(&spans) {
                feature.weight.climb(dot(&falls, spans));
            }
        }
    }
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
