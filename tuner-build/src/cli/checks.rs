//! What the checks of a winner showed, for `status`, `retune` and the report.

use serde::Serialize;
use tuner_core::plan::Plan;
use tuner_core::record::NamedShape;
use tuner_engine::winners::KnownWinner;

use super::output::assignments;

/// These are fields of a row in JSON. One is `None` where it does not apply or is not known.
#[derive(Default, Serialize)]
pub struct WinnerChecks {
    /// Whether it may be used for shapes that were not tuned.
    pub reusable: Option<bool>,
    not_reusable: Option<NotReusable>,
    pub confirmed: Option<bool>,
    confirmed_runs: Option<usize>,
    /// Whether its output is the same bit for bit from run to run.
    deterministic: Option<bool>,
    warning: Option<String>,
}

#[derive(Serialize)]
struct NotReusable {
    shape: Option<NamedShape>,
    reason: String,
}

impl WinnerChecks {
    pub fn of(plan: &Plan, winner: &KnownWinner) -> Self {
        let is_kernel = plan.as_kernel().is_some();
        let has_other_shapes = is_kernel && !plan.space.shape_fields.is_empty();
        let not_reusable = winner.why_not_reusable().filter(|_| has_other_shapes);
        let confirmation = winner.confirmation();
        Self {
            reusable: has_other_shapes.then_some(not_reusable.is_none()),
            not_reusable: not_reusable.map(|why| NotReusable {
                shape: why.shape.clone(),
                reason: why.reason.clone(),
            }),
            confirmed: is_kernel.then_some(confirmation.is_some()),
            confirmed_runs: confirmation.map(|it| it.runs),
            deterministic: confirmation
                .filter(|it| it.runs > 0)
                .map(|it| it.deterministic),
            warning: winner.verdict.winner.warning.clone(),
        }
    }

    /// A line on its confirmation, and one on why it is not reused.
    pub fn notes(&self) -> Vec<String> {
        let confirmation = match self.confirmed_runs.zip(self.deterministic) {
            Some((runs, is_same)) => Some(format!(
                "confirmed in {runs} run{}; its output is {}the same bit for bit from run to run",
                if runs == 1 { "" } else { "s" },
                if is_same { "" } else { "not " },
            )),
            None => match self.confirmed {
                None => None,
                Some(true) => Some("not checked: it has no output to compare".into()),
                Some(false) if self.warning.is_some() => {
                    Some("not confirmed; the warning says why".into())
                }
                Some(false) => {
                    Some("not confirmed yet; `cargo tuner retune` on its device does that".into())
                }
            },
        };
        let reuse = self.not_reusable.as_ref().map(|why| {
            let shape = why.shape.as_ref().map(assignments);
            let place = shape.map_or(String::new(), |shape| format!("at {shape}, "));
            format!("not used for other shapes: {place}{}", why.reason)
        });
        confirmation.into_iter().chain(reuse).collect()
    }
}
