//! Runs winners under a backend's sanitizers, which find bugs that leave the output right.

use std::time::Duration;

use tuner_core::plan::{Config, Shape, Stage};
use tuner_core::record::{Record, Trial};
use tuner_core::trial::{BinaryInfo, Failure, Measurement, Stages};

use super::{Engine, ResolvedPlan};
use crate::backend::LocalDevice;
use crate::backends;
use crate::bench::{Candidate, SANITIZED_VARIABLE, Setup};
use crate::compile::Source;
use crate::error::{Error, Result};
use crate::worker::{Reply, Request, Worker};

/// For one run. Looking for races slows a kernel down a thousandfold.
const TIMEOUT: Duration = Duration::from_secs(1800);

/// What a sanitizer found in a winner.
pub struct SanitizerFinding {
    /// The sanitizer's report.
    pub failure: Failure,
    /// Whether it is now recorded as failed. The default never is, since nothing could replace it.
    pub is_excluded: bool,
}

impl Engine {
    /// Sanitizes `config`, this device's winner at `shape`. If it has a flaw, it is recorded as failed.
    pub fn sanitize(
        &mut self,
        resolved: &mut ResolvedPlan,
        shape: &Shape,
        config: &Config,
    ) -> Result<Option<SanitizerFinding>> {
        let (subject, local) = resolved.measurable()?;
        let plan = &subject.plan;
        let source = subject.source.as_ref().expect("it is a kernel");
        let journal = resolved
            .journal
            .as_mut()
            .expect("a compiler and a device make a journal");
        let _key_lock = self.lock_journal(journal.path(), &plan.id())?;
        journal.catch_up();

        let (instance, named) = (plan.at(&local.model, shape), plan.name_shape(shape));
        let spent_ms = journal
            .shape(&named)
            .map_or(Default::default(), |known| known.spent_ms);

        let _device_lock = self.lock_device(&local)?;
        let Some((failure, built)) = self.find_flaw(source, &local, shape, config)? else {
            return Ok(None);
        };
        let is_excluded = *config != instance.default_config()?;
        if is_excluded {
            let trial = Trial {
                config: plan.name_config(config),
                result: Measurement::new(Err(failure.clone()), Some(built), Stages::default()),
                spent_ms,
                timeout_ms: None,
            };
            journal.append(Record::Trial(named, trial));
        }
        Ok(Some(SanitizerFinding {
            failure,
            is_excluded,
        }))
    }

    fn find_flaw(
        &self,
        source: &Source,
        local: &LocalDevice,
        shape: &Shape,
        config: &Config,
    ) -> Result<Option<(Failure, BinaryInfo)>> {
        let plan = &source.plan;
        let backend = backends::for_kernel(plan);
        let target = backend.target(plan, &local.model);
        let compile = |unit| {
            let compiled = self.compiler.compile(source, unit, &target);
            compiled.map(|it| it.binary).map_err(Error::unavailable)
        };
        let unit = plan
            .at(&local.model, shape)
            .baseline_unit(Stage::Launch, config)?;
        let (support, binary) = (compile(None)?, compile(Some(&unit))?);
        // The winner is its own reference, so that no finding can be the default's.
        let setup = Setup {
            shape: shape.clone(),
            rank: (0, 1),
            is_larger: false,
            is_lenient: false,
            is_probe: false,
            reference: Candidate {
                config: config.clone(),
                built: binary.built.clone(),
            },
        };
        let log = self.site.scratch.join("sanitizer.log");
        for sanitizer in backend.sanitizers(&log)? {
            _ = std::fs::remove_file(&log);
            let marked = vec!["env".into(), format!("{SANITIZED_VARIABLE}=1")];
            let wrapper = [marked, sanitizer.command].concat();
            let mut worker = Worker::spawn_under(&wrapper, &self.site)?;
            worker.post(&Request::Open(plan.kind(), local.clone()), &[]);
            worker.use_plan(plan, &self.site);
            worker.post(&Request::Support, &support.bytes);
            worker.post(&Request::Prepare(setup.clone()), &binary.bytes);
            let reply = worker.wait(TIMEOUT, &|| false).map(|(reply, _)| reply);
            worker.finish();

            let text =
                String::from_utf8_lossy(&std::fs::read(&log).unwrap_or_default()).into_owned();
            let why = match ((sanitizer.read_log)(&text), reply) {
                (Ok(Some(failure)), _) => return Ok(Some((failure, binary.built))),
                (Ok(None), Ok(Reply::Findings(_))) => continue,
                (Ok(None), Err(mistake @ Error::Spec(_))) => return Err(mistake),
                (Err(why), Ok(Reply::Findings(_))) => why.to_string(),
                (found, reply) => format!(
                    "its run ended in {reply:?}. {}",
                    found.err().map(|why| why.to_string()).unwrap_or_default()
                ),
            };
            return Err(Error::Unavailable(why));
        }
        Ok(None)
    }
}
