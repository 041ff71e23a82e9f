//! A Gaussian process for one config's log time at every shape of the table.
//!
//! It is a Matérn kernel plus a linear part, over the logs of the fields, of the blocks for each
//! multiprocessor and of the waves, and over whether sizes are aligned. It learns a time at a time,
//! and keeps its prediction for every row up to date.

use super::table::{DEFAULT, Problem, Row, log_size};
use crate::algebra::{Cholesky, dot};

/// The most times that one config's model learns from. The work grows as their square.
const MOST_TIMES: usize = 200;

/// The variances of the constant, the linear and the Matérn part.
const CONSTANT: f64 = 16.0;
const LINEAR: f64 = 4.0;
const MATERN: f64 = 1.0;

/// How far log times stray from their trend, before any is known; and how many times that guess is
/// worth.
const SPREAD: f64 = 0.3;
const SPREAD_WEIGHT: f64 = 4.0;

/// The choices that all configs' models share.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Settings {
    /// Whether times are taken relative to the default's, which cancels what slows all configs.
    pub is_relative: bool,
    /// Whether times may jump.
    pub is_rough: bool,
    /// How much a factor of e in a field, and in the blocks and waves, changes.
    pub field_scale: f64,
    pub wave_scale: f64,
    /// The noise of a time, relative to the spread.
    pub noise: f64,
    /// The fields and divisors for which multiples behave differently.
    pub alignments: Vec<(usize, i64)>,
}

/// Where a row lies for one config's model.
struct Features {
    values: Vec<f64>,
    square: f64,
}

impl Settings {
    fn features(&self, problem: &Problem, origin: &Row, row: &Row, column: usize) -> Features {
        let mut values = Vec::new();
        for (&size, &first) in row.shape.iter().zip(&origin.shape) {
            values.push(self.field_scale * (log_size(size) - log_size(first)));
        }
        if self.wave_scale > 0.0 {
            let launch = row.launches[column];
            for at_once in [problem.sm_count, launch.wave] {
                let rounds = (launch.blocks.clamp(1, 1 << 40) as f64 / at_once as f64).ceil();
                values.push(self.wave_scale * rounds.ln());
            }
        }
        for &(field, divisor) in &self.alignments {
            values.push(if row.shape[field] % divisor == 0 {
                1.0
            } else {
                0.0
            });
        }
        Features {
            square: dot(&values, &values),
            values,
        }
    }

    fn covariance(&self, a: &Features, b: &Features) -> f64 {
        let product = dot(&a.values, &b.values);
        let apart = (a.square + b.square - 2.0 * product).abs().sqrt();
        let matern = match self.is_rough {
            true => (-0.5 * apart).exp(),
            false => (1.0 + 1.73 * apart) * (-1.73 * apart).exp(),
        };
        CONSTANT + LINEAR * product + MATERN * matern
    }

    /// What the model of `column` learns from `row`, if that config was measured there.
    fn target(&self, origin: &Row, row: &Row, column: usize) -> Option<f64> {
        let base = if self.is_relative { row } else { origin };
        Some(row.times[column]? - base.times[DEFAULT]?)
    }

    /// For each of `rows` at which `column` was measured, the error of a prediction from the others.
    pub fn errors(&self, problem: &Problem, rows: &[&Row], column: usize) -> Vec<Option<f64>> {
        let mut factor = Cholesky::default();
        let (mut known, mut targets, mut places) = (Vec::new(), Vec::new(), Vec::new());
        for (place, row) in rows.iter().enumerate() {
            let Some(target) = self.target(rows[0], row, column) else {
                continue;
            };
            let own = self.features(problem, rows[0], row, column);
            let covariances: Vec<f64> = known.iter().map(|it| self.covariance(it, &own)).collect();
            factor.push(
                &covariances,
                self.covariance(&own, &own) + self.noise.powi(2),
            );
            known.push(own);
            targets.push(target);
            places.push(place);
        }
        let weights = factor.weights(factor.whiten(&targets, &[]));
        let inverse = factor.inverse();
        let mut errors = vec![None; rows.len()];
        for (at, place) in places.into_iter().enumerate() {
            errors[place] = Some(weights[at] / inverse[at * (at + 3) / 2]);
        }
        errors
    }
}

/// A model's belief about one row.
struct Belief {
    features: Features,
    /// Its covariances with the rows that were learnt, whitened.
    whitened: Vec<f64>,
    mean: f64,
    variance: f64,
}

/// A time that was learnt: its row, and the deviation and the surprise that it had then.
struct Learnt {
    row: usize,
    deviation: f64,
    surprise: f64,
}

/// One config's model.
#[derive(Default)]
pub(super) struct Model {
    beliefs: Vec<Belief>,
    learnt: Vec<Learnt>,
    /// The sum of the squared surprises.
    surprises: f64,
}

impl Model {
    /// Takes in the rows and the times that are new. `origin` is a measured row, always the same one.
    pub fn update(
        &mut self,
        problem: &Problem,
        settings: &Settings,
        rows: &[Row],
        origin: usize,
        column: usize,
    ) {
        let origin = &rows[origin];
        for row in &rows[self.beliefs.len()..] {
            let features = settings.features(problem, origin, row, column);
            let mut belief = Belief {
                variance: settings.covariance(&features, &features),
                features,
                whitened: Vec::new(),
                mean: 0.0,
            };
            for learnt in &self.learnt {
                let other = &self.beliefs[learnt.row];
                belief.learn(settings, &other.features, &other.whitened, learnt);
            }
            self.beliefs.push(belief);
        }
        let mut is_learnt = vec![false; rows.len()];
        self.learnt.iter().for_each(|it| is_learnt[it.row] = true);
        for (index, row) in rows.iter().enumerate() {
            if !is_learnt[index]
                && self.learnt.len() < MOST_TIMES
                && let Some(target) = settings.target(origin, row, column)
            {
                let own = &self.beliefs[index];
                let deviation = (own.variance.max(0.0) + settings.noise.powi(2)).sqrt();
                let learnt = Learnt {
                    row: index,
                    deviation,
                    surprise: (target - own.mean) / deviation,
                };
                let features = settings.features(problem, origin, row, column);
                let whitened = own.whitened.clone();
                for belief in &mut self.beliefs {
                    belief.learn(settings, &features, &whitened, &learnt);
                }
                self.surprises += learnt.surprise.powi(2);
                self.learnt.push(learnt);
            }
        }
    }

    /// The mean and the standard deviation of what it learns, at `row`.
    pub fn predict(&self, row: usize) -> (f64, f64) {
        let squares = self.surprises + SPREAD_WEIGHT * SPREAD * SPREAD;
        let spread = squares / (self.learnt.len() as f64 + SPREAD_WEIGHT);
        let belief = &self.beliefs[row];
        (belief.mean, (spread * belief.variance.max(0.0)).sqrt())
    }
}

impl Belief {
    /// Takes in a time at the row that has `features` and `whitened`.
    fn learn(
        &mut self,
        settings: &Settings,
        features: &Features,
        whitened: &[f64],
        learnt: &Learnt,
    ) {
        let unexplained =
            settings.covariance(&self.features, features) - dot(&self.whitened, whitened);
        let share = unexplained / learnt.deviation;
        self.whitened.push(share);
        self.mean += share * learnt.surprise;
        self.variance -= share * share;
    }
}
