//! Runs winners under a backend's sanitizers, which see faults that leave the output right.

use std::time::Duration;

use super::backend::Card;
use super::bench::{Candidate, Setback, Setup};
use super::compiler::{Refusal, Source};
use super::expr::Seat;
use super::lab::Halt;
use super::plan::{Config, Shape};
use super::session::agenda;
use super::store::record::{Record, Trial};
use super::trial::{Built, Failure, Measurement, Stages};
use super::worker::{Reply, Request, Worker};
use super::workshop::{Survey, Workshop};
use crate::cache::lock::Lock;

/// For one run. Looking for races slows a kernel down a thousandfold.
const TIMEOUT: Duration = Duration::from_secs(1800);

/// Set for a worker that runs under a sanitizer.
const SANITIZED_VARIABLE: &str = "__TUNER_SANITIZED";

/// Whether this process is such a worker.
pub(super) fn is_sanitized() -> bool {
    std::env::var_os(SANITIZED_VARIABLE).is_some()
}

/// A program that a worker is started under.
pub struct Sanitizer {
    /// The program and its arguments.
    pub command: Vec<String>,
    /// The finding in its log, if any; or why the log proves nothing.
    pub read_log: fn(&str) -> Result<Option<Failure>, String>,
}

/// What a sanitizer found in a winner.
pub struct Flaw {
    /// The winner.
    pub config: Config,
    /// The sanitizer's words.
    pub failure: Failure,
    /// False for the default, which has nothing to fall back on.
    pub is_out: bool,
}

impl Workshop {
    /// Sanitizes this device's winner at `shape`. One with a flaw is recorded as failed.
    pub fn sanitize(
        &mut self,
        survey: &mut Survey,
        shape: &Shape,
        barred: &[Config],
    ) -> Result<Option<Flaw>, Halt> {
        let (source, card) = survey.means().map_err(Halt::Unavailable)?;
        let (source, card, plan) = (source.clone(), card.clone(), &survey.plan);
        let journal = survey
            .journal
            .as_mut()
            .expect("a compiler and a device make a journal");
        let key_lock = Lock::private(&self.store.lock_path(journal.path()));
        let _key_lock = self.hold(key_lock, &format!("the results of `{}`", plan.id()))?;
        journal.catch_up();

        let (setting, named) = (plan.at(&card.device, shape), plan.name_shape(shape));
        let known = journal.history().shapes.get(&named);
        let (verdict, config) = known
            .and_then(|known| agenda::winner(setting, known, barred))
            .ok_or_else(|| Halt::Unavailable("it has no winner yet".into()))?;
        let spent_ms = verdict.spent_ms;

        let _device_lock = self.hold(Lock::machine_wide(&card.id), &card.device.name)?;
        let Some((failure, built)) = self.find_flaw(&source, &card, shape, &config)? else {
            return Ok(None);
        };
        let is_out = config != setting.default_config()?;
        if is_out {
            let trial = Trial {
                config: plan.name_config(&config),
                result: Measurement::new(Err(failure.clone()), Some(built), Stages::default()),
                spent_ms,
                timeout_ms: None,
            };
            journal.append(Record::Trial(named, trial));
        }
        Ok(Some(Flaw {
            config,
            failure,
            is_out,
        }))
    }

    fn find_flaw(
        &self,
        source: &Source,
        card: &Card,
        shape: &Shape,
        config: &Config,
    ) -> Result<Option<(Failure, Built)>, Halt> {
        let plan = &source.plan;
        let backend = plan.kind.backend();
        let target = backend.target(plan, &card.device);
        let compile = |unit| match self.compiler.compile(source, unit, &target) {
            Ok(compiled) => Ok(compiled.binary),
            Err(Refusal::Rejected(why) | Refusal::Unavailable(why)) => Err(Halt::Unavailable(why)),
        };
        let unit = plan.at(&card.device, shape).unit(config)?;
        let (support, binary) = (compile(None)?, compile(Some(&unit))?);
        // The winner is its own reference, so that no finding can be the default's.
        let setup = Setup {
            shape: shape.clone(),
            seat: Seat::ALONE,
            reference: Candidate {
                config: config.clone(),
                built: binary.built.clone(),
            },
        };
        let log = self.site.scratch.join("sanitizer.log");
        let sanitizers = backend.sanitizers(&binary.built.symbol, &log);
        for sanitizer in sanitizers.map_err(Halt::Unavailable)? {
            _ = std::fs::remove_file(&log);
            let marked = vec!["env".into(), format!("{SANITIZED_VARIABLE}=1")];
            let wrapper = [marked, sanitizer.command].concat();
            let mut worker =
                Worker::spawn_under(&wrapper, &self.site).map_err(Halt::Unavailable)?;
            worker.post(&Request::Open(plan.kind, card.clone()), &[]);
            worker.use_plan(plan, &self.site);
            worker.post(&Request::Support, &support.bytes);
            worker.post(&Request::Prepare(setup.clone()), &binary.bytes);
            let reply = worker.wait(TIMEOUT, &|| false).map(|(reply, _)| reply);
            worker.finish();

            let words =
                String::from_utf8_lossy(&std::fs::read(&log).unwrap_or_default()).into_owned();
            let why = match ((sanitizer.read_log)(&words), reply) {
                (Ok(Some(failure)), _) => return Ok(Some((failure, binary.built))),
                (Ok(None), Ok(Reply::Times(_))) => continue,
                (Ok(None), Ok(Reply::Failed(Setback::Spec(fault)))) => return Err(fault.into()),
                (Err(why), Ok(Reply::Times(_))) => why,
                (found, reply) => format!(
                    "its run ended in {reply:?}. {}",
                    found.err().unwrap_or_default()
                ),
            };
            return Err(Halt::Unavailable(why));
        }
        Ok(None)
    }
}
