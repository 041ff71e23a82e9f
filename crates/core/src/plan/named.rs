//! Shapes and configs by name, which is how they are stored.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Config, Plan, Shape, Value};
use crate::expr::{Expr, Var};
use crate::select::Bound;

/// A shape by its fields' names, which survives their reordering.
pub type NamedShape = BTreeMap<String, i64>;

/// A config by its parameters' names and values.
pub type NamedConfig = BTreeMap<String, Value>;

/// A [`Bound`] by its field's name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NamedBound {
    /// `None` for the blocks that the winner launches.
    field: Option<String>,
    least: u64,
    /// `None` if there is no upper limit.
    most: Option<u64>,
}

impl Plan {
    /// `bounds`, by name.
    pub fn name_bounds(&self, bounds: &[Bound]) -> Vec<NamedBound> {
        let named = |bound: &Bound| NamedBound {
            field: bound.field.map(|it| self.space.shape_fields[it].clone()),
            least: bound.least,
            most: Some(bound.most).filter(|&most| most != u64::MAX),
        };
        bounds.iter().map(named).collect()
    }

    /// Those of the `named` bounds that suit this kernel. None may turn on a field of `same_across`.
    pub fn bounds_from(&self, named: &[NamedBound]) -> Vec<Bound> {
        let bound = |named: &NamedBound| {
            let field = match &named.field {
                Some(name) => Some(self.space.shape_fields.iter().position(|it| it == name)?),
                None => None,
            };
            let mut ignored = self.same_across().iter();
            (!ignored.any(|&it| field.is_none_or(|field| field == it))).then_some(Bound {
                field,
                least: named.least,
                most: named.most.unwrap_or(u64::MAX),
            })
        };
        named.iter().filter_map(bound).collect()
    }

    /// The indices of the fields that may not change which config runs.
    pub fn same_across(&self) -> &[usize] {
        (self.space.ranges.as_ref()).map_or(&[], |ranges| &ranges.same_across)
    }

    /// Whether a constraint can allow a config at only some sizes of a field of `same_across`.
    pub fn ties_params_to_same_across(&self) -> bool {
        let ties = |constraint: &Expr| {
            let vars = constraint.vars(&self.space.lets);
            vars.iter().any(|var| matches!(var, Var::Param(_)))
                && (self.same_across().iter()).any(|&field| vars.contains(&Var::Shape(field)))
        };
        !self.same_across().is_empty() && self.space.constraints.iter().any(ties)
    }

    /// `shape` by name, without the fields of `same_across`. Shapes that agree in it run one config.
    pub fn name_deciding_fields(&self, shape: &[i64]) -> NamedShape {
        let mut named = self.name_shape(shape);
        for &field in self.same_across() {
            named.remove(&self.space.shape_fields[field]);
        }
        named
    }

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
