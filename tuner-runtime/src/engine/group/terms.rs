//! What ranks must have in common before they tune a kernel together.

use super::circle::Circle;
use crate::device::Device;
use crate::engine::fault::{Fault, Place};
use crate::engine::key::canonical;
use crate::engine::lab::Halt;
use crate::engine::plan::{Param, Shape};
use crate::engine::workshop::Survey;

/// Fails on all ranks unless they have the same kernel, space and shapes; and the same defaults,
/// where each gives its `device`. Budgets may differ: the leader's counts.
pub fn compare(
    circle: &Circle,
    survey: &Survey,
    shapes: &[Shape],
    device: Option<&Device>,
) -> Result<(), Halt> {
    let plan = &*survey.plan;
    // Configs and shapes travel as bare numbers, so the order of their parts matters too.
    let values = |param: &Param| {
        let values: Vec<_> = param
            .codes()
            .into_iter()
            .map(|code| param.value(code).to_string())
            .collect();
        format!("{} in [{}]", param.name, values.join(", "))
    };
    let default =
        |shape: &Shape| Some(plan.describe_config(&plan.at(device?, shape).default_values().ok()?));
    let parts: [(&str, Vec<String>); 6] = [
        (
            "the tuner's version",
            vec![env!("CARGO_PKG_VERSION").into()],
        ),
        ("the kernel", vec![plan.id()]),
        ("params", plan.params.iter().map(values).collect()),
        (
            "constraints",
            plan.constraints
                .iter()
                .map(|expr| canonical(plan, expr))
                .collect(),
        ),
        (
            "shapes",
            shapes
                .iter()
                .map(|shape| plan.describe_shape(shape))
                .collect(),
        ),
        (
            "the default on the device",
            shapes.iter().filter_map(default).collect(),
        ),
    ];
    let mut terms = survey.key.clone();
    terms
        .0
        .extend(parts.map(|(name, items)| (name.into(), items.join("; "))));
    let all = circle.gather(&terms)?;
    let Some(rank) = all.iter().position(|terms| *terms != all[0]) else {
        return Ok(());
    };
    let message = format!(
        "rank {rank} has another spec than rank 0: {}",
        all[0].changes(&all[rank]).join("; ")
    );
    let help = "give all ranks the same tuner.toml, sources and shapes";
    Err(Fault::new(Place::Kernel, message, help).into())
}
