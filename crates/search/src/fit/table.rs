//! What a fit knows: a row for each shape, and a column for each config.

use std::sync::Mutex;

use tuner_core::plan::Shape;

/// The column of the default config, which may be another config at each shape.
pub const DEFAULT: usize = 0;

/// What a fit needs to know of a kernel, besides its times.
pub trait Kernel {
    /// How the config of `column` is launched at `shape`.
    fn launch(&self, shape: &[i64], column: usize) -> Launch;

    /// Some shapes that could be measured about halfway between `a` and `b`, the best first.
    fn between(&self, a: &[i64], b: &[i64]) -> Vec<Shape>;
}

/// A config's launch at one shape.
#[derive(Clone, Copy, Debug)]
pub struct Launch {
    /// Its blocks, even where it is not valid; `i64::MAX` if its grid has no value.
    pub blocks: i64,
    /// The blocks that the device runs at once, which make one wave.
    pub wave: i64,
    /// Whether it meets the constraints.
    pub is_allowed: bool,
    /// Whether it is also within all limits.
    pub is_valid: bool,
}

/// A config that the rule may pick.
#[derive(Clone, Copy, Debug)]
pub struct Column {
    /// A number that all configs with its binary have; `None` if the default needs that binary anyway.
    pub binary: Option<usize>,
    /// Whether the rule may ask how many blocks it launches, and whether it meets the constraints.
    pub may_be_tested: bool,
}

/// What stays the same throughout a fit.
#[derive(Clone, Debug)]
pub struct Problem {
    /// The configs, with the default's first.
    pub columns: Vec<Column>,
    /// The fields that the rule may ask about.
    pub tested_fields: Vec<usize>,
    /// The numbers, such as tile sizes, that a size may be better off as a multiple of.
    pub divisors: Vec<i64>,
    /// The device's multiprocessors.
    pub sm_count: i64,
    /// The most binaries that the rule may use, beside the default's.
    pub max_binaries: usize,
    /// How many more leaves than usual it may have.
    pub extra_leaves: usize,
    /// Calls a function once with each number below a count, on as many threads as it likes.
    pub for_each: fn(usize, &(dyn Fn(usize) + Sync)),
}

impl Problem {
    /// `work` for each of `items`, through [`Self::for_each`].
    pub(super) fn map<T: Send, R: Send>(
        &self,
        items: &mut [T],
        work: impl Fn(&mut T) -> R + Sync,
    ) -> Vec<R> {
        let cells = Vec::from_iter(items.iter_mut().map(|item| Mutex::new((item, None))));
        (self.for_each)(cells.len(), &|at| {
            let mut cell = cells[at].lock().expect("each is locked once");
            cell.1 = Some(work(cell.0));
        });
        let results = cells.into_iter().map(|cell| cell.into_inner().ok()?.1);
        results.collect::<Option<_>>().expect("all work was done")
    }
}

/// One shape.
pub(super) struct Row {
    pub shape: Shape,
    /// Its share of what the rule is to serve. All weights add up to about 1.
    pub weight: f64,
    pub launches: Vec<Launch>,
    /// The logarithm of each measured time.
    pub times: Vec<Option<f64>>,
}

impl Row {
    pub fn is_measured(&self) -> bool {
        self.times[DEFAULT].is_some()
    }
}

/// The logarithm of a size, which may be 0.
pub(super) fn log_size(size: i64) -> f64 {
    (size as f64).max(0.5).ln()
}

/// How far apart two shapes are, in factors of e.
pub fn distance(a: &[i64], b: &[i64]) -> f64 {
    let square = |(&a, &b)| (log_size(a) - log_size(b)).powi(2);
    a.iter().zip(b).map(square).sum::<f64>().sqrt()
}

/// Each field and divisor for which some of `rows` have a multiple and some do not, without those
/// that divide the rows as an earlier pair does.
pub(super) fn alignments(problem: &Problem, rows: &[Row]) -> Vec<(usize, i64)> {
    let mut seen = vec![vec![false; rows.len()], vec![true; rows.len()]];
    let mut pairs = Vec::new();
    for field in 0..rows[0].shape.len() {
        let sizes = std::collections::BTreeSet::from_iter(rows.iter().map(|row| row.shape[field]));
        // A threshold tells so few sizes apart just as well, and is easier to read.
        for &divisor in problem.divisors.iter().filter(|_| sizes.len() > 4) {
            let sides: Vec<_> = rows
                .iter()
                .map(|row| row.shape[field] % divisor == 0)
                .collect();
            if !seen.contains(&sides) {
                seen.push(sides);
                pairs.push((field, divisor));
            }
        }
    }
    pairs
}
