//! Confirms a winner before it is recorded, and one that an earlier release recorded without that.

use tuner_core::history::History;
use tuner_core::plan::{Instance, Stage};
use tuner_core::record::{Confirmation, NamedShape, WinnerRecord};
use tuner_core::trial::Failure;

use super::reuse;
use crate::error::Result;
use crate::measure::{Check, CheckResult, Measurer};

/// A long run at a shape of fewer elements than this says little about larger ones.
pub const TINY: i64 = 4096;

/// Why a winner was not confirmed.
pub enum Doubt {
    /// It is wrong.
    Failed(Failure),
    /// No check can tell at this shape, for this reason. It is blank if the outputs are empty.
    EmptyCheck(String),
}

/// Confirms `winner`, which is the config `config`, and notes the result in it.
pub fn confirm(
    measurer: &mut dyn Measurer,
    instance: Instance,
    history: &History,
    config: &[i64],
    winner: &mut WinnerRecord,
) -> Result<Option<Doubt>> {
    let Some(kernel) = instance.plan.as_kernel() else {
        return Ok(None);
    };

    // A default that is its own reference runs wherever nothing else does, whatever a long run shows.
    let is_reference = !kernel.has(Stage::Reference) && instance.default_config()? == config;
    let long_run =
        (kernel.deterministic || !is_reference) && !has_made_long_run(instance, history, winner);
    check(measurer, instance, config, long_run, winner)
}

/// The same for a kernel, where the caller knows whether the `long_run` is due.
pub fn check(
    measurer: &mut dyn Measurer,
    instance: Instance,
    config: &[i64],
    long_run: bool,
    winner: &mut WinnerRecord,
) -> Result<Option<Doubt>> {
    let (kernel, config) = (instance.plan.kernel(), config.to_vec());
    let check = Check::Confirm { config, long_run };
    Ok(match measurer.check(&check)? {
        CheckResult::Confirmed(it) if kernel.deterministic && !it.deterministic => {
            Some(Doubt::Failed(Failure::not_deterministic()))
        }
        CheckResult::Confirmed(confirmation) => {
            winner.confirmed = Some(confirmation);
            None
        }
        CheckResult::Failed(failure) => Some(Doubt::Failed(failure)),
        CheckResult::Inconclusive(why) => Some(Doubt::EmptyCheck(why)),
        CheckResult::Passed(_) | CheckResult::Unavailable(_) | CheckResult::Room(_) => {
            unreachable!("only other checks end so")
        }
    })
}

/// Whether the same binary and config have made the long run at some shape.
pub fn has_made_long_run(instance: Instance, history: &History, winner: &WinnerRecord) -> bool {
    let size = |shape: &NamedShape| {
        shape
            .values()
            .fold(1i64, |all, &size| all.saturating_mul(size))
    };
    let own = size(&instance.plan.name_shape(instance.shape));
    let winners = history.long_runs.iter().flat_map(|shape| {
        let tuned = history.shapes.get(shape).and_then(|it| it.verdict.as_ref());
        let both = [tuned.map(|it| &it.winner), history.shipped.get(shape)];
        both.into_iter().flatten().map(move |it| (shape, it))
    });
    let mut same = winners.filter(|(shape, other)| {
        size(shape) >= own.min(TINY) && other.config == winner.config && other.built == winner.built
    });
    // One that time cut short is made again at a shape where far more runs fit.
    same.any(|(shape, other)| {
        other
            .confirmed
            .is_some_and(|it| it.long_run && (it.runs >= 1000 || size(shape) / 16 < own))
    })
}

impl Doubt {
    /// Notes this doubt in the record of a default, which stays in use for want of anything better.
    pub fn note(&self, instance: Instance, default: &mut WinnerRecord) {
        let (name, context) = (instance.plan.id(), instance.context(&[]));
        default.warning = match self {
            Self::Failed(Failure { detail, .. }) => Some(format!(
                "the default config of `{name}`{context} is kept, though it failed a check: {detail}"
            )),
            Self::EmptyCheck(why) if why.is_empty() || instance.shape.contains(&0) => {
                default.confirmed = Some(Confirmation {
                    runs: 0,
                    long_run: false,
                    deterministic: true,
                });
                None
            }
            Self::EmptyCheck(why) => Some(format!(
                "`{name}`{context} keeps its default config, because a wrong config would pass its check: {why}"
            )),
        };
    }
}

/// Probes `winner`, which is the config `config`, at other shapes, and notes the result in it.
pub fn probe(
    measurer: &mut dyn Measurer,
    instance: Instance,
    config: &[i64],
    winner: &mut WinnerRecord,
) -> Result {
    if instance.plan.borrows() {
        winner.not_reusable = reuse::probe(measurer, instance, config, &[])?;
        winner.reusable = winner.not_reusable.is_none();
    }
    Ok(())
}
