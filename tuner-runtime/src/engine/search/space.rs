//! The configs that a search may try.

use crate::engine::plan::{Config, Setting, Values};

/// One parameter.
#[derive(Clone, Debug)]
pub struct Axis {
    /// Its values, as in a config.
    pub values: Vec<i64>,
    /// Whether they are numbers, whose size means something.
    pub ordered: bool,
}

/// All combinations of the axes' values that `allows` accepts.
pub struct Space<'a> {
    /// The parameters.
    pub axes: Vec<Axis>,
    /// The constraints.
    pub allows: Box<dyn Fn(&[i64]) -> bool + 'a>,
}

impl<'a> Space<'a> {
    /// A kernel's space on one device, at one shape.
    pub fn of(setting: Setting<'a>) -> Self {
        let params = setting.plan.params.iter();
        let axes = params.map(|param| Axis {
            values: param.codes(),
            ordered: matches!(param.values, Values::Ints(_)),
        });
        Self {
            axes: axes.collect(),
            allows: Box::new(move |config| setting.allows(config)),
        }
    }

    /// How many combinations there are, valid or not.
    pub fn combinations(&self) -> u128 {
        self.axes.iter().fold(1, |count, axis| {
            count.saturating_mul(axis.values.len() as u128)
        })
    }

    /// The combination with this number.
    pub fn nth(&self, mut number: usize) -> Config {
        let digit = |axis: &Axis| {
            let value = axis.values[number % axis.values.len()];
            number /= axis.values.len();
            value
        };
        self.axes.iter().map(digit).collect()
    }

    /// Whether `config` is one of the valid combinations.
    pub fn contains(&self, config: &[i64]) -> bool {
        self.axes
            .iter()
            .zip(config)
            .all(|(axis, value)| axis.values.contains(value))
            && (self.allows)(config)
    }
}
