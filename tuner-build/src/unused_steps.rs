//! Finds the steps that ran in no config that passed, so that an algorithm does not drop out unseen.

use tuner_core::plan::{Plan, Stage};
use tuner_core::trial::Measurement;
use tuner_engine::artifacts::Provenance;
use tuner_engine::winners::Study;

/// One line for each step that was tried, and only in configs that failed.
pub(crate) fn warnings(plan: &Plan, studies: &[Study]) -> Vec<String> {
    let Some(kernel) = plan.as_kernel().filter(|it| it.launched().len() > 1) else {
        return Vec::new();
    };
    // For each step, whether it passed, and else why its first trial failed.
    let mut steps = vec![(false, None); kernel.launched().len()];
    for study in studies
        .iter()
        .filter(|it| it.provenance == Provenance::Tuned)
    {
        for (named, known) in &study.history.shapes {
            let Some(shape) = plan.shape_from(named) else {
                continue;
            };
            let instance = plan.at(&study.header.environment.device, &shape);
            for trial in known.trials() {
                let config = plan.config_from(&trial.config);
                let running = config.and_then(|it| instance.running(Stage::Launch, &it).ok());
                for (index, _) in running.unwrap_or_default() {
                    let (has_passed, failure) = &mut steps[index];
                    *has_passed |= trial.result.value.is_some();
                    failure.get_or_insert(&trial.result);
                }
            }
        }
    }
    let failed = steps.iter().enumerate().filter(|(_, it)| !it.0);
    let mut failed = Vec::from_iter(failed.filter_map(|(index, it)| Some((index, it.1?))));
    // The steps of one algorithm fail together.
    failed.dedup_by(|a, b| std::ptr::eq(a.1, b.1));
    let warning = |(index, result): (usize, &Measurement)| {
        let detail = result.detail.lines();
        let detail = detail
            .clone()
            .find(|it| it.contains("error"))
            .or(detail.clone().next());
        format!(
            "{} of kernel `{}` ran in no config that passed; the first was {}: {}",
            kernel.describe_step(index),
            plan.id(),
            result.outcome,
            detail.unwrap_or_default().trim()
        )
    };
    failed.into_iter().map(warning).collect()
}
