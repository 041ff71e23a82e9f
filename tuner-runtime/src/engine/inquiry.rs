//! What a program that re-tunes itself asks of the workshop, beyond what a build does.

use std::time::Instant;

use super::expr::Seat;
use super::lab::{Halt, Lab, LocalLab, Pace, Supervisor};
use super::plan::{ArgKind, Config, DataFile, Fill, Plan};
use super::trial::Outcome;
use super::workshop::{Survey, Workshop};
use crate::cache::lock::Lock;
use crate::device::Device;

impl Workshop {
    /// Surveys one plan, to be tuned on a device of this model.
    pub fn survey_on(&mut self, plan: Plan, device: &Device) -> Result<Survey, String> {
        self.only_device = Some(device.clone());
        let surveys = self.survey(vec![plan], None);
        let survey = surveys.map_err(|(_, fault)| fault.to_string())?.remove(0);
        survey.means()?;
        Ok(survey)
    }

    /// Tries one config at one shape, whatever the journal holds, and records nothing. `None` if
    /// the deadline came first.
    pub fn try_once(
        &mut self,
        survey: &Survey,
        shape: &[i64],
        config: Config,
        deadline: Option<Instant>,
    ) -> Result<Option<Outcome>, Halt> {
        let (source, card) = survey.means().map_err(Halt::Unavailable)?;
        let _device_lock = self.hold(Lock::machine_wide(&card.id), &card.device.name)?;
        let mut supervisor =
            Supervisor::new(survey.plan.kind, card.clone(), self.site.clone(), None);
        let mut lab = LocalLab::new(&self.compiler, &mut supervisor, source.clone(), Seat::ALONE);
        lab.enter(shape)?;
        lab.submit(config);
        // Its time is of no interest, and a clear loser gets the fewest runs.
        let pace = Pace {
            deadline,
            best_us: 0.0,
        };
        let result = lab.next(pace, &mut |_| {})?;
        Ok(result.map(|(_, measurement)| measurement.outcome))
    }
}

impl Plan {
    /// The form in which a program carries it.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a plan holds only text and numbers")
    }

    /// The files that its fills and right answers come from, in a fixed order.
    pub fn data_files_mut(&mut self) -> impl Iterator<Item = &mut DataFile> {
        let buffers = self.args.iter_mut().filter_map(|arg| match &mut arg.kind {
            ArgKind::Buffer(buffer) => Some(buffer),
            _ => None,
        });
        buffers.flat_map(|buffer| {
            let fill = match &mut buffer.fill {
                Some(Fill::File(file)) => Some(file),
                _ => None,
            };
            let output = buffer.output.as_mut();
            fill.into_iter()
                .chain(output.and_then(|output| output.expected.as_mut()))
        })
    }
}
