//! Shapes and configs by name, which is how they are stored.

use std::collections::BTreeMap;

use super::{Config, Plan, Shape, Value};

/// A shape by its fields' names, which survives their reordering.
pub type NamedShape = BTreeMap<String, i64>;

/// A config by its parameters' names and values.
pub type NamedConfig = BTreeMap<String, Value>;

impl Plan {
    /// `shape`, by name.
    pub fn name_shape(&self, shape: &[i64]) -> NamedShape {
        self.space
            .shape_fields
            .iter()
            .cloned()
            .zip(shape.iter().copied())
            .collect()
    }

    /// The shape that `named` is, if it has this kernel's fields.
    pub fn shape_from(&self, named: &NamedShape) -> Option<Shape> {
        let shape: Option<Shape> = self
            .space
            .shape_fields
            .iter()
            .map(|field| named.get(field).copied())
            .collect();
        shape.filter(|shape| shape.len() == named.len())
    }

    /// `config`, by name.
    pub fn name_config(&self, config: &[i64]) -> NamedConfig {
        self.space
            .params
            .iter()
            .zip(config)
            .map(|(param, &code)| (param.name.clone(), param.value(code)))
            .collect()
    }

    /// The config that `named` is, if it has this kernel's parameters.
    pub fn config_from(&self, named: &NamedConfig) -> Option<Config> {
        self.space
            .params
            .iter()
            .map(|param| param.code(named.get(&param.name)?))
            .collect()
    }
}
