//! A Gaussian process over a bounded number of points.

use super::metric::{Metric, to_covariances};
use crate::algebra::{Cholesky, add_scaled, dot};

/// The covariances of a set of points that only grows.
pub(super) struct Process {
    metric: Metric,
    pub factor: Cholesky,
    columns: Vec<Column>,
    len: usize,
}

/// What the points have for one parameter.
#[derive(Clone, Default)]
struct Column {
    values: Vec<usize>,
    /// For each value that was asked about, its squared distance to each of `values`.
    spans: Vec<Vec<f64>>,
}

/// A point's relation to those of one [`Process`]. It is brought up to date only on demand.
#[derive(Default)]
pub(super) struct Query {
    pub covariances: Vec<f64>,
    white: Vec<f64>,
    explained: f64,
}

impl Query {
    /// The point's standard deviation when it was last refined. More points can only lower it.
    pub fn deviation(&self) -> f64 {
        (1.0 - self.explained).max(1e-12).sqrt()
    }
}

impl Process {
    pub fn new(metric: Metric) -> Self {
        Self {
            metric,
            factor: Cholesky::default(),
            columns: Vec::new(),
            len: 0,
        }
    }

    pub fn push(&mut self, point: &[usize]) {
        self.columns.resize(point.len(), Column::default());
        let mut query = Query::default();
        self.relate(point, &mut query);
        self.factor.push(&query.covariances, self.metric.variance());
        for (column, &value) in self.columns.iter_mut().zip(point) {
            column.values.push(value);
        }
        self.len += 1;
    }

    /// Brings the covariances in the query of `point` up to date.
    pub fn relate(&mut self, point: &[usize], query: &mut Query) {
        let known = query.covariances.len();
        if known == self.len {
            return;
        }
        query.covariances.resize(self.len, 0.0);
        let squares = query.covariances.split_at_mut(known).1;
        let (columns, mut axis) = (self.columns.as_mut_slice(), 0);
        while axis < columns.len() {
            let (Column { values, spans }, at) = (&mut columns[axis], point[axis]);
            if spans.len() <= at {
                spans.resize(at + 1, Vec::new());
            }
            let spans = &mut spans.as_mut_slice()[at];
            let from = spans.len();
            if from < self.len {
                spans.resize(self.len, 0.0);
                self.metric
                    .add_spans(axis, at, &values[from..], &mut spans[from..]);
            }
            add_scaled(squares, 1.0, spans.split_at(known).1);
            axis += 1;
        }
        to_covariances(squares);
    }

    /// Brings the deviation up to date in a query whose covariances are. Returns the
    /// multiplications.
    pub fn refine(&self, query: &mut Query) -> usize {
        let work = (self.len.pow(2) - query.white.len().pow(2)) / 2;
        self.factor
            .whiten_rest(&query.covariances, &[], &mut query.white);
        query.explained = dot(&query.white, &query.white);
        work
    }
}
