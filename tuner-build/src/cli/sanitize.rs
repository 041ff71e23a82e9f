//! `retune --sanitize`

use tuner_core::plan::Kind;
use tuner_engine::engine::{Engine, ResolvedPlan};
use tuner_engine::error::Error as EngineError;
use tuner_engine::session::TuneRequest;
use tuner_engine::suspects;

use super::output;
use crate::error::Error;
use crate::package::Package;

/// Sanitizes a kernel's winners, and those that replace flawed ones. Returns whether all were clean.
pub fn run(
    package: &Package,
    engine: &mut Engine,
    resolved: &mut ResolvedPlan,
) -> Result<bool, Error> {
    let plan = resolved.plan.clone();
    if plan.kind() != Kind::Cuda {
        let id = plan.id();
        output::warn(format_args!(
            "`{id}` is not sanitized: only CUDA kernels are"
        ));
        return Ok(true);
    }
    let result = check_shapes(engine, resolved);
    engine.store().touch_stamp(&resolved.key);
    match result {
        Ok(is_clean) => Ok(is_clean),
        Err(EngineError::Spec(mistake)) => Err(package.blame(&plan, &mistake)),
        Err(why) => {
            eprintln!("error: cannot sanitize `{}`: {why}", plan.id());
            Ok(false)
        }
    }
}

fn check_shapes(engine: &mut Engine, resolved: &mut ResolvedPlan) -> Result<bool, EngineError> {
    let plan = resolved.plan.clone();
    let order = TuneRequest {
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
            let Some(flaw) = engine.sanitize(resolved, shape, &order.barred)? else {
                eprintln!("sanitized {at}: no findings");
                break;
            };
            is_clean = false;
            let config = plan.describe_config(&flaw.config);
            let fate = match flaw.is_out {
                true => "is out",
                false => "is the default and stays; mend the kernel",
            };
            eprintln!("error: the winner of {at} has a flaw: {config} {fate}");
            for line in flaw.failure.detail.lines() {
                eprintln!("  {}", output::plain(line));
            }
            if !flaw.is_out {
                break;
            }
            engine.tune(resolved, &order)?;
        }
    }
    Ok(is_clean)
}
