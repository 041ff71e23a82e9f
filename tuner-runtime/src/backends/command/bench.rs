//! Runs candidates of a command, each in a process of its own.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

use super::metric::Metric;
use super::{TRIAL_VARIABLE, mpirun};
use crate::device::Device;
use crate::engine::bench::{Bench, Candidate, Setback, Setup, Watch};
use crate::engine::fault::{Fault, Place};
use crate::engine::plan::{Config, Plan, Shape};
use crate::engine::trial::Outcome;
use crate::engine::worker::keeper::Keeper;

/// How much of the end of the output is searched for the metric.
const SEARCHED_BYTES: u64 = 4 << 20;

/// How much of it a failure quotes.
const QUOTED_BYTES: u64 = 1000;

pub struct CommandBench {
    device: Device,
    shape: Shape,
    default: Config,
}

/// A run that passed, in microseconds.
struct Run {
    wall: f64,
    result: f64,
}

impl CommandBench {
    pub fn new(device: Device) -> Self {
        Self {
            device,
            shape: Shape::new(),
            default: Config::new(),
        }
    }

    fn run(&self, plan: &Plan, config: &[i64], watch: Watch) -> Result<Run, Setback> {
        let invocation = plan.code.invocation.as_ref().expect("it is a command");
        let setting = plan.at(&self.device, &self.shape);
        let reject = |outcome, detail: String, help: &str| {
            if config != self.default {
                return Setback::rejected(outcome, detail);
            }
            let context = setting.context(config);
            let message = format!("the default config fails{context}\n{detail}");
            Fault::new(Place::Source, message, help).into()
        };
        let words = invocation
            .words(setting, config)
            .map_err(|fault| reject(Outcome::OverLimit, fault.message, "change the expression"))?;
        let variables = invocation.environment(plan, config).into_iter();
        let variables = variables.chain([(TRIAL_VARIABLE.into(), plan.name.clone())]);
        let variables: Vec<_> = variables.map(|(name, text)| (name, text.into())).collect();
        let command = mpirun::command(&words, &variables);

        let unavailable = |error| Setback::Unavailable(format!("cannot run commands: {error}"));
        let mut log = tempfile::tempfile().map_err(unavailable)?;
        let keeper = Keeper::start(&log).map_err(unavailable)?;
        let ending = watch.over(1, || keeper.run(&command));
        let mut tail = |bytes| last(&mut log, bytes).map_err(unavailable);
        let wall = match ending {
            Ok(wall) => wall.as_secs_f64() * 1e6,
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
        let output = tail(SEARCHED_BYTES)?;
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

/// The last `bytes` of `log`.
fn last(log: &mut File, bytes: u64) -> io::Result<String> {
    let mut text = Vec::new();
    let start = log.metadata()?.len().saturating_sub(bytes);
    log.seek(SeekFrom::Start(start))?;
    log.take(bytes).read_to_end(&mut text)?;
    Ok(String::from_utf8_lossy(&text).into_owned())
}

impl Bench for CommandBench {
    fn load_support(&mut self, _: &[u8]) -> Result<(), Setback> {
        Ok(())
    }

    /// This run warms the machine's caches, and its wall time scales the timeout.
    fn prepare(
        &mut self,
        plan: &Plan,
        setup: &Setup,
        _: &[u8],
        watch: Watch,
    ) -> Result<f64, Setback> {
        self.shape.clone_from(&setup.shape);
        self.default.clone_from(&setup.reference.config);
        Ok(self.run(plan, &self.default, watch)?.wall)
    }

    fn check(
        &mut self,
        plan: &Plan,
        candidate: &Candidate,
        _: &[u8],
        watch: Watch,
    ) -> Result<f64, Setback> {
        Ok(self.run(plan, &candidate.config, watch)?.result)
    }

    fn time(
        &mut self,
        plan: &Plan,
        candidate: &Candidate,
        image: &[u8],
        count: usize,
        watch: Watch,
    ) -> Result<Vec<f64>, Setback> {
        let sample = |_| self.check(plan, candidate, image, watch);
        (0..count).map(sample).collect()
    }

    fn contention(&mut self) -> Result<f64, Setback> {
        // Measuring it would take a context, which would itself disturb the command.
        Ok(0.0)
    }
}
