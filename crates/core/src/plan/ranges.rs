//! The shapes of a kernel that a rule serves.

use serde::{Deserialize, Serialize};

use super::Shape;

/// What a kernel needs a rule for. It has one if it has a range, `same_across`, `max_binaries`, or
/// a file with too many shapes to give each a search of its own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ranges {
    /// The tables of `shapes` that hold a range, and the bounds of each large shape file.
    pub regions: Vec<Region>,
    /// The shapes that tuner.toml lists one by one. Each is measured.
    pub listed: Vec<Shape>,
    /// The heaviest shapes of the shape files with their launches, heaviest first.
    pub launches: Vec<(Shape, u64)>,
    /// The indices of the fields that may not change which config runs.
    pub same_across: Vec<usize>,
    /// The most binaries for one device, beside the default's. `None` sets no limit.
    pub max_binaries: Option<usize>,
}

/// Every combination of some sizes for each field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Region {
    /// The sizes of each field.
    pub sizes: Vec<Sizes>,
    /// Whether it only bounds a shape file, whose shapes then matter more than the rest of it.
    pub is_from_file: bool,
}

/// The values that a field takes. Rules store it in this form.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Sizes {
    /// These, in rising order. There is at least one.
    List(Vec<i64>),
    /// `from`, `from + step` and so on.
    Range {
        /// The first value.
        from: i64,
        /// The last value, which is a whole number of steps from the first.
        to: i64,
        /// At least 1.
        step: i64,
    },
}

impl Ranges {
    /// Whether they hold `shape`, or a shape that differs from it only in the fields `same_across`.
    pub fn hold_like(&self, shape: &[i64]) -> bool {
        let fields = || (0..shape.len()).filter(|field| !self.same_across.contains(field));
        let mut known = (self.listed.iter()).chain(self.launches.iter().map(|(shape, _)| shape));
        let holds = |region: &Region| fields().all(|at| region.sizes[at].contains(shape[at]));
        self.regions.iter().any(holds) || known.any(|it| fields().all(|at| it[at] == shape[at]))
    }
}

impl Sizes {
    /// The least and the greatest.
    pub fn ends(&self) -> (i64, i64) {
        match *self {
            Self::List(ref values) => (values[0], values[values.len() - 1]),
            Self::Range { from, to, .. } => (from, to),
        }
    }

    /// Whether `size` is one of them.
    pub fn contains(&self, size: i64) -> bool {
        match *self {
            Self::List(ref values) => values.contains(&size),
            Self::Range { from, to, step } => {
                (from..=to).contains(&size) && (size - from) % step == 0
            }
        }
    }
}

impl Region {
    /// Whether `shape` is in it.
    pub fn contains(&self, shape: &[i64]) -> bool {
        let mut fields = self.sizes.iter().zip(shape);
        fields.all(|(sizes, &size)| sizes.contains(size))
    }
}
