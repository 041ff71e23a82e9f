//! A kernel's parameters and constraints, as a [`Space`].

use super::{Axis, Space};
use crate::engine::expr::{Expr, Var};
use crate::engine::plan::{Setting, Values};

impl<'a> Space<'a> {
    /// A kernel's space on one device, at one shape.
    pub fn of(setting: Setting<'a>) -> Self {
        let plan = setting.plan;
        let axes = plan.params.iter().map(|param| Axis {
            values: param.codes(),
            ordered: matches!(param.values, Values::Ints(_)),
        });
        let reach = |constraint: &Expr| {
            let params = constraint
                .vars(&plan.lets)
                .into_iter()
                .map(|var| match var {
                    Var::Param(index) => index + 1,
                    _ => 0,
                });
            params.max().unwrap_or(0)
        };
        let constraints = plan.constraints.iter();
        let mut constraints: Vec<_> = constraints.map(|expr| (reach(expr), expr)).collect();
        constraints.sort_by_key(|&(reach, _)| reach);
        let objection = move |config: &[i64]| {
            let scope = setting.scope(config);
            for &(reach, constraint) in &constraints {
                if let Ok(0) | Err(_) = constraint.eval(&scope) {
                    return Some(reach);
                }
            }
            None
        };
        Self::new(axes.collect(), Box::new(objection))
    }
}
