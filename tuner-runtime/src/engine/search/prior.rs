//! What searches under other conditions suggest of this one.

use super::algebra::dot;
use super::metric::Metric;
use super::process::{Probe, Process};
use super::ranking::Ranking;
use super::space::Point;

/// The most trials of all earlier searches that are kept.
const KEPT: usize = 96;

/// A model of the ranks in earlier searches.
pub(super) struct Prior {
    process: Process,
    weights: Vec<f64>,
    /// The best configs of each search, in turns.
    pub favourites: Vec<Point>,
}

impl Prior {
    /// Models `studies`, and teaches `metric` which parameters mattered in them.
    pub fn new(studies: &[Ranking], metric: &mut Metric) -> Self {
        let share = (KEPT / studies.len()).max(2);
        let (mut points, mut targets) = (Vec::new(), Vec::new());
        for study in studies {
            for trial in study.digest(share) {
                points.push(&trial.point);
                targets.push(study.target(trial.time));
            }
        }
        metric.learn(&points, &targets, 6);
        let mut process = Process::new(metric.clone());
        points.iter().for_each(|point| process.push(point));
        let factor = &process.factor;
        let turn = |rank| {
            studies
                .iter()
                .filter_map(move |study| study.trials.get(rank))
        };
        let favourites = (0..share / 2).flat_map(turn);
        Self {
            weights: factor.weights(factor.whiten(&targets, &[])),
            process,
            favourites: favourites
                .filter(|trial| trial.time.is_finite())
                .map(|trial| trial.point.clone())
                .collect(),
        }
    }

    /// The target that the earlier searches predict for `point`.
    pub fn hint(&mut self, point: &[usize]) -> f64 {
        let mut probe = Probe::default();
        self.process.relate(point, &mut probe);
        dot(&probe.covariances, &self.weights)
    }
}
