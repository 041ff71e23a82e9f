//! The configs that a search may try.

use tuner_core::plan::Config;

/// A combination, as the position of each parameter's value in its axis.
pub(super) type Point = Vec<usize>;

/// Returns `None` for a valid config, and otherwise how many of its leading parameters are enough
/// to rule it out. The fewer, the more combinations a search can skip.
pub type ConstraintCheck<'a> = Box<dyn Fn(&[i64]) -> Option<usize> + 'a>;

/// One parameter.
#[derive(Clone, Debug)]
pub struct Axis {
    /// Its values, as in a config; never empty.
    pub values: Vec<i64>,
    /// Whether they are numbers, whose size means something.
    pub ordered: bool,
}

/// All combinations of the axes' values that meet the constraints.
pub struct SearchSpace<'a> {
    pub(super) axes: Vec<Axis>,
    pub(super) broken_constraint: ConstraintCheck<'a>,
}

impl<'a> SearchSpace<'a> {
    /// A space with these parameters and constraints.
    pub fn new(mut axes: Vec<Axis>, broken_constraint: ConstraintCheck<'a>) -> Self {
        axes.iter_mut().for_each(|axis| axis.values.sort_unstable());
        Self {
            axes,
            broken_constraint,
        }
    }

    /// How many combinations there are, valid or not.
    pub fn combinations(&self) -> u128 {
        self.axes.iter().fold(1, |count, axis| {
            count.saturating_mul(axis.values.len() as u128)
        })
    }

    /// Whether `config` is one of the valid combinations.
    pub fn contains(&self, config: &[i64]) -> bool {
        self.locate(config).is_some() && (self.broken_constraint)(config).is_none()
    }

    /// Where `config` lies, unless one of its values is on no axis.
    pub(super) fn locate(&self, config: &[i64]) -> Option<Point> {
        let position = |(axis, value): (&Axis, _)| axis.values.binary_search(value).ok();
        self.axes.iter().zip(config).map(position).collect()
    }

    /// Where `config` lies, with each value that is on no axis rounded to one that is.
    pub(super) fn nearest(&self, config: &[i64]) -> Point {
        let position = |(axis, value): (&Axis, _)| {
            let (Ok(at) | Err(at)) = axis.values.binary_search(value);
            at.min(axis.values.len() - 1)
        };
        self.axes.iter().zip(config).map(position).collect()
    }

    pub(super) fn config(&self, point: &[usize]) -> Config {
        let value = |(axis, &at): (&Axis, &usize)| axis.values[at];
        self.axes.iter().zip(point).map(value).collect()
    }
}
