//! `retune --sanitize`

use tuner_engine::engine::{Engine, ResolvedPlan};
use tuner_engine::error::Error as EngineError;
use tuner_engine::session::TuneRequest;
use tuner_engine::suspects;

use super::output;

/// Checks the winner at each shape, and tunes again if it is excluded. Returns whether all were clean.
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
    let mut is_clean = true;
    for shape in &plan.space.shapes {
        let at = match plan.describe_shape(shape) {
            sizes if sizes.is_empty() => format!("`{}`", plan.id()),
            sizes => format!("`{}` at {sizes}", plan.id()),
        };
        loop {
            let Some(flaw) = engine.sanitize(resolved, shape, &request.barred)? else {
                eprintln!("sanitized {at}: no findings");
                break;
            };
            is_clean = false;
            let config = plan.describe_config(&flaw.config);
            let fate = match flaw.is_excluded {
                true => "is out",
                false => "is the default and stays; fix the kernel",
            };
            eprintln!("error: the winner of {at} has a flaw: {config} {fate}");
            for line in flaw.failure.detail.lines() {
                eprintln!("  {}", output::plain(line));
            }
            if !flaw.is_excluded {
                break;
            }
            engine.tune(resolved, &request)?;
        }
    }
    Ok(is_clean)
}
