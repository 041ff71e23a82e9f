//! Whether what the journal holds of a shape is enough.

use std::time::Duration;

use tuner_core::device::Device;
use tuner_core::history::ShapeHistory;
use tuner_core::plan::{Config, Instance, Plan};
use tuner_core::record::{SpaceSummary, Stop, Trial, Verdict};
use tuner_core::trial::Outcome;
use tuner_search::propose::SearchSpace;

use super::TuneRequest;

/// How far one shape's search has come.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    /// Whether it should go on.
    pub is_open: bool,
    /// What it has used of the present budget.
    pub spent: Duration,
}

impl Progress {
    /// The progress at the shape of `instance`. `known` is the journal's history of that shape.
    pub fn of(instance: Instance, known: Option<&ShapeHistory>, request: &TuneRequest) -> Self {
        let anew = Self {
            is_open: true,
            spent: Duration::ZERO,
        };
        let Some(known) = known.filter(|known| !request.fresh && !known.disturbed) else {
            return anew;
        };
        let spent = Duration::from_millis(known.spent_ms);
        let Some(verdict) = &known.verdict else {
            return Self {
                is_open: true,
                spent,
            };
        };
        let plan = instance.plan;
        if SpaceSummary::of(plan).exceeds(&verdict.space)
            || winner(instance, known, &request.barred).is_none()
            || known.trials().iter().any(|it| deserves_retry(plan, it))
        {
            return anew;
        }
        let is_open = known.moved_on || goes_on(plan, verdict, request);
        Self {
            is_open,
            spent: if request.renew { Duration::ZERO } else { spent },
        }
    }
}

/// Whether a search that ended with `verdict` should go on, under the present effort.
pub fn goes_on(plan: &Plan, verdict: &Verdict, request: &TuneRequest) -> bool {
    let effort = &plan.effort;
    match verdict.stop {
        Stop::Interrupted => true,
        Stop::Exhausted => false,
        Stop::Converged => effort.exhaustive,
        Stop::Trials => effort
            .trials
            .is_none_or(|trials| Some(trials) > verdict.trials),
        Stop::Budget => request.renew || effort.budget.as_millis() > verdict.budget_ms.into(),
    }
}

/// What to say when something else uses `device`.
pub fn contention_warning(device: &Device) -> String {
    let name = &device.name;
    format!("something else keeps {name} busy, so its times are not final and will be taken again")
}

/// The last verdict and its config, if that may still run.
pub fn winner<'a>(
    instance: Instance,
    known: &'a ShapeHistory,
    barred: &[Config],
) -> Option<(&'a Verdict, Config)> {
    let verdict = known.verdict.as_ref()?;
    let config = instance.plan.config_from(&verdict.winner.config)?;
    let stands = may_run(instance, &config, barred) && !known.has_failed(&verdict.winner.config);
    stands.then_some((verdict, config))
}

/// Whether `config` is the default, or is in the space and not `barred`.
pub fn may_run(instance: Instance, config: &Config, barred: &[Config]) -> bool {
    instance
        .default_config()
        .is_ok_and(|default| default == *config)
        || (SearchSpace::of(instance).contains(config) && !barred.contains(config))
}

/// The last verdict and its config, if that stands but lacks a check: it was never confirmed, or
/// never probed, or constraints were added since it failed a probe. A new constraint may exclude
/// the shapes at which it failed.
pub fn lacks_a_check<'a>(
    instance: Instance,
    known: &'a ShapeHistory,
    request: &TuneRequest,
) -> Option<(&'a Verdict, Config)> {
    let plan = instance.plan;
    plan.as_kernel()?;
    let (verdict, config) = winner(instance, known, &request.barred)?;
    let is_withheld = plan.borrows() && !verdict.winner.reusable;
    let is_unconfirmed = verdict.winner.awaits_confirmation();
    if request.fresh || known.disturbed || known.moved_on || !(is_withheld || is_unconfirmed) {
        return None;
    }
    let now = SpaceSummary::of(plan);
    let may_pass_now =
        verdict.winner.not_reusable.is_none() || now.constraints != verdict.space.constraints;
    (!now.exceeds(&verdict.space) && (is_unconfirmed || may_pass_now)).then_some((verdict, config))
}

/// Whether a candidate timed out under less time than the spec now gives it.
pub fn deserves_retry(plan: &Plan, trial: &Trial) -> bool {
    trial.result.outcome == Outcome::TimedOut
        && plan
            .effort
            .timeout
            .is_some_and(|timeout| Some(timeout.as_millis() as u64) > trial.timeout_ms)
}
