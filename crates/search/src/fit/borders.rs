//! Finds the shapes that would show whether a rule's tests are in the right places.

use tuner_core::plan::Shape;
use tuner_core::rule::Tree;

use super::table::{DEFAULT, Row, distance};
use super::tree::{Fitted, Question};
use super::{Fit, Visit};

/// A switch is looked for more closely while a wrong pick beside it would lose this much.
const JUMP: f64 = 0.08;

/// The most borders that one call gives.
const MOST_BORDERS: usize = 12;

/// The tests on the way to a node, each with its answer.
type Path<'t> = Vec<(&'t Question, bool)>;

/// The column that `tree` names at `row`.
pub(super) fn pick(tree: &Fitted, row: &Row) -> usize {
    tree.walk(|it| it.holds_at(row))
        .map_or(DEFAULT, |&column| column)
}

impl Fit<'_> {
    /// What to measure beside the tests of `tree`, the most telling first: between shapes whose
    /// leaders differ by much, on both sides of a wave boundary, and at sizes that are just aligned and
    /// just not. It also has a shape for each leaf that has none.
    pub fn borders(&mut self, tree: &Fitted) -> Vec<Visit> {
        let mut found = Vec::new();
        self.find_borders(tree, tree, &mut Path::new(), &mut found);
        found.sort_by(|a, b| b.0.total_cmp(&a.0));
        found.truncate(MOST_BORDERS);
        let mut visits: Vec<Visit> = Vec::new();
        let rows = Vec::from_iter(found.iter().map(|it| self.row_of(&it.1)));
        self.update();
        for ((_, shape, columns), row) in found.into_iter().zip(rows) {
            let mut visit = self.visit(row);
            let own = &self.rows[row];
            let is_missing = |&it: &usize| own.times[it].is_none() && own.launches[it].is_valid;
            visit.columns.extend(columns.into_iter().filter(is_missing));
            visit.columns.sort_unstable();
            visit.columns.dedup();
            if !visit.columns.is_empty() && visits.iter().all(|it| it.shape != shape) {
                visits.push(visit);
            }
        }
        visits
    }

    fn find_borders<'t>(
        &self,
        root: &Fitted,
        node: &'t Fitted,
        path: &mut Path<'t>,
        found: &mut Vec<(f64, Shape, Vec<usize>)>,
    ) {
        let is_here = |row: &&Row| path.iter().all(|&(it, answer)| it.holds_at(row) == answer);
        let rows: Vec<&Row> = self.rows.iter().filter(is_here).collect();
        let Tree::If(question, then, otherwise) = node else {
            let column = pick(root, rows[0]);
            if rows.iter().all(|row| row.times[column].is_none()) {
                let valid = rows.into_iter().filter(|row| row.launches[column].is_valid);
                let shape = central(&valid.collect::<Vec<_>>());
                found.extend(shape.map(|it| (f64::INFINITY, it, vec![column])));
            }
            return;
        };
        if let Some((jump, mut a, b)) = sharpest_pair(root, question, &rows) {
            let shapes = match *question {
                Question::MultipleOf(field, divisor) => {
                    a = best_aligned(root, question, otherwise, &rows).unwrap_or(a);
                    just_aligned(&rows, a, pick(root, a), field, divisor)
                }
                Question::Allows(_) => Vec::new(),
                Question::Blocks(_, most)
                    if most % self.problem.sm_count == 0 && self.problem.sm_count > 1 =>
                {
                    self.both_sides(question, path, a.shape.clone(), b.shape.clone())
                }
                _ => Vec::from_iter(self.halfway(path, &a.shape, &b.shape)),
            };
            let columns = vec![pick(root, a), pick(root, b)];
            found.extend(
                shapes
                    .into_iter()
                    .map(|shape| (jump, shape, columns.clone())),
            );
        }
        for (answer, child) in [(true, then), (false, otherwise)] {
            path.push((question, answer));
            self.find_borders(root, child, path, found);
            path.pop();
        }
    }

    fn holds(&self, question: &Question, shape: &[i64]) -> bool {
        question.holds(shape, |column| self.kernel.launch(shape, column))
    }

    /// A shape between `a` and `b` that `path` leads to.
    fn halfway(&self, path: &Path, a: &[i64], b: &[i64]) -> Option<Shape> {
        let mut shapes = self.kernel.between(a, b).into_iter();
        shapes.find(|shape| {
            path.iter()
                .all(|&(it, answer)| self.holds(it, shape) == answer)
        })
    }

    /// The two shapes between `yes` and `no` that are nearest to where `question` changes its answer.
    fn both_sides(
        &self,
        question: &Question,
        path: &Path,
        mut yes: Shape,
        mut no: Shape,
    ) -> Vec<Shape> {
        for _ in 0..24 {
            match self.halfway(path, &yes, &no) {
                Some(shape) if self.holds(question, &shape) => yes = shape,
                Some(shape) => no = shape,
                None => break,
            }
        }
        vec![yes, no]
    }
}

/// The nearest two measured rows on either side of `question` with different picks, if a swap of
/// their picks would lose much. The first is where it holds. They come with what is at stake.
fn sharpest_pair<'r>(
    root: &Fitted,
    question: &Question,
    rows: &[&'r Row],
) -> Option<(f64, &'r Row, &'r Row)> {
    let measured = rows.iter().filter(|row| row.is_measured()).take(200);
    let measured = measured.map(|&row| (row, pick(root, row)));
    let (yes, no): (Vec<_>, Vec<_>) = measured.partition(|(row, _)| question.holds_at(row));
    let pairs = yes.iter().flat_map(|a| no.iter().map(move |b| (a, b)));
    let pairs = pairs
        .filter(|(a, b)| a.1 != b.1)
        .map(|(a, b)| (distance(&a.0.shape, &b.0.shape), a, b));
    let (apart, &(a, a_pick), &(b, b_pick)) = pairs.min_by(|a, b| a.0.total_cmp(&b.0))?;
    // A config that was not worth measuring at a shape is far behind there.
    let loss = |row: &Row, own: usize, other: usize| match row.times[other].zip(row.times[own]) {
        Some((other, own)) => other - own,
        None => 2.0 * JUMP,
    };
    let jump = loss(a, a_pick, b_pick).max(loss(b, b_pick, a_pick));
    (jump > JUMP).then_some((jump * apart.sqrt(), a, b))
}

/// The measured row at which a config that runs only where `question` holds gains the most over the
/// default. `otherwise` is the rule where it does not hold.
fn best_aligned<'r>(
    root: &Fitted,
    question: &Question,
    otherwise: &Fitted,
    rows: &[&'r Row],
) -> Option<&'r Row> {
    let elsewhere = otherwise.leaves();
    let gain = |&row: &&'r Row| {
        let column = pick(root, row);
        let gain = row.times[DEFAULT]? - row.times[column]?;
        (question.holds_at(row) && !elsewhere.contains(&Some(&column))).then_some((gain, row))
    };
    let best = rows.iter().filter_map(gain);
    best.max_by(|a, b| a.0.total_cmp(&b.0)).map(|it| it.1)
}

/// Shapes that show whether `column` needs `field` to be a multiple of just `divisor`. They are the
/// two nearest to `aligned` at which it is an odd multiple of that, and of half of that.
fn just_aligned(
    rows: &[&Row],
    aligned: &Row,
    column: usize,
    field: usize,
    divisor: i64,
) -> Vec<Shape> {
    let odd_multiples = |unit: i64| {
        let mut rows = rows.to_vec();
        rows.retain(|row| row.shape[field] % (2 * unit) == unit && row.launches[column].is_valid);
        let apart = |row: &Row| distance(&row.shape, &aligned.shape);
        rows.sort_by(|a, b| apart(a).total_cmp(&apart(b)));
        let nearest = rows.into_iter().take(2);
        let unmeasured = nearest.filter(|row| row.times[column].is_none());
        unmeasured.map(|row| row.shape.clone()).take(1)
    };
    [divisor, divisor / 2]
        .into_iter()
        .flat_map(odd_multiples)
        .collect()
}

/// The shape of middle size.
fn central(rows: &[&Row]) -> Option<Shape> {
    let mut shapes: Vec<_> = rows.iter().map(|row| &row.shape).collect();
    shapes.sort_by_key(|shape| shape.iter().fold(1i64, |all, &it| all.saturating_mul(it)));
    shapes.get(shapes.len() / 2).map(|&shape| shape.clone())
}
