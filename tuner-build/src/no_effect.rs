//! Finds the parameters that change nothing, by what their trials compiled to and launched.
//!
//! The spec's own check reads the source as text. This one also sees through dead code, `#undef`
//! and arithmetic that hides a parameter's effect.

use std::collections::{BTreeMap, BTreeSet};

use tuner_core::plan::Plan;
use tuner_engine::artifacts::Provenance;
use tuner_engine::winners::Study;

use crate::spec::Spec;

/// One line for each such parameter that the spec has not warned of.
pub(crate) fn warnings(spec: &Spec, plan: &Plan, studies: &[Study]) -> Vec<String> {
    if plan.as_kernel().is_none() {
        return Vec::new();
    }
    let warning = |index: usize| {
        let param = &plan.space.params[index];
        let name = &param.name;
        if spec.warns_of(plan, name) {
            return None;
        }
        let values = equivalent_values(plan, index, studies)?;
        let values = values.into_iter().map(|it| param.value(it).to_string());
        Some(format!(
            "parameter `{name}` of kernel `{}` changes nothing: {} gave the same binary and launch \
             wherever they were compared; check that the kernel uses it, or remove it",
            plan.id(),
            values.collect::<Vec<_>>().join(", ")
        ))
    };
    (0..plan.space.params.len()).filter_map(warning).collect()
}

/// The values that were tried for a parameter, if trials that differ in it alone show that all
/// give the same binary and launch.
fn equivalent_values(plan: &Plan, index: usize, studies: &[Study]) -> Option<BTreeSet<i64>> {
    let mut groups: Vec<BTreeSet<i64>> = Vec::new();
    let is_tuned = |study: &&Study| study.provenance == Provenance::Tuned;
    for study in studies.iter().filter(is_tuned) {
        for (named, known) in &study.history.shapes {
            let shape = plan.shape_from(named)?;
            let instance = plan.at(&study.header.environment.device, &shape);
            let mut by_the_others = BTreeMap::new();
            for trial in known.trials() {
                let Some(mut config) = plan.config_from(&trial.config) else {
                    continue;
                };
                let digest = trial.result.built.as_ref().map(|built| &built.digest);
                let launch = (digest, instance.launch(&config, &[]).ok());
                let value = config.remove(index);
                let (first, values) = by_the_others
                    .entry(config)
                    .or_insert_with(|| (launch.clone(), BTreeSet::new()));
                if *first != launch {
                    return None;
                }
                values.extend(digest.map(|_| value));
            }
            groups.extend(by_the_others.into_values().map(|(_, values)| values));
        }
    }
    // Every shape gives the same few groups.
    let mut groups = Vec::from_iter(BTreeSet::from_iter(groups));
    let mut same = groups.iter().find(|values| values.len() > 1)?.clone();
    while let Some(at) = groups
        .iter()
        .position(|values| values.is_empty() || !values.is_disjoint(&same))
    {
        same.extend(groups.swap_remove(at));
    }
    groups.is_empty().then_some(same)
}
