//! Notices a default that alone differs from candidates that agree with each other.

use std::collections::HashSet;

use tuner_core::history::History;
use tuner_core::plan::{Instance, Stage};
use tuner_core::record::Trial;
use tuner_core::trial::{Failure, Outcome};

use crate::error::Result;
use crate::measure::{Check, CheckResult, Measurer};

/// How many wrong candidates are compared with each other.
const COMPARED: usize = 6;

/// What to say if the default, as its own reference, is such a one. The measurer is at the shape of
/// `instance`, where no challenger has passed.
pub fn warning(
    measurer: &mut dyn Measurer,
    instance: Instance,
    history: &History,
) -> Result<Option<String>> {
    let plan = instance.plan;
    let is_own_reference = plan.as_kernel().is_some_and(|kernel| {
        let mut outputs = kernel.buffers().flat_map(|(_, buffer)| &buffer.output);
        !kernel.has(Stage::Reference) && outputs.all(|output| output.expected.is_none())
    });
    let known = history.shapes.get(&plan.name_shape(instance.shape));
    let Some(known) = known.filter(|_| is_own_reference) else {
        return Ok(None);
    };
    let mut launches = HashSet::new();
    // One that failed only later has no binary on record, and did agree with the default.
    let distinct = |trial: &Trial| {
        let (config, built) = (
            plan.config_from(&trial.config)?,
            trial.result.built.as_ref()?,
        );
        let launch = instance.launch(&config, built.by_step()).ok();
        launches
            .insert((built.function(), launch))
            .then_some(config)
    };
    let wrong = known.trials().iter().filter(|trial| {
        trial.result.outcome == Outcome::Wrong
            && trial.result.detail != Failure::not_deterministic().detail
    });
    let mut wrong: Vec<_> = wrong.filter_map(distinct).take(COMPARED).collect();
    // The first may be broken in its own way, so the second gets a turn too.
    for _ in 0..wrong.len().saturating_sub(1).min(2) {
        if let CheckResult::Passed(_) = measurer.check(&Check::Agreement(wrong.clone()))? {
            return Ok(Some(format!(
                "the default config of `{}`{} is the odd one out: other configs agree with each other, and count as wrong only because they differ from it. If the default has a bug, fix it, or name a `reference` that gives the right answer",
                plan.id(),
                instance.context(&[])
            )));
        }
        wrong.rotate_left(1);
    }
    Ok(None)
}
