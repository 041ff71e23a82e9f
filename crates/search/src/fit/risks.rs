//! Finds the shapes at which a rule's pick is most likely to be a loss, above all against the default.

use std::collections::BTreeMap;

use tuner_core::plan::Shape;

use super::borders::pick;
use super::table::{DEFAULT, Row, distance};
use super::tree::Fitted;
use super::{Fit, Visit};

/// A pick does harm if its log time is this much more than the default's.
const HARMLESS: f64 = 0.02;

/// Harm counts so many times as much as missing a better config.
const HARM: f64 = 12.0;

/// A model may be too sure of itself far from its times. So for each factor of e from the nearest
/// shape at which a pick was measured, its log time is taken to be at least this uncertain.
const DRIFT: f64 = 0.15;

/// A smaller expected loss is not worth a visit.
const LEAST_RISK: f64 = 0.002;

/// How many of the riskiest shapes are weighed against their cost.
const WEIGHED: usize = 96;

/// The visits of one round are at least this far apart.
const APART: f64 = 0.7;

/// Close to the expected excess over zero of a normal variable.
pub(super) fn excess(mean: f64, deviation: f64) -> f64 {
    mean.max(0.0) + 0.4 * deviation * (-1.5 * mean.abs() / (deviation + 1e-9)).exp()
}

impl Fit<'_> {
    /// Adds to `visits` at most `count` that test `tree` where its risk is greatest. `cost` is as for
    /// [`Fit::next`].
    pub(super) fn add_risky(
        &self,
        tree: &Fitted,
        count: usize,
        cost: &dyn Fn(&Shape) -> Option<f64>,
        visits: &mut Vec<Visit>,
    ) {
        // For each config of the rule, the rows at which it is the pick and was measured.
        let mut served = BTreeMap::<usize, Vec<&Row>>::from([(DEFAULT, Vec::new())]);
        for row in &self.rows {
            let column = pick(tree, row);
            let measured = row.times[column].map(|_| row);
            served.entry(column).or_default().extend(measured);
        }
        let risk = |row: usize| (self.risk(row, pick(tree, &self.rows[row]), &served), row);
        let mut rows = Vec::from_iter((0..self.rows.len()).map(risk));
        rows.retain(|&(risk, _)| risk > LEAST_RISK);
        rows.sort_by(|a, b| b.0.total_cmp(&a.0));
        let worth =
            |(risk, row): (f64, usize)| Some((risk / cost(&self.rows[row].shape)?.powf(0.25), row));
        let mut rows = Vec::from_iter(rows.into_iter().filter_map(worth).take(WEIGHED));
        rows.sort_by(|a, b| b.0.total_cmp(&a.0));

        let most = visits.len() + count;
        for (_, row) in rows {
            let own = &self.rows[row];
            let is_apart = |visit: &Visit| distance(&visit.shape, &own.shape) > APART;
            if visits.len() < most && visits.iter().all(is_apart) {
                let (mut visit, column) = (self.visit(row), pick(tree, own));
                if !visit.columns.contains(&column) {
                    visit.columns.push(column);
                }
                visits.push(visit);
            }
        }
    }

    /// Visits to the shapes at which the present rule replaces the default with a config that was not
    /// timed there. Those with the least expected gain come first.
    pub fn untimed_picks(&mut self) -> Vec<Visit> {
        let (tree, mut all) = (self.rule(), Vec::new());
        for (at, row) in self.rows.iter().enumerate() {
            let column = pick(&tree, row);
            if column != DEFAULT && row.launches[column].is_valid && row.times[column].is_none() {
                let (shape, columns) = (row.shape.clone(), vec![DEFAULT, column]);
                all.push((self.estimate(at, column).0, Visit { shape, columns }));
            }
        }
        all.sort_by(|a, b| b.0.total_cmp(&a.0));
        all.into_iter().map(|(_, visit)| visit).collect()
    }

    /// The expected loss that measuring `column` at `row` could avert.
    fn risk(&self, row: usize, column: usize, served: &BTreeMap<usize, Vec<&Row>>) -> f64 {
        let own = &self.rows[row];
        if own.times[column].is_some() || !own.launches[column].is_valid {
            return 0.0;
        }
        let apart = served[&column].iter();
        let apart = apart.map(|it| distance(&it.shape, &own.shape));
        let (mean, deviation) = self.estimate(row, column);
        let deviation = deviation.max(DRIFT * apart.fold(3.0, f64::min));
        let regret = |&rival: &usize| {
            let (other, other_deviation) = self.estimate(row, rival);
            excess(-(mean - other).abs(), deviation.hypot(other_deviation))
        };
        let rivals = served.keys();
        let rivals = rivals.filter(|&&it| it != column && own.launches[it].is_valid);
        let harm = (column != DEFAULT).then(|| excess(mean - HARMLESS, deviation));
        rivals.map(regret).fold(0.0, f64::max) + HARM * harm.unwrap_or(0.0)
    }
}
