//! The results that `retune` and `status` print.

use std::io::Write;

use serde_json::{Value, json};
use tuner_runtime::__private::assembly::Provenance;
use tuner_runtime::__private::findings::findings;
use tuner_runtime::__private::store::history::ShapeHistory;
use tuner_runtime::__private::workshop::{Survey, Workshop};

/// One row for each kernel, device and shape.
#[derive(Default)]
pub struct Results {
    pub measured: usize,
    rows: Vec<Value>,
}

fn trials(known: Option<&ShapeHistory>) -> Vec<Value> {
    let trials = known.map_or(&[][..], ShapeHistory::trials).iter();
    trials.map(|trial| json!({ "config": trial.config, "outcome": trial.result.outcome, "time_us": trial.result.time_us, "detail": trial.result.detail })).collect()
}

impl Results {
    /// Adds what is known of one kernel.
    pub fn add(&mut self, workshop: &Workshop, survey: &Survey) {
        let plan = &*survey.plan;
        let studies = workshop.studies(survey);
        let found = findings(plan, &studies, &[]);
        for found in &found {
            let (origin, reason) = match &found.study.provenance {
                Provenance::Tuned => ("tuned", None),
                Provenance::Shipped => ("shipped", None),
                Provenance::Stale(why) => ("borrowed", Some(why)),
            };
            let winner = &found.verdict.winner;
            self.rows.push(json!({
                "kernel": plan.id(), "device": found.study.header.environment.device.name,
                "shape": plan.name_shape(found.shape), "origin": origin, "reason": reason, "config": winner.config,
                "time_us": winner.time.us, "default_time_us": winner.default_time.us, "trials": trials(Some(found.known)),
            }));
        }
        let here = survey.card.as_ref().ok().map(|card| &card.device);
        let typical = plan.kind.backend().typical_device(plan);
        for shape in &plan.shapes {
            if found.iter().any(|found| {
                found.shape == shape
                    && here.is_none_or(|here| *here == found.study.header.environment.device)
            }) {
                continue;
            }
            let default = plan
                .at(here.unwrap_or(&typical), shape)
                .default_values()
                .unwrap_or_default();
            let known = survey
                .journal
                .as_ref()
                .and_then(|journal| journal.history().shapes.get(&plan.name_shape(shape)));
            self.rows.push(json!({
                "kernel": plan.id(), "device": here.map(|device| &device.name), "shape": plan.name_shape(shape),
                "origin": "default", "reason": survey.means().err().unwrap_or("it has not been tuned".into()),
                "config": plan.name_config(&default), "time_us": null, "default_time_us": null, "trials": trials(known),
            }));
        }
    }

    /// Prints them, as JSON or a line for each.
    pub fn print(&self, as_json: bool) {
        let line = |row: &Value| {
            let [kernel, device, shape, origin, config, time, default] = [
                "kernel",
                "device",
                "shape",
                "origin",
                "config",
                "time_us",
                "default_time_us",
            ]
            .map(|key| &row[key]);
            format!(
                "{kernel} on {device} at {shape}: {origin} {config}, {time} µs against {default} µs\n"
            )
        };
        let text = match as_json {
            true => format!(
                "{:#}\n",
                json!({ "version": 1, "measured": self.measured, "results": self.rows })
            ),
            false => self.rows.iter().map(line).collect(),
        };
        // A reader that has closed the pipe has all that it wants.
        _ = std::io::stdout().write_all(text.as_bytes());
    }
}
