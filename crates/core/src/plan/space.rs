//! The configs and shapes of one table.

use serde::{Deserialize, Serialize};

use super::Ranges;
use crate::expr::{Expr, Let, Var};

/// One value for each parameter: an integer itself, 0 or 1, or a string's index in `values`.
pub type Config = Vec<i64>;

/// One value, never negative, for each field of the shape.
pub type Shape = Vec<i64>;

/// What may be tried, and at which shapes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Space {
    /// The shape's fields, in the order of the first shape.
    pub shape_fields: Vec<String>,
    /// The distinct shapes that the spec lists: one with no fields if it lists none. With `ranges`,
    /// these are only the ones known before tuning: the listed ones, and the ends of each range.
    pub shapes: Vec<Shape>,
    /// Whether its only shapes are in a file that has none yet. It is then not tuned, and `shapes`
    /// has one that was made up, to compile the default at.
    pub awaits_shapes: bool,
    /// What its rule serves, if it has one.
    pub ranges: Option<Ranges>,
    /// The parameters.
    pub params: Vec<Param>,
    /// The `let`s, each after those that it uses.
    pub lets: Vec<Let>,
    /// What must hold in tuning and at every launch.
    pub constraints: Vec<Expr>,
}

impl Space {
    /// The indices of the parameters that `exprs` use, in order.
    pub fn params_in<'a>(&self, exprs: impl IntoIterator<Item = &'a Expr>) -> Vec<usize> {
        let vars = Vec::from_iter(exprs.into_iter().flat_map(|expr| expr.vars(&self.lets)));
        let is_used = |&index: &usize| vars.contains(&Var::Param(index));
        (0..self.params.len()).filter(is_used).collect()
    }

    /// How many combinations of values the parameters with these indices have.
    pub fn count(&self, params: &[usize]) -> usize {
        let counts = params.iter().map(|&index| self.params[index].codes().len());
        counts.fold(1, usize::saturating_mul)
    }

    /// `base`, with every combination of values of the parameters with these indices.
    pub fn combinations(&self, params: &[usize], base: &[i64]) -> impl Iterator<Item = Config> {
        let codes = Vec::from_iter(params.iter().map(|&at| (at, self.params[at].codes())));
        (0..self.count(params)).map(move |mut number| {
            let mut config = base.to_vec();
            for (index, codes) in &codes {
                config[*index] = codes[number % codes.len()];
                number /= codes.len();
            }
            config
        })
    }
}

/// One parameter.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Param {
    /// Its name as written.
    pub name: String,
    /// What it may be; never empty, and without repeats.
    pub values: Values,
    /// The safe value, as in a [`Config`]. It uses only the shape and the device.
    pub default: Expr,
    /// Whether the source gets it as a macro. False if the source never mentions it.
    pub define: bool,
    /// Whether it replaces a definition that the source has. The plan's copy of that definition then
    /// takes its value from the macro.
    pub overrides: bool,
}

/// The values of a parameter.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "named after what they hold")]
pub enum Values {
    Ints(Vec<i64>),
    Bools(Vec<bool>),
    Strings(Vec<String>),
}

/// A parameter's value as users write it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(untagged)]
#[allow(missing_docs, reason = "named after what they hold")]
pub enum Value {
    Int(i64),
    Bool(bool),
    Text(String),
}

impl std::fmt::Display for Value {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Int(value) => value.fmt(f),
            Self::Bool(value) => value.fmt(f),
            Self::Text(value) => value.fmt(f),
        }
    }
}

impl Param {
    /// The name of its macro.
    pub fn macro_name(&self) -> String {
        match self.overrides {
            true => format!("TUNER_{}", self.name),
            false => self.name.clone(),
        }
    }

    /// Its values, as they appear in a [`Config`].
    pub fn codes(&self) -> Vec<i64> {
        match &self.values {
            Values::Ints(values) => values.clone(),
            Values::Bools(values) => values.iter().map(|&value| value.into()).collect(),
            Values::Strings(values) => (0..values.len() as i64).collect(),
        }
    }

    /// The value that `code` stands for.
    pub fn value(&self, code: i64) -> Value {
        match &self.values {
            Values::Ints(_) => Value::Int(code),
            Values::Bools(_) => Value::Bool(code != 0),
            Values::Strings(values) => Value::Text(values[code as usize].clone()),
        }
    }

    /// The code of `value`, if it has this parameter's type. An integer need not be in `values`.
    pub fn code(&self, value: &Value) -> Option<i64> {
        match (&self.values, value) {
            (Values::Ints(_), Value::Int(value)) => Some(*value),
            (Values::Bools(_), Value::Bool(value)) => Some((*value).into()),
            (Values::Strings(values), Value::Text(text)) => values
                .iter()
                .position(|value| value == text)
                .map(|index| index as i64),
            _ => None,
        }
    }
}
