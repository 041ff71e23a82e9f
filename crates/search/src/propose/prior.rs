//! What guides a search while it has few trials of its own.

use super::algebra::dot;
use super::metric::{Metric, oddness};
use super::process::{Probe, Process};
use super::ranking::Ranking;
use super::space::Axis;

/// The most trials of all earlier searches that are kept.
const KEPT: usize = 64;

/// What is expected of a config before anything is measured here.
pub(super) enum Prior {
    /// Powers of two tend to be faster. It holds each value's [`oddness`], less its axis's mean.
    Habit(Vec<Vec<f64>>),
    /// A model of the ranks in earlier searches.
    Recalled { process: Process, weights: Vec<f64> },
}

impl Prior {
    pub fn habit(axes: &[Axis]) -> Self {
        let centred = |axis: &Axis| {
            let odd = |&value: &i64| if axis.ordered { oddness(value) } else { 0.0 };
            let mean = axis.values.iter().map(odd).sum::<f64>() / axis.values.len() as f64;
            axis.values.iter().map(|value| odd(value) - mean).collect()
        };
        Self::Habit(axes.iter().map(centred).collect())
    }

    /// Models `studies`, and teaches `metric` which parameters mattered in them.
    pub fn recall(studies: &[Ranking], metric: &mut Metric) -> Self {
        let share = (KEPT / studies.len()).max(2);
        let (mut points, mut targets) = (Vec::new(), Vec::new());
        for study in studies {
            for trial in study.digest(share) {
                points.push(&trial.point);
                targets.push(study.target(trial.time));
            }
        }
        let lesson = metric.lesson(&points, targets.clone());
        (0..4).for_each(|_| metric.learn(&lesson));
        let mut process = Process::new(metric.clone());
        points.iter().for_each(|point| process.push(point));
        let factor = &process.factor;
        Self::Recalled {
            weights: factor.weights(factor.whiten(&targets, &[])),
            process,
        }
    }

    /// The multiple of the hints that the targets are taken to be, until trials show otherwise.
    pub fn credit(&self) -> f64 {
        match self {
            Self::Habit(_) => 0.4,
            Self::Recalled { .. } => 0.7,
        }
    }

    /// The target that it suggests for `point`.
    pub fn hint(&mut self, point: &[usize]) -> f64 {
        match self {
            Self::Habit(axes) => axes.iter().zip(point).map(|(odd, &at)| odd[at]).sum(),
            Self::Recalled { process, weights } => {
                let mut probe = Probe::default();
                process.relate(point, &mut probe);
                dot(&probe.covariances, weights)
            }
        }
    }
}
