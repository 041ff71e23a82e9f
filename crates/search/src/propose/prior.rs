//! What guides a search while it has few trials of its own.

use super::metric::{Metric, not_power_of_two};
use super::process::{Process, Query};
use super::ranking::Ranking;
use super::space::Axis;
use crate::algebra::dot;

/// The most trials of all earlier searches that are kept.
const KEPT: usize = 64;

/// What is expected of a config before anything is measured here.
pub(super) enum Prior {
    /// Powers of two tend to be faster. It holds each value's [`not_power_of_two`], less its axis's
    /// mean.
    PowersOfTwo(Vec<Vec<f64>>),
    /// A model of the ranks in earlier searches.
    WarmStart { process: Process, weights: Vec<f64> },
}

impl Prior {
    pub fn powers_of_two(axes: &[Axis]) -> Self {
        let centred = |axis: &Axis| {
            let odd = |&value: &i64| {
                if axis.ordered {
                    not_power_of_two(value)
                } else {
                    0.0
                }
            };
            let mean = axis.values.iter().map(odd).sum::<f64>() / axis.values.len() as f64;
            axis.values.iter().map(|value| odd(value) - mean).collect()
        };
        Self::PowersOfTwo(axes.iter().map(centred).collect())
    }

    /// Models `earlier_searches`, and teaches `metric` which parameters mattered in them.
    pub fn warm_start(earlier_searches: &[Ranking], metric: &mut Metric) -> Self {
        let share = (KEPT / earlier_searches.len()).max(2);
        let (mut points, mut targets) = (Vec::new(), Vec::new());
        for ranking in earlier_searches {
            for trial in ranking.subsample(share) {
                points.push(&trial.point);
                targets.push(ranking.target(trial.time));
            }
        }
        let training_set = metric.training_set(&points, targets.clone());
        (0..4).for_each(|_| metric.learn(&training_set));
        let mut process = Process::new(metric.clone());
        points.iter().for_each(|point| process.push(point));
        let factor = &process.factor;
        Self::WarmStart {
            weights: factor.weights(factor.whiten(&targets, &[])),
            process,
        }
    }

    /// The multiple of the hints that the targets are taken to be, until trials show otherwise.
    pub fn initial_trust(&self) -> f64 {
        match self {
            Self::PowersOfTwo(_) => 0.4,
            Self::WarmStart { .. } => 0.7,
        }
    }

    /// The target that it suggests for `point`.
    pub fn hint(&mut self, point: &[usize]) -> f64 {
        match self {
            Self::PowersOfTwo(axes) => axes.iter().zip(point).map(|(odd, &at)| odd[at]).sum(),
            Self::WarmStart { process, weights } => {
                let mut query = Query::default();
                process.relate(point, &mut query);
                dot(&query.covariances, weights)
            }
        }
    }
}
