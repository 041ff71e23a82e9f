//! One kernel's spec, checked and resolved: all that the engine knows of tuner.toml.

mod argument;
mod code;
mod evaluate;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::argument::*;
pub use self::code::*;
pub use self::evaluate::Setting;
use super::expr::{Expr, Let};
use crate::backends::Kind;

/// One value for each parameter: an integer itself, 0 or 1, or a string's index in `values`.
pub type Config = Vec<i64>;

/// One value, never negative, for each field of the shape.
pub type Shape = Vec<i64>;

/// One kernel, or one of its variants.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// The name of its table.
    pub name: String,
    /// The name of the variant, if the kernel has variants.
    pub variant: Option<String>,
    /// What runs it.
    pub kind: Kind,
    /// The shape's fields, in the order of the first shape.
    pub shape_fields: Vec<String>,
    /// The distinct shapes to tune for: one with no fields if the spec has none.
    pub shapes: Vec<Shape>,
    /// The parameters.
    pub params: Vec<Param>,
    /// The `let`s, each after those that it uses.
    pub lets: Vec<Let>,
    /// What must hold in tuning and at every launch.
    pub constraints: Vec<Expr>,
    /// The size of a launch; empty for a host kernel.
    pub geometry: Geometry,
    /// The arguments, in the kernel's order.
    pub args: Vec<Arg>,
    /// What to compile.
    pub code: Code,
    /// How hard to search.
    pub effort: Effort,
    /// Whether timed runs find their data in the cache.
    pub warm_cache: bool,
    /// Whether winners may serve other shapes and devices.
    pub borrow: bool,
    /// Whether the ranks of a group run it together.
    pub group: bool,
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

/// `grid`, `block`, `cluster` and `shared`. A missing axis is 1.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Geometry {
    /// Blocks.
    pub grid: Vec<Expr>,
    /// Threads of a block.
    pub block: Vec<Expr>,
    /// Blocks of a cluster.
    pub cluster: Vec<Expr>,
    /// Dynamic shared memory, in bytes.
    pub shared: Option<Expr>,
}

/// How hard to search. None of it is part of a key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Effort {
    /// Wall time for all shapes and compiles.
    pub budget: Duration,
    /// The most candidates for each shape.
    pub trials: Option<usize>,
    /// For one run of a candidate; if unset, scaled from the default's time.
    pub timeout: Option<Duration>,
    /// Seeds the search.
    pub seed: u64,
    /// Whether to go on where more trials are unlikely to pay.
    pub exhaustive: bool,
}

impl Plan {
    /// `name`, or `name::variant`.
    pub fn id(&self) -> String {
        match &self.variant {
            Some(variant) => format!("{}::{variant}", self.name),
            None => self.name.clone(),
        }
    }

    /// A shape for messages: `n = 512, m = 4`.
    pub fn describe_shape(&self, shape: &[i64]) -> String {
        let fields = self.shape_fields.iter().zip(shape);
        fields
            .map(|(name, value)| format!("{name} = {value}"))
            .collect::<Vec<_>>()
            .join(", ")
    }

    /// A config for messages: `BM = 64, BN = 128`.
    pub fn describe_config(&self, config: &[i64]) -> String {
        let describe =
            |(param, &code): (&Param, _)| format!("{} = {}", param.name, param.value(code));
        self.params
            .iter()
            .zip(config)
            .map(describe)
            .collect::<Vec<_>>()
            .join(", ")
    }
}
