//! Fits a rule to a range of shapes, and says what to measure for it.
//!
//! A sample of the range makes the rows of a table, and the configs make its columns. A model of each
//! config predicts the cells that were not measured. The next cells to measure are those that could
//! change a pick. The rule is a decision tree that is fitted to the whole table, predictions and all.
//! docs/ranges.md has the method and its scores.

mod binaries;
mod borders;
mod calibrate;
mod model;
mod risks;
pub mod shapes;
mod table;
#[cfg(test)]
mod tests;
mod tree;

use std::collections::{BTreeSet, HashMap};

use tuner_core::plan::Shape;

use self::model::{Model, Settings};
use self::table::Row;
pub use self::table::{Column, DEFAULT, Kernel, Launch, Problem, distance};
pub use self::tree::{Fitted, Question};

/// A config is measured at a shape if its log time may be within this of the best there.
const CONTENDER: f64 = 0.06;

/// How many standard deviations better than predicted a config may be, and how many worse.
const HOPE: f64 = 1.0;
const CAUTION: f64 = 0.3;

/// The most configs to measure at one shape beside the default: at first, and once there is a rule.
const MOST_CONTENDERS: [usize; 2] = [14, 10];

/// What a config must gain to replace the default.
const WORTHWHILE: f64 = 0.005;

/// Being slower than the default counts this many times over.
const HARM: f64 = 3.0;

/// What running a config loses where it cannot be checked: more than it could gain anywhere.
const UNCHECKED: f64 = 100.0;

/// What running a default that failed a check loses: more than a slow config does, and less than an
/// unchecked one.
const FAILED_DEFAULT: f64 = 20.0;

/// A measured shape counts for so many that are only predicted.
const MEASURED_WEIGHT: f64 = 2.0;

/// How often the rule is fitted and then tested, and the most visits each time to its borders and to
/// the shapes where its risk is greatest.
const ROUNDS: usize = 16;
const BORDERS_AT_ONCE: usize = 4;
const RISKS_AT_ONCE: usize = 6;

/// Some configs to measure at a shape. The default is first, unless it has been measured there.
#[derive(Clone, Debug)]
pub struct Visit {
    /// The shape.
    pub shape: Shape,
    /// The configs' columns.
    pub columns: Vec<usize>,
}

/// The state of a fit.
pub struct Fit<'a> {
    kernel: &'a dyn Kernel,
    problem: Problem,
    rows: Vec<Row>,
    positions: HashMap<Shape, usize>,
    /// The weight of a row that is added later.
    usual_weight: f64,
    /// The columns that may still be picked.
    open: Vec<usize>,
    settings: Settings,
    /// How many shapes were measured when the settings were chosen.
    calibrated_at: usize,
    /// One for each column, or none if they must be made anew.
    models: Vec<(usize, Model)>,
    /// The first row that was measured.
    origin: Option<usize>,
    /// The rows that [`Self::next`] has given out, each with how often.
    visits: HashMap<usize, usize>,
    /// The rows at which no config can be checked.
    unchecked: BTreeSet<usize>,
    /// Whether any valid config is better than the default.
    avoids_default: bool,
    /// The visits of the present round that are left, the next one last.
    due: Vec<Visit>,
    rounds: usize,
    /// Whether it still measures wherever the best config is in doubt, with no rule in mind.
    is_exploring: bool,
}

impl<'a> Fit<'a> {
    /// A fit that is to serve `shapes`, which are distinct and come with their weights.
    pub fn new(kernel: &'a dyn Kernel, problem: Problem, shapes: &[(Shape, f64)]) -> Self {
        let total: f64 = shapes.iter().map(|(_, weight)| weight).sum();
        let mut fit = Self {
            kernel,
            open: (1..problem.columns.len()).collect(),
            problem,
            rows: Vec::new(),
            positions: HashMap::new(),
            usual_weight: 0.5 / shapes.len() as f64,
            settings: calibrate::first(),
            calibrated_at: 0,
            models: Vec::new(),
            origin: None,
            visits: HashMap::new(),
            unchecked: BTreeSet::new(),
            avoids_default: false,
            due: Vec::new(),
            rounds: 0,
            is_exploring: true,
        };
        for (shape, weight) in shapes {
            let row = fit.row_of(shape);
            fit.rows[row].weight = weight / total;
        }
        fit
    }

    /// The index of the row for `shape`, which is added if it is new.
    fn row_of(&mut self, shape: &Shape) -> usize {
        *self.positions.entry(shape.clone()).or_insert_with(|| {
            let columns = 0..self.problem.columns.len();
            self.rows.push(Row {
                shape: shape.clone(),
                weight: self.usual_weight,
                times: vec![None; columns.len()],
                launches: columns.map(|it| self.kernel.launch(shape, it)).collect(),
            });
            self.rows.len() - 1
        })
    }

    /// Learns the time of a config at a shape. The default's must come before any other's.
    pub fn observe(&mut self, shape: &Shape, column: usize, time: f64) {
        let row = self.row_of(shape);
        let time = time.max(1e-6).ln();
        if self.rows[row].times[column]
            .replace(time)
            .is_some_and(|before| before != time)
        {
            self.models.clear();
        }
        self.origin.get_or_insert(row);
    }

    /// Learns that a config cannot be launched at a shape.
    pub fn forbid(&mut self, shape: &Shape, column: usize) {
        let row = self.row_of(shape);
        self.rows[row].launches[column].is_valid = false;
    }

    /// Has it pick only the configs whose columns `may_win`.
    pub fn retain(&mut self, may_win: impl Fn(usize) -> bool) {
        self.open.retain(|&column| may_win(column));
    }

    /// Learns that no config can be checked at `shape`. The rule then keeps the default wherever that
    /// is nearer than any other measured shape.
    pub fn keep_default_near(&mut self, shape: &Shape) {
        let row = self.row_of(shape);
        self.unchecked.insert(row);
    }

    /// Learns that the default failed a check. The rule then picks another config wherever it can, even
    /// a slower one.
    pub fn avoid_default(&mut self) {
        self.avoids_default = true;
    }

    /// All shapes of its table.
    pub fn shapes(&self) -> impl Iterator<Item = &Shape> {
        self.rows.iter().map(|row| &row.shape)
    }

    /// The shapes that were measured.
    pub fn measured(&self) -> impl Iterator<Item = &Shape> {
        self.rows
            .iter()
            .filter(|row| row.is_measured())
            .map(|row| &row.shape)
    }

    /// Brings the models up to date, and chooses their settings again once there is much more to go by.
    fn update(&mut self) {
        let origin = self.origin.expect("the default is measured first");
        let measured = self.measured().count();
        if measured >= 8 && (measured.min(128) * 2 > self.calibrated_at * 3) {
            self.calibrate();
        }
        if self.models.is_empty() {
            self.models = (0..self.problem.columns.len())
                .map(|it| (it, Model::default()))
                .collect();
        }
        let (problem, settings, rows) = (&self.problem, &self.settings, &self.rows);
        let update = |(column, model): &mut (usize, Model)| {
            model.update(problem, settings, rows, origin, *column)
        };
        problem.map(&mut self.models, update);
    }

    fn calibrate(&mut self) {
        self.calibrated_at = self.measured().count();
        let settings = calibrate::improve(&self.problem, &self.rows, self.settings.clone());
        if settings != self.settings {
            self.settings = settings;
            self.models.clear();
        }
    }

    /// The log time of `column` at `row` less the default's, and its standard deviation.
    fn estimate(&self, row: usize, column: usize) -> (f64, f64) {
        let times = &self.rows[row].times;
        if column == DEFAULT {
            return (0.0, 0.0);
        }
        if let (Some(own), Some(default)) = (times[column], times[DEFAULT]) {
            return (own - default, 0.0);
        }
        let (own, default) = (
            self.models[column].1.predict(row),
            self.models[DEFAULT].1.predict(row),
        );
        (own.0 - default.0, own.1)
    }

    /// The columns that may run at `row` with their estimates, and the least mean among them and the
    /// default.
    fn estimates(&self, row: usize) -> (Vec<(usize, f64, f64)>, f64) {
        let (mut all, mut best) = (Vec::with_capacity(self.open.len()), 0.0);
        let launches = self.rows[row].launches.as_slice();
        for &column in &self.open {
            if launches[column].is_valid {
                let (mean, deviation) = self.estimate(row, column);
                all.push((column, mean, deviation));
                best = if mean < best { mean } else { best };
            }
        }
        (all, best)
    }

    /// The configs that are still to be measured at `row`, since they may be the best there.
    fn visit(&self, row: usize) -> Visit {
        let own = &self.rows[row];
        let (mut all, best) = self.estimates(row);
        let hope = |&(_, mean, deviation): &(usize, f64, f64)| mean - HOPE * deviation;
        all.retain(|it| own.times[it.0].is_none() && hope(it) < best + CONTENDER);
        all.sort_by(|a, b| hope(a).total_cmp(&hope(b)));
        let contenders = all
            .into_iter()
            .take(MOST_CONTENDERS[usize::from(self.rounds > 0)])
            .map(|(column, ..)| column);
        let default = (!own.is_measured()).then_some(DEFAULT);
        Visit {
            shape: own.shape.clone(),
            columns: default.into_iter().chain(contenders).collect(),
        }
    }

    /// What is worth measuring at `shape`.
    pub fn visit_at(&mut self, shape: &Shape) -> Visit {
        let row = self.row_of(shape);
        self.update();
        self.visit(row)
    }

    /// About how much a pick at `row` loses for want of a measurement there.
    fn doubt(&self, row: usize) -> f64 {
        let (all, best) = self.estimates(row);
        let leader = all.iter().find(|it| it.1 == best).map_or(0.0, |it| it.2);
        let (mut most, mut sum) = (0.0, 0.0);
        for (_, mean, deviation) in all.into_iter().chain([(DEFAULT, 0.0, 0.0)]) {
            let spread = (deviation * deviation + leader * leader).sqrt();
            if mean > best && spread > 0.0 {
                let gain = risks::excess(best - mean, spread);
                most = if gain > most { gain } else { most };
                sum += gain;
            }
        }
        most + 0.2 * sum + 0.1 * leader
    }

    /// Has [`Self::next`] turn to testing a rule now.
    pub fn stop_exploring(&mut self) {
        self.is_exploring = false;
    }

    /// What to measure next, or `None` once about `shapes` shapes are measured or the rule is
    /// settled. `cost` is how many times dearer than usual a shape is to measure, or `None` if it
    /// is too dear.
    pub fn next(&mut self, shapes: usize, cost: &dyn Fn(&Shape) -> Option<f64>) -> Option<Visit> {
        let measured = self.measured().count();
        if measured < shapes * 11 / 20 && self.is_exploring {
            self.update();
            let is_open = |row: &usize| self.visits.get(row).is_none_or(|&count| count < 2);
            let worth = |row: usize| {
                (
                    self.doubt(row) * (self.rows[row].weight / self.usual_weight).min(8.0).sqrt(),
                    row,
                )
            };
            let mut rows: Vec<_> = (0..self.rows.len()).filter(is_open).map(worth).collect();
            rows.sort_by(|a, b| b.0.total_cmp(&a.0));
            let mut best: Option<(f64, usize)> = None;
            for (worth, row) in rows {
                if best.is_some_and(|best| worth <= best.0) {
                    break;
                }
                if let Some(cost) = cost(&self.rows[row].shape)
                    && best.is_none_or(|best| worth / cost.sqrt() > best.0)
                    && !self.visit(row).columns.is_empty()
                {
                    best = Some((worth / cost.sqrt(), row));
                }
            }
            if let Some((_, row)) = best {
                *self.visits.entry(row).or_default() += 1;
                return Some(self.visit(row));
            }
        }
        self.stop_exploring();
        while self.due.is_empty() && self.rounds < ROUNDS && measured < shapes {
            if self.rounds < 3 {
                self.calibrate();
            }
            self.rounds += 1;
            let tree = self.rule();
            let mut due = self.borders(&tree);
            due.retain(|visit| cost(&visit.shape).is_some());
            due.truncate(BORDERS_AT_ONCE);
            self.add_risky(&tree, RISKS_AT_ONCE, cost, &mut due);
            due.reverse();
            if due.is_empty() {
                self.rounds = ROUNDS;
            }
            self.due = due;
        }
        self.due.pop()
    }

    /// Whether the nearest shape to `row` that was visited is one at which no config can be checked.
    fn is_unchecked(&self, row: usize) -> bool {
        let apart = |other: &usize| distance(&self.rows[row].shape, &self.rows[*other].shape);
        let Some(nearest) = self.unchecked.iter().map(apart).reduce(f64::min) else {
            return false;
        };
        let mut checked = (0..self.rows.len())
            .filter(|it| self.rows[*it].is_measured() && !self.unchecked.contains(it));
        checked.all(|it| apart(&it) > nearest)
    }

    /// What picking each column loses at `row`, as a log time. Where a config is not valid, the default
    /// runs in its place.
    fn losses(&self, row: usize) -> Vec<f64> {
        if self.is_unchecked(row) {
            let loss = |column| if column == DEFAULT { 0.0 } else { UNCHECKED };
            return (0..self.problem.columns.len()).map(loss).collect();
        }
        let (all, best) = self.estimates(row);
        // A large loss at a few shapes is worse than a small one at many.
        let loss = |mean: f64| (mean - best) * (1.0 + (mean - best).min(1.0));
        let (of_default, harm_weight) = match self.avoids_default {
            true => (loss(0.0) + FAILED_DEFAULT, 0.0),
            false => (loss(0.0), HARM),
        };
        let mut losses = vec![of_default + WORTHWHILE; self.problem.columns.len()];
        losses[DEFAULT] = of_default;
        for (column, mean, deviation) in all {
            let harm = (mean + CAUTION * deviation - 0.01).max(0.0);
            losses[column] = loss(mean) + WORTHWHILE + harm_weight * harm;
        }
        losses
    }

    /// The best rule, by what is known now.
    pub fn rule(&mut self) -> Fitted {
        self.update();
        let losses: Vec<_> = (0..self.rows.len()).map(|row| self.losses(row)).collect();
        let weight = |row: &Row| match row.is_measured() {
            true => row.weight + (MEASURED_WEIGHT - 1.0) * 2.0 * self.usual_weight,
            false => row.weight,
        };
        let weights: Vec<_> = self.rows.iter().map(weight).collect();
        let columns = binaries::choose(&self.problem, &weights, &losses, &self.open);
        tree::grow(
            &self.problem,
            &self.rows,
            &weights,
            &losses,
            &columns,
            &self.settings.alignments,
        )
    }

    /// The column that `tree` runs at each shape of the table, with whether it was measured there.
    pub fn picks(&self, tree: &Fitted) -> Vec<(&Shape, usize, bool)> {
        let pick = |row: &Row| {
            let column = borders::pick(tree, row);
            let column = if row.launches[column].is_valid {
                column
            } else {
                DEFAULT
            };
            (column, row.times[column].is_some())
        };
        self.rows
            .iter()
            .map(|row| (&row.shape, pick(row).0, pick(row).1))
            .collect()
    }
}
