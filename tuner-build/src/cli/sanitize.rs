//! `retune --sanitize`

use tuner_runtime::__private::Kind;
use tuner_runtime::__private::lab::Halt;
use tuner_runtime::__private::session::Order;
use tuner_runtime::__private::suspects;
use tuner_runtime::__private::workshop::{Survey, Workshop};

use super::output;
use crate::error::Error;
use crate::package::Package;

/// Sanitizes a kernel's winners, and those that replace flawed ones. Returns whether all were clean.
pub fn run(package: &Package, workshop: &mut Workshop, survey: &mut Survey) -> Result<bool, Error> {
    let plan = survey.plan.clone();
    if plan.kind != Kind::Cuda {
        let id = plan.id();
        output::warn(format_args!(
            "`{id}` is not sanitized: only CUDA kernels are"
        ));
        return Ok(true);
    }
    let result = check_shapes(workshop, survey);
    workshop.store().touch_stamp(&survey.key);
    match result {
        Ok(is_clean) => Ok(is_clean),
        Err(Halt::Fault(fault)) => Err(package.blame(&plan, &fault)),
        Err(Halt::Unavailable(why)) => {
            eprintln!("error: cannot sanitize `{}`: {why}", plan.id());
            Ok(false)
        }
    }
}

fn check_shapes(workshop: &mut Workshop, survey: &mut Survey) -> Result<bool, Halt> {
    let plan = survey.plan.clone();
    let order = Order {
        shapes: plan.shapes.clone(),
        barred: suspects::barred(survey),
        ..Order::default()
    };
    let mut is_clean = true;
    for shape in &plan.shapes {
        let at = match plan.describe_shape(shape) {
            sizes if sizes.is_empty() => format!("`{}`", plan.id()),
            sizes => format!("`{}` at {sizes}", plan.id()),
        };
        loop {
            let Some(flaw) = workshop.sanitize(survey, shape, &order.barred)? else {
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
            workshop.tune(survey, &order)?;
        }
    }
    Ok(is_clean)
}
