//! What ranks must have in common before they tune a kernel together.

use std::collections::BTreeMap;

use tuner_core::device::Device;
use tuner_core::digest::digest_of;
use tuner_core::error::{Place, SpecError};
use tuner_core::key::canonical;
use tuner_core::plan::{Param, Plan, Shape, Sizes};

use crate::collective::Collective;
use crate::engine::ResolvedPlan;
use crate::error::Result;

/// Fails on all ranks unless they have the same kernel, space, shapes and ranges; and the same
/// defaults, where each gives its `device`. Budgets may differ: the leader's counts.
pub fn compare(
    collective: &Collective,
    resolved: &ResolvedPlan,
    shapes: &[Shape],
    device: Option<&Device>,
) -> Result<()> {
    let plan = &*resolved.plan;
    // Configs and shapes travel as bare numbers, so the order of their parts matters too.
    let values = |param: &Param| {
        let text = |code| param.value(code).to_string();
        let values: Vec<_> = param.codes().into_iter().map(text).collect();
        format!("{} in [{}]", param.name, values.join(", "))
    };
    let default =
        |shape: &Shape| Some(plan.describe_config(&plan.at(device?, shape).default_values().ok()?));
    let constraints = plan.space.constraints.iter().map(|it| canonical(plan, it));
    let shape_names = shapes.iter().map(|shape| plan.describe_shape(shape));
    let defaults = shapes.iter().filter_map(default);
    let version = env!("CARGO_PKG_VERSION");
    let parts: [(&str, Vec<String>); 7] = [
        ("the tuner's version", vec![version.into()]),
        ("the kernel", vec![plan.id()]),
        ("params", plan.space.params.iter().map(values).collect()),
        ("constraints", constraints.collect()),
        ("shapes", shape_names.collect()),
        ("ranges", describe_ranges(plan)),
        ("the default on the device", defaults.collect()),
    ];
    let mut terms = resolved.key.clone();
    terms
        .0
        .extend(parts.map(|(name, items)| (name.into(), items.join("; "))));
    let all = collective.gather(&terms)?;
    let Some(rank) = all.iter().position(|terms| *terms != all[0]) else {
        return Ok(());
    };
    let message = format!(
        "rank {rank} has another spec than rank 0: {}",
        all[0].changes(&all[rank]).join("; ")
    );
    let help = "give all ranks the same tuner.toml, sources and shapes";
    Err(SpecError::new(Place::Kernel, message, help).into())
}

/// All that decides which rule a kernel gets; nothing if it only lists shapes.
fn describe_ranges(plan: &Plan) -> Vec<String> {
    let Some(ranges) = &plan.space.ranges else {
        return Vec::new();
    };
    let field = |(name, sizes): (&String, &Sizes)| match sizes {
        Sizes::List(sizes) => format!("{name} in {sizes:?}"),
        Sizes::Range { from, to, step } => format!("{name} from {from} to {to} step {step}"),
    };
    let mut parts = Vec::new();
    for region in plan.name_regions() {
        parts.push(Vec::from_iter(region.iter().map(field)).join(", "));
    }
    parts.push(format!("same_across = {:?}", plan.name_same_across()));
    parts.extend(
        ranges
            .max_binaries
            .map(|most| format!("max_binaries = {most}")),
    );
    let weights = digest_of(&(&ranges.listed, &ranges.launches));
    parts.push(format!("listed shapes and weights {weights:.8}"));
    parts
}

/// Fails on all ranks unless their defaults read the same outside `headers`.
pub fn compare_headers(collective: &Collective, headers: BTreeMap<String, String>) -> Result<()> {
    let all = collective.gather(&headers)?;
    for (rank, own) in all.iter().enumerate() {
        let mut names = own.keys().chain(all[0].keys());
        if let Some(name) = names.find(|&name| own.get(name) != all[0].get(name)) {
            let message = format!("rank {rank} reads another {name} than rank 0");
            let help = "give all ranks the same headers and include paths";
            return Err(SpecError::new(Place::Kernel, message, help).into());
        }
    }
    Ok(())
}
