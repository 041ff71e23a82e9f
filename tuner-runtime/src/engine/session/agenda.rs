//! Whether what the journal holds of a shape is enough.

use std::time::Duration;

use super::Order;
use crate::engine::plan::{Config, Plan, Setting};
use crate::engine::search::Space;
use crate::engine::store::history::ShapeHistory;
use crate::engine::store::record::{Extent, Stop, Trial, Verdict};
use crate::engine::trial::Outcome;

/// Where one shape's search stands.
#[derive(Clone, Copy, Debug)]
pub struct Standing {
    /// Whether it should go on.
    pub is_open: bool,
    /// What it has used of the present budget.
    pub spent: Duration,
}

impl Standing {
    /// The standing of the shape of `setting`, of which `known` is known.
    pub fn of(setting: Setting, known: Option<&ShapeHistory>, order: &Order) -> Self {
        let anew = Self {
            is_open: true,
            spent: Duration::ZERO,
        };
        let Some(known) = known.filter(|known| !order.fresh && !known.disturbed) else {
            return anew;
        };
        let spent = Duration::from_millis(known.spent_ms);
        let Some(verdict) = &known.verdict else {
            return Self {
                is_open: true,
                spent,
            };
        };
        let (plan, effort) = (setting.plan, &setting.plan.effort);
        if Extent::of(plan).exceeds(&verdict.space)
            || winner(setting, known, &order.barred).is_none()
            || known
                .trials()
                .iter()
                .any(|trial| deserves_retry(plan, trial))
        {
            return anew;
        }
        let is_open = match verdict.stop {
            _ if known.moved_on => true,
            Stop::Interrupted => true,
            Stop::Exhausted => false,
            Stop::Converged => effort.exhaustive,
            Stop::Trials => effort
                .trials
                .is_none_or(|trials| Some(trials) > verdict.trials),
            Stop::Budget => order.renew || effort.budget.as_millis() > verdict.budget_ms.into(),
        };
        Self {
            is_open,
            spent: if order.renew { Duration::ZERO } else { spent },
        }
    }
}

/// The last verdict and its config, if that may still run.
pub fn winner<'a>(
    setting: Setting,
    known: &'a ShapeHistory,
    barred: &[Config],
) -> Option<(&'a Verdict, Config)> {
    let verdict = known.verdict.as_ref()?;
    let config = setting.plan.config_from(&verdict.winner.config)?;
    let is_default = setting
        .default_config()
        .is_ok_and(|default| default == config);
    let may_run = is_default || (Space::of(setting).contains(&config) && !barred.contains(&config));
    (may_run && !known.has_failed(&verdict.winner.config)).then_some((verdict, config))
}

/// The last verdict and its config, if constraints were added since it failed its probes. One of
/// them may be what it lacked.
pub fn deserves_probes<'a>(
    setting: Setting,
    known: &'a ShapeHistory,
    order: &Order,
) -> Option<(&'a Verdict, Config)> {
    let (verdict, config) = winner(setting, known, &order.barred)?;
    // A group's ranks must all probe or none, and they compare only their trials and winners.
    let is_withheld = setting.plan.borrow && !setting.plan.group && !verdict.winner.lendable;
    let is_narrower = || {
        let now = Extent::of(setting.plan);
        !now.exceeds(&verdict.space) && now.constraints != verdict.space.constraints
    };
    let will_stand = !(order.fresh || known.disturbed || known.moved_on);
    (is_withheld && will_stand && is_narrower()).then_some((verdict, config))
}

/// Whether a candidate timed out under less time than the spec now gives it.
pub fn deserves_retry(plan: &Plan, trial: &Trial) -> bool {
    trial.result.outcome == Outcome::TimedOut
        && plan
            .effort
            .timeout
            .is_some_and(|timeout| Some(timeout.as_millis() as u64) > trial.timeout_ms)
}
