//! Linear algebra that is quick without optimisation, which is how a build script runs.
//!
//! There an iterator or an index into a `Vec` is a chain of calls for each element, while a slice
//! pattern costs next to nothing.

/// The dot product, as far as the shorter of the two goes.
pub(crate) fn dot(mut a: &[f64], mut b: &[f64]) -> f64 {
    let mut sum = 0.0;
    while let [a0, a1, a2, a3, a4, a5, a6, a7, a_rest @ ..] = a
        && let [b0, b1, b2, b3, b4, b5, b6, b7, b_rest @ ..] = b
    {
        sum += (*a0 * *b0 + *a1 * *b1 + (*a2 * *b2 + *a3 * *b3))
            + (*a4 * *b4 + *a5 * *b5 + (*a6 * *b6 + *a7 * *b7));
        a = a_rest;
        b = b_rest;
    }
    while let [a0, a_rest @ ..] = a
        && let [b0, b_rest @ ..] = b
    {
        sum += *a0 * *b0;
        a = a_rest;
        b = b_rest;
    }
    sum
}

/// Adds `scale` times `b` to `a`, as far as the shorter of the two goes.
pub(crate) fn add_scaled(mut a: &mut [f64], scale: f64, mut b: &[f64]) {
    while let [b0, b1, b2, b3, b_rest @ ..] = b
        && let [a0, a1, a2, a3, a_rest @ ..] = a
    {
        *a0 += scale * *b0;
        *a1 += scale * *b1;
        *a2 += scale * *b2;
        *a3 += scale * *b3;
        a = a_rest;
        b = b_rest;
    }
    while let [b0, b_rest @ ..] = b
        && let [a0, a_rest @ ..] = a
    {
        *a0 += scale * *b0;
        a = a_rest;
        b = b_rest;
    }
}

/// The lower factor `L` of a covariance matrix `K = L Lᵀ` that grows by a row at a time.
#[derive(Default)]
pub(crate) struct Cholesky {
    /// Each row, without the diagonal, and its element on the diagonal.
    rows: Vec<(Box<[f64]>, f64)>,
}

impl Cholesky {
    /// Adds a variable with these covariances to those before it.
    pub fn push(&mut self, covariances: &[f64], variance: f64) {
        let row = self.whiten(covariances, &[]);
        let diagonal = (variance - dot(&row, &row)).max(1e-9).sqrt();
        self.rows.push((row.into(), diagonal));
    }

    /// `L⁻¹ b`. An element that is `unknown` is taken to be just what those before it predict.
    pub fn whiten(&self, b: &[f64], unknown: &[bool]) -> Vec<f64> {
        let mut solved = Vec::new();
        self.whiten_rest(b, unknown, &mut solved);
        solved
    }

    /// The same, where `solved` holds the result from when there were fewer rows.
    pub fn whiten_rest(&self, b: &[f64], unknown: &[bool], solved: &mut Vec<f64>) {
        let mut at = solved.len();
        solved.resize(b.len(), 0.0);
        let (rows, solved) = (self.rows.as_slice(), solved.as_mut_slice());
        while at < b.len() {
            if at >= unknown.len() || !unknown[at] {
                solved[at] = (b[at] - dot(&rows[at].0, solved)) / rows[at].1;
            }
            at += 1;
        }
    }

    /// `L⁻ᵀ z`, which is `K⁻¹ b` for `z = L⁻¹ b`.
    pub fn weights(&self, mut z: Vec<f64>) -> Vec<f64> {
        let (rows, solved) = (self.rows.as_slice(), z.as_mut_slice());
        let mut at = solved.len();
        while at > 0 {
            at -= 1;
            solved[at] /= rows[at].1;
            add_scaled(solved, -solved[at], &rows[at].0);
        }
        z
    }

    /// The lower half of `K⁻¹`, with the diagonal, row after row.
    pub fn inverse(&self) -> Vec<f64> {
        let len = self.rows.len();
        let mut inverse = vec![0.0; len * (len + 1) / 2];
        for last in 0..len {
            let mut unit = vec![0.0; last + 1];
            unit[last] = 1.0;
            // `K⁻¹` is the sum of the outer products of the rows of `L⁻¹`.
            add_outer(&mut inverse, 1.0, &self.weights(unit));
        }
        inverse
    }
}

/// Adds `scale` times `v vᵀ` to the lower half of a matrix.
pub(crate) fn add_outer(mut half: &mut [f64], scale: f64, v: &[f64]) {
    let mut at = 0;
    while at < v.len() {
        let row;
        (row, half) = half.split_at_mut(at + 1);
        add_scaled(row, scale * v[at], v);
        at += 1;
    }
}
