//! Runs candidates of a command, each in a process of its own.

use tuner_core::device::Device;
use tuner_core::error::{Place, SpecError};
use tuner_core::plan::{Config, Shape};
use tuner_core::score::Score;
use tuner_core::trial::Outcome;
use tuner_sys::{env, fs};

use super::metric::Metric;
use super::mpirun;
use super::reaper::Reaper;
use crate::bench::{Bench, Candidate, Setup, Work};
use crate::error::{Error, Result};
use crate::logs;

/// How much of the end of the output a failure quotes.
const QUOTED_BYTES: u64 = 1000;

pub struct CommandBench {
    device: Device,
    shape: Shape,
    default: Config,
}

/// A run that passed.
struct Run {
    /// How long it took.
    wall: Score,
    /// Its metric, or else `wall`.
    result: Score,
}

impl CommandBench {
    pub fn new(device: Device) -> Self {
        Self {
            device,
            shape: Shape::new(),
            default: Config::new(),
        }
    }

    fn run(&self, Work { plan, parent, .. }: Work, config: &[i64]) -> Result<Run> {
        let invocation = plan.as_command().expect("it is a command");
        let instance = plan.at(&self.device, &self.shape);
        let reject = |outcome, detail: String, help: &str| {
            if config != self.default {
                return Error::candidate(outcome, detail);
            }
            let context = instance.context(config);
            let message = format!("the default config fails{context}\n{detail}");
            SpecError::new(Place::Source, message, help).into()
        };
        let words = invocation.words(instance, config).map_err(|mistake| {
            reject(Outcome::OverLimit, mistake.message, "change the expression")
        })?;
        let variables = invocation.environment(plan, config).into_iter();
        let variables = variables.chain([(env::TRIAL.into(), plan.name.clone())]);
        let variables: Vec<_> = variables.map(|(name, text)| (name, text.into())).collect();
        let command = mpirun::command(&words, &variables);

        let unavailable = |error| Error::Unavailable(format!("cannot run commands: {error}"));
        let log = tempfile::tempfile().map_err(unavailable)?;
        let reaper = Reaper::start(&log).map_err(unavailable)?;
        let ending = logs::trim_during(&log, || parent.watch(1, || reaper.run(&command)));
        let text = |end: Vec<u8>| String::from_utf8_lossy(&end).into_owned();
        let tail = |bytes| fs::tail(&log, bytes).map(text).map_err(unavailable);
        let wall = match ending {
            Ok(wall) => Score::microseconds(wall.as_secs_f64() * 1e6),
            Err(how) => {
                let detail = format!("`{}` {how}\n{}", words[0], tail(QUOTED_BYTES)?);
                let help =
                    "build the program first; it runs in the package's folder, with no shell";
                return Err(reject(Outcome::Crashed, detail.trim().into(), help));
            }
        };
        let Some(pattern) = &invocation.metric else {
            return Ok(Run { wall, result: wall });
        };
        let output = tail(logs::KEPT_BYTES)?;
        match Metric::new(pattern).and_then(|metric| metric.read(&output)) {
            Ok(result) => Ok(Run { wall, result }),
            Err(why) => {
                let detail = format!("{why}\n{}", tail(QUOTED_BYTES)?);
                let help =
                    "make the first group of `metric` match a number that the program prints";
                Err(reject(Outcome::Wrong, detail.trim().into(), help))
            }
        }
    }
}

impl Bench for CommandBench {
    /// This run warms the machine's caches, and its wall time scales the timeout.
    fn prepare(&mut self, work: Work, setup: &Setup) -> Result<Score> {
        self.shape.clone_from(&setup.shape);
        self.default.clone_from(&setup.reference.config);
        Ok(self.run(work, &self.default)?.wall)
    }

    fn check(&mut self, work: Work, candidate: &Candidate) -> Result<Score> {
        Ok(self.run(work, &candidate.config)?.result)
    }

    fn time(&mut self, work: Work, candidate: &Candidate, count: usize) -> Result<Vec<Score>> {
        (0..count).map(|_| self.check(work, candidate)).collect()
    }
}
