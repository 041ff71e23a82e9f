//! `retune --sanitize`

use std::collections::BTreeSet;

use tuner_core::plan::{Config, Shape};
use tuner_engine::artifacts::Provenance;
use tuner_engine::engine::{Engine, ResolvedPlan};
use tuner_engine::error::Error as EngineError;
use tuner_engine::session::TuneRequest;
use tuner_engine::suspects;
use tuner_engine::winners::known_winners;

use super::{check, output};
use crate::known_results::local_device;

/// Checks the winners, and tunes again if one is excluded. Returns whether all were clean.
pub fn check_winners(
    engine: &mut Engine,
    resolved: &mut ResolvedPlan,
) -> Result<bool, EngineError> {
    let plan = resolved.plan.clone();
    let request = TuneRequest {
        shapes: plan.space.shapes.clone(),
        barred: suspects::barred(resolved),
        ..TuneRequest::default()
    };
    let (mut is_clean, mut done) = (true, BTreeSet::new());
    let mut pending = runs(engine, resolved, &request.barred)?.into_iter();
    while let Some((shape, config)) = pending.find(|run| done.insert(run.clone())) {
        let at = match plan.describe_shape(&shape) {
            sizes if sizes.is_empty() => format!("`{}`", plan.id()),
            sizes => format!("`{}` at {sizes}", plan.id()),
        };
        let Some(flaw) = engine.sanitize(resolved, &shape, &config)? else {
            output::say(format_args!("sanitized {at}: no findings"));
            continue;
        };
        is_clean = false;
        let config = plan.describe_config(&config);
        let fate = match flaw.is_excluded {
            true => "is out",
            false => "is the default and stays; fix the kernel",
        };
        output::say(format_args!(
            "error: the winner of {at} has a flaw: {config} {fate}"
        ));
        for line in flaw.failure.detail.lines() {
            output::say(format_args!("  {}", output::plain(line)));
        }
        if flaw.is_excluded {
            engine.tune(resolved, &request)?;
            pending = runs(engine, resolved, &request.barred)?.into_iter();
        }
    }
    Ok(is_clean)
}

/// This device's winner at each listed shape. Each config of a rule also runs at the smallest and the
/// middle one of its measured shapes, since a sanitizer is too slow for all, or for the largest.
fn runs(
    engine: &Engine,
    resolved: &ResolvedPlan,
    barred: &[Config],
) -> Result<Vec<(Shape, Config)>, EngineError> {
    resolved.measurable()?;
    let (space, mut studies) = (&resolved.plan.space, engine.studies(resolved));
    studies.retain(|study| {
        let device = &study.header.environment.device;
        study.provenance == Provenance::Tuned && Some(device) == local_device(resolved)
    });
    let mut winners = known_winners(&resolved.plan, &studies, barred);
    let mut needed = space.shapes.len();
    if let Some(ranges) = &space.ranges {
        let mut chosen = ranges.listed.clone();
        for shapes in check::shapes_of_each_config(&winners) {
            chosen.extend([shapes[0], shapes[shapes.len() / 2]].map(Shape::clone));
        }
        winners.retain(|winner| chosen.contains(&winner.shape));
        needed = 1;
    }
    if winners.len() < needed {
        return Err(EngineError::Unavailable("it has no winner yet".into()));
    }
    let runs = winners.into_iter().map(|it| (it.shape, it.config));
    Ok(runs.collect())
}
