//! A kernel's parameters and constraints, as a [`SearchSpace`].

use tuner_core::expr::{Expr, Var};
use tuner_core::plan::{Instance, Values};

use super::{Axis, SearchSpace};

impl<'a> SearchSpace<'a> {
    /// A kernel's space on one device, at one shape.
    pub fn of(instance: Instance<'a>) -> Self {
        let plan = instance.plan;
        let axes = plan.space.params.iter().map(|param| Axis {
            values: param.codes(),
            ordered: matches!(param.values, Values::Ints(_)),
        });
        let reach = |constraint: &Expr| {
            let params = constraint
                .vars(&plan.space.lets)
                .into_iter()
                .map(|var| match var {
                    Var::Param(index) => index + 1,
                    _ => 0,
                });
            params.max().unwrap_or(0)
        };
        let constraints = plan.space.constraints.iter();
        let mut constraints: Vec<_> = constraints.map(|expr| (reach(expr), expr)).collect();
        constraints.sort_by_key(|&(reach, _)| reach);
        let broken_constraint = move |config: &[i64]| {
            let scope = instance.scope(config);
            for &(reach, constraint) in &constraints {
                if let Ok(0) | Err(_) = constraint.eval(&scope) {
                    return Some(reach);
                }
            }
            None
        };
        Self::new(axes.collect(), Box::new(broken_constraint))
    }
}
