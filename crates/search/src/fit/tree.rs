//! Grows and prunes the decision tree with the least loss over the table's rows.

use tuner_core::rule::Tree;

use super::table::{DEFAULT, Launch, Problem, Row, alignments};
use crate::algebra::{add_scaled, dot};

/// What a leaf must save to be kept, as a share of the mean time.
const LEAF_COST: f64 = 0.0004;

/// A person can follow a rule of this many leaves and levels.
const MOST_LEAVES: usize = 32;
const MOST_LEVELS: usize = 12;

/// A later question, which is harder to read, must do better than an earlier one by this factor.
const PLAINER: f64 = 1.02;

/// What the gain of a test of blocks counts for, at the end of a wave and elsewhere. Times jump there,
/// so a switch point that is a little off loses much.
const AT_A_WAVE: f64 = 1.15;
const WITHIN_A_WAVE: f64 = 0.85;

/// A rule whose leaves name columns.
pub type Fitted = Tree<Question, usize>;

/// A test of a rule, in terms of the table.
#[derive(Clone, Debug, PartialEq)]
pub enum Question {
    /// Whether the product of these fields is at most this.
    Size(Vec<usize>, i64),
    /// Whether the config of this column launches at most so many blocks.
    Blocks(usize, i64),
    /// Whether this field is a multiple of this.
    MultipleOf(usize, i64),
    /// Whether the config of this column meets the constraints.
    Allows(usize),
}

impl Question {
    /// The answer at `shape`, where `launch` gives each column's launch.
    pub fn holds(&self, shape: &[i64], launch: impl Fn(usize) -> Launch) -> bool {
        let most = match *self {
            Self::Size(_, most) | Self::Blocks(_, most) => most,
            Self::MultipleOf(..) | Self::Allows(_) => 0,
        };
        self.value(shape, launch) <= most
    }

    pub(super) fn holds_at(&self, row: &Row) -> bool {
        self.holds(&row.shape, |column| row.launches[column])
    }

    /// The number that it compares. For a question of yes or no, that is 0 for yes.
    fn value(&self, shape: &[i64], launch: impl Fn(usize) -> Launch) -> i64 {
        match *self {
            Self::Size(ref fields, _) => fields
                .iter()
                .fold(1, |all, &at| shape[at].saturating_mul(all)),
            Self::Blocks(column, _) => launch(column).blocks,
            Self::MultipleOf(field, divisor) => (shape[field] % divisor != 0).into(),
            Self::Allows(column) => (!launch(column).is_allowed).into(),
        }
    }

    /// The same question with a threshold that `below` meets and `above` does not: a whole number of
    /// waves if there is one, or else the roundest number.
    fn with_threshold(&self, below: i64, above: i64, waves: [i64; 2]) -> Self {
        let middle = ((below.max(0) as f64).sqrt() * (above as f64).sqrt()) as i64;
        let multiple = |unit: i64| {
            let down = middle / unit * unit;
            [down, down.saturating_add(unit)]
                .into_iter()
                .find(|it| (below..above).contains(it))
        };
        let roundest = (0..62)
            .rev()
            .find_map(|bits| multiple(1 << bits))
            .unwrap_or(below);
        match self {
            Self::Size(fields, _) => Self::Size(fields.clone(), roundest),
            Self::Blocks(column, _) => Self::Blocks(
                *column,
                waves.into_iter().find_map(multiple).unwrap_or(roundest),
            ),
            other => other.clone(),
        }
    }
}

/// A question, with its number at each row.
struct Axis {
    question: Question,
    values: Vec<i64>,
}

/// A node of the tree before it is pruned.
struct Node {
    /// The best column for all of its rows, and their loss with it.
    column: usize,
    loss: f64,
    split: Option<(Question, Box<Node>, Box<Node>)>,
}

struct Grower<'a> {
    problem: &'a Problem,
    rows: &'a [Row],
    columns: &'a [usize],
    axes: Vec<Axis>,
    /// For each row: the weighted loss of each of `columns`.
    losses: Vec<Vec<f64>>,
    /// For each row: how near each of `columns` is to the best, weighted; and the weight.
    nearness: Vec<(Vec<f64>, f64)>,
}

/// The rule that picks among `columns`, of which the first is the default. `losses` has each row's
/// loss with each column of the table. `aligned` has the fields and divisors that are known to matter.
pub(super) fn grow(
    problem: &Problem,
    rows: &[Row],
    weights: &[f64],
    losses: &[Vec<f64>],
    columns: &[usize],
    aligned: &[(usize, i64)],
) -> Fitted {
    let (mut weighted, mut nearness) = (Vec::new(), Vec::new());
    for (losses, &weight) in losses.iter().zip(weights) {
        let own = || columns.iter().map(|&column| losses[column]);
        let least = own().fold(f64::INFINITY, f64::min);
        weighted.push(own().map(|loss| weight * (loss - least)).collect());
        let near = own().map(|loss| weight / (1.0 + 20.0 * (loss - least)));
        nearness.push((near.collect(), weight));
    }
    let axis = |question: Question| Axis {
        values: rows
            .iter()
            .map(|row| question.value(&row.shape, |it| row.launches[it]))
            .collect(),
        question,
    };
    let axes: Vec<_> = questions(problem, rows, columns)
        .into_iter()
        .map(axis)
        .collect();
    let sorted = |axis: &Axis| {
        let mut order: Vec<usize> = (0..rows.len()).collect();
        order.sort_by_key(|&row| axis.values[row]);
        order
    };
    // The first order is for a kernel that leaves nothing to ask.
    let orders: Vec<_> = [(0..rows.len()).collect()]
        .into_iter()
        .chain(axes.iter().map(sorted))
        .collect();
    let grower = Grower {
        problem,
        rows,
        columns,
        axes,
        losses: weighted,
        nearness,
    };
    // A greedy choice often asks about sizes first, and then about alignment again in every branch.
    let firsts = aligned
        .iter()
        .map(|&(field, divisor)| Some(Question::MultipleOf(field, divisor)));
    let mut firsts: Vec<_> = [None].into_iter().chain(firsts).collect();
    let roots = problem.map(&mut firsts, |first| {
        grower.grow(orders.clone(), MOST_LEVELS, first.as_ref())
    });
    let cost = |root: &Node| root.pruned(LEAF_COST).1;
    let root = roots
        .iter()
        .min_by(|a, b| cost(a).total_cmp(&cost(b)))
        .expect("there is one");
    let mut leaf_cost = LEAF_COST;
    loop {
        let (tree, _) = root.pruned(leaf_cost);
        if tree.leaves().len() <= MOST_LEAVES + problem.extra_leaves {
            return tree;
        }
        leaf_cost *= 1.3;
    }
}

/// What may be asked, the plainest first.
fn questions(problem: &Problem, rows: &[Row], columns: &[usize]) -> Vec<Question> {
    let varies = |&&field: &&usize| {
        rows.iter()
            .any(|row| row.shape[field] != rows[0].shape[field])
    };
    let fields: Vec<usize> = problem
        .tested_fields
        .iter()
        .filter(varies)
        .copied()
        .collect();
    let mut all: Vec<_> = fields
        .iter()
        .map(|&it| Question::Size(vec![it], 0))
        .collect();
    let aligned = alignments(problem, rows)
        .into_iter()
        .filter(|(field, _)| fields.contains(field));
    all.extend(aligned.map(|(field, divisor)| Question::MultipleOf(field, divisor)));
    for (at, &a) in fields.iter().enumerate().take(4) {
        all.extend(fields[..at].iter().map(|&b| Question::Size(vec![b, a], 0)));
    }
    all.extend((fields.len() > 2).then(|| Question::Size(fields.clone(), 0)));
    let tested = columns
        .iter()
        .filter(|&&it| problem.columns[it].may_be_tested);
    all.extend(tested.flat_map(|&it| [Question::Allows(it), Question::Blocks(it, 0)]));
    all
}

fn least(mut values: &[f64]) -> f64 {
    let mut least = f64::INFINITY;
    while let [value, rest @ ..] = values {
        if *value < least {
            least = *value;
        }
        values = rest;
    }
    least
}

/// The sums over some rows.
#[derive(Clone)]
struct Sums {
    losses: Vec<f64>,
    nearness: Vec<f64>,
    weight: f64,
}

impl Sums {
    fn add(&mut self, grower: &Grower, row: usize, sign: f64) {
        add_scaled(&mut self.losses, sign, &grower.losses[row]);
        add_scaled(&mut self.nearness, sign, &grower.nearness[row].0);
        self.weight += sign * grower.nearness[row].1;
    }

    /// Their loss as one leaf, less a bonus for being alike. Without that bonus no split would gain
    /// where a config is best only in a corner or a band.
    fn cost(&self) -> f64 {
        least(&self.losses) - 0.02 * dot(&self.nearness, &self.nearness) / self.weight.max(1e-12)
    }
}

impl Grower<'_> {
    /// The subtree for some rows. `orders` has them as they come, and then sorted along each axis.
    /// If there is a `first` question, it begins with that.
    fn grow(&self, orders: Vec<Vec<usize>>, levels: usize, first: Option<&Question>) -> Node {
        let zeros = vec![0.0; self.columns.len()];
        let none = Sums {
            losses: zeros.clone(),
            nearness: zeros,
            weight: 0.0,
        };
        let mut all = none.clone();
        orders[0].iter().for_each(|&row| all.add(self, row, 1.0));
        let loss = least(&all.losses);
        let column = self.columns[all.losses.iter().position(|&it| it == loss).unwrap_or(0)];
        let mut node = Node {
            column,
            loss,
            split: None,
        };
        if loss < LEAF_COST || levels == 0 {
            return node;
        }

        let (mut best, mut most_gain, own_cost) = (None, 1e-9, all.cost());
        let axes = self.axes.iter().zip(&orders[1..]);
        for (axis, order) in axes.filter(|(axis, _)| first.is_none_or(|it| *it == axis.question)) {
            let (mut left, mut right) = (none.clone(), all.clone());
            let mut needed = most_gain * PLAINER;
            let (values, mut rest) = (axis.values.as_slice(), order.as_slice());
            while let [row, next, ..] = *rest
                && values[row] < values[order[order.len() - 1]]
            {
                rest = &rest[1..];
                left.add(self, row, 1.0);
                right.add(self, row, -1.0);
                if values[row] < values[next] {
                    let mut gain = own_cost - left.cost() - right.cost();
                    if let Question::Blocks(column, _) = axis.question {
                        let wave = self.rows[row].launches[column].wave.max(1);
                        let waves = |row: usize| (values[row] - 1).div_euclid(wave);
                        gain *= if waves(row) < waves(next) {
                            AT_A_WAVE
                        } else {
                            WITHIN_A_WAVE
                        };
                    }
                    if gain > needed {
                        (best, most_gain, needed) = (Some((axis, row, next)), gain, gain);
                    }
                }
            }
        }
        let Some((Axis { question, values }, below, above)) = best else {
            return node;
        };
        let wave = match *question {
            Question::Blocks(column, _) => self.rows[below].launches[column].wave,
            _ => 1,
        };
        let question =
            question.with_threshold(values[below], values[above], [wave, self.problem.sm_count]);
        let divide = |order: Vec<usize>| {
            order
                .into_iter()
                .partition(|&row| values[row] <= values[below])
        };
        let (then, otherwise) = orders.into_iter().map(divide).unzip();
        let [then, otherwise] = [then, otherwise].map(|it| self.grow(it, levels - 1, None).into());
        node.split = Some((question, then, otherwise));
        node
    }
}

impl Node {
    /// The subtree with the least sum of its loss and its leaves' costs, and that sum.
    fn pruned(&self, leaf_cost: f64) -> (Fitted, f64) {
        let as_leaf = self.loss + leaf_cost;
        if let Some((question, then, otherwise)) = &self.split {
            let (then, otherwise) = (then.pruned(leaf_cost), otherwise.pruned(leaf_cost));
            if then.1 + otherwise.1 < as_leaf {
                let tree = Tree::If(question.clone(), then.0.into(), otherwise.0.into());
                return (tree, then.1 + otherwise.1);
            }
        }
        match self.column {
            DEFAULT => (Tree::Default, as_leaf),
            column => (Tree::Winner(column), as_leaf),
        }
    }
}
