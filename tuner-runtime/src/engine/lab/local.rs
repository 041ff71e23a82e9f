//! The lab of one device: the pool compiles ahead while its worker measures.

use std::collections::{BTreeMap, HashMap};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use super::supervisor::{Stage, Supervisor, Trouble};
use super::{Halt, Lab, Pace};
use crate::device::Device;
use crate::dims::{LaunchDims, Resources};
use crate::engine::bench::{Candidate, Setup, TOLERATED_CONTENTION};
use crate::engine::compiler::{Compiled, Compiler, Delivery, Refusal, Source, Urgency};
use crate::engine::expr::Seat;
use crate::engine::fault::{Fault, Place};
use crate::engine::plan::{Config, Setting, Shape, Unit};
use crate::engine::trial::{Binary, Built, Failure, Measurement, Outcome, Stages};
use crate::engine::worker::Request;

/// For one run of the default, where the spec sets no `timeout` and no longer `budget`.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// A candidate that takes this many times the default's time, and a second more, has hung.
const HANG_FACTOR: f64 = 20.0;

/// A candidate this much slower than the best gets no more samples.
const CLEAR_LOSS: f64 = 1.15;

/// A function and its launch. Candidates that agree on it are one.
type Signature = (String, Launch);

/// A launch's size, and each scalar argument's bytes.
type Launch = (LaunchDims, Vec<Option<Vec<u8>>>);

/// A finished compile, with its candidate's number.
type Numbered = (u64, Delivery);

/// Measures on one device of this machine.
pub struct LocalLab<'a> {
    compiler: &'a Compiler,
    supervisor: &'a mut Supervisor,
    source: Source,
    device: Device,
    target: String,
    seat: Seat,
    shape: Shape,
    /// This shape's stage and its candidates' timeout, once the reference has run.
    stage: Option<(Stage, Duration)>,
    /// Submitted candidates by their number, with their compiles as those arrive.
    submitted: BTreeMap<u64, (Config, Option<Arrival>)>,
    submissions: u64,
    deliveries: (Sender<Numbered>, Receiver<Numbered>),
    measured: HashMap<Signature, Result<f64, Failure>>,
}

enum Arrival {
    Compiled(Delivery),
    /// It was out before compiling.
    Refused(Failure),
}

impl<'a> LocalLab<'a> {
    /// A lab for `source` on the supervisor's device.
    pub fn new(
        compiler: &'a Compiler,
        supervisor: &'a mut Supervisor,
        source: Source,
        seat: Seat,
    ) -> Self {
        let device = supervisor.card().device.clone();
        Self {
            compiler,
            supervisor,
            target: source.plan.kind.backend().target(&source.plan, &device),
            source,
            device,
            seat,
            shape: Shape::new(),
            stage: None,
            submitted: BTreeMap::new(),
            submissions: 0,
            deliveries: mpsc::channel(),
            measured: HashMap::new(),
        }
    }

    fn setting<'s>(&'s self, shape: &'s [i64]) -> Setting<'s> {
        Setting {
            plan: &self.source.plan,
            device: &self.device,
            shape,
            seat: self.seat,
        }
    }

    /// The launch of `config` with a binary of `resources`, unless it breaks a limit.
    fn launch(
        &self,
        shape: &[i64],
        config: &[i64],
        resources: &Resources,
    ) -> Result<Launch, Failure> {
        let setting = self.setting(shape);
        let impossible = |fault: Fault| Failure::new(Outcome::OverLimit, fault.message);
        let dims = setting.dims(config).map_err(impossible)?;
        match setting
            .plan
            .kind
            .backend()
            .excess(&self.device, resources, &dims)
        {
            Some(excess) => Err(Failure::new(Outcome::OverLimit, excess)),
            None => Ok((dims, setting.scalars(config).map_err(impossible)?)),
        }
    }

    /// The reference's config and unit at `shape`.
    fn reference(&self, shape: &[i64]) -> Result<(Config, Unit), Fault> {
        let setting = self.setting(shape);
        let config = setting.default_config()?;
        setting.dims(&config)?;
        setting.scalars(&config)?;
        let unit = setting
            .reference_unit(&config)?
            .map_or_else(|| setting.unit(&config), Ok)?;
        Ok((config, unit))
    }

    fn build_stage(&self, shape: &[i64], timeout: Duration) -> Result<Stage, Trouble> {
        let (config, unit) = self.reference(shape).map_err(Trouble::Spec)?;
        let compiled = self
            .compiler
            .compile(&self.source, Some(&unit), &self.target);
        if let Ok(Compiled {
            mismatch: Some(mismatch),
            ..
        }) = compiled
        {
            return Err(Trouble::Spec(Fault::mismatch(mismatch)));
        }
        let reference = usable(compiled).and_then(|binary| {
            self.launch(shape, &config, &binary.built.resources)
                .map_err(Trouble::Candidate)?;
            Ok(binary)
        });
        let reference = reference.map_err(|trouble| match trouble {
            Trouble::Candidate(failure) => Trouble::Reference(failure),
            other => other,
        })?;
        let support = match self.compiler.compile(&self.source, None, &self.target) {
            Ok(compiled) => compiled.binary,
            Err(Refusal::Rejected(words) | Refusal::Unavailable(words)) => {
                return Err(Trouble::Unavailable(format!(
                    "the tuner's own routines do not compile: {words}"
                )));
            }
        };
        let setup = Setup {
            shape: shape.to_vec(),
            seat: self.seat,
            reference: Candidate {
                config,
                built: reference.built.clone(),
            },
        };
        Ok(Stage {
            plan: self.source.plan.clone(),
            setup,
            support,
            reference,
            timeout,
        })
    }

    /// This shape's stage and timeout, after running the reference if that is still to do.
    fn stage(&mut self) -> Result<(Stage, Duration), Trouble> {
        if let Some(known) = &self.stage {
            return Ok(known.clone());
        }
        let timeout = self.source.plan.effort.timeout;
        let patience = DEFAULT_TIMEOUT.max(self.source.plan.effort.budget);
        let stage = self.build_stage(&self.shape, timeout.unwrap_or(patience))?;
        let rough_us = self.supervisor.prepare(&stage)?;
        let scaled = Duration::from_secs_f64(1.0 + HANG_FACTOR * rough_us / 1e6);
        Ok(self
            .stage
            .insert((stage, timeout.unwrap_or(scaled)))
            .clone())
    }

    /// Checks a candidate, then samples it for as long as it may be the best.
    fn measure(
        &mut self,
        candidate: &Candidate,
        image: &[u8],
        pace: Pace,
        stages: &mut Stages,
    ) -> Result<f64, Trouble> {
        const LONG_US: f64 = 50_000.0;
        let (stage, timeout) = self.stage()?;
        let overdue = || {
            pace.deadline
                .is_some_and(|deadline| Instant::now() > deadline)
        };
        let mut ask = |request, spent_ms: &mut f32| {
            let start = Instant::now();
            let times = self
                .supervisor
                .ask(&stage, &request, image, timeout, &overdue);
            *spent_ms += start.elapsed().as_secs_f32() * 1e3;
            Ok(times?.into_iter().fold(f64::INFINITY, f64::min))
        };
        let rough_us = ask(Request::Check(candidate.clone()), &mut stages.check)?;
        let is_clear = rough_us > LONG_US && rough_us > 3.0 * pace.best_us;
        if is_clear || stage.plan.kind.backend().runs_programs() {
            return Ok(rough_us);
        }
        let first_us = ask(
            Request::Time(candidate.clone(), if rough_us < 2000.0 { 2 } else { 1 }),
            &mut stages.time,
        )?;
        let more = ((LONG_US / first_us) as usize).min(4);
        if more == 0 || first_us.min(rough_us) > CLEAR_LOSS * pace.best_us {
            return Ok(first_us);
        }
        Ok(first_us.min(ask(
            Request::Time(candidate.clone(), more),
            &mut stages.time,
        )?))
    }

    fn try_candidate(
        &mut self,
        config: &Config,
        binary: &Binary,
        pace: Pace,
        stages: &mut Stages,
        started: &mut dyn FnMut(&Config),
    ) -> Result<f64, Trouble> {
        let launch = self
            .launch(&self.shape, config, &binary.built.resources)
            .map_err(Trouble::Candidate)?;
        let signature = (binary.built.function(), launch);
        if let Some(twin) = self.measured.get(&signature) {
            return twin.clone().map_err(Trouble::Candidate);
        }
        started(config);
        let candidate = Candidate {
            config: config.clone(),
            built: binary.built.clone(),
        };
        let result = match self.measure(&candidate, &binary.bytes, pace, stages) {
            Ok(time_us) => Ok(time_us),
            Err(Trouble::Candidate(failure)) => Err(failure),
            Err(other) => return Err(other),
        };
        self.measured.insert(signature, result.clone());
        result.map_err(Trouble::Candidate)
    }

    /// The earliest submitted candidate that is compiled, unless the deadline comes first.
    fn next_arrival(&mut self, deadline: Option<Instant>) -> Option<(Config, Arrival)> {
        let mut wait = Duration::ZERO;
        loop {
            while let Ok((number, delivery)) =
                self.deliveries.1.recv_timeout(std::mem::take(&mut wait))
            {
                if let Some((_, arrival)) = self.submitted.get_mut(&number) {
                    *arrival = Some(Arrival::Compiled(delivery));
                }
            }
            wait = deadline.map_or(Some(Duration::MAX), |deadline| {
                deadline.checked_duration_since(Instant::now())
            })?;
            self.submitted.first_key_value()?;
            if let Some((&number, _)) = self
                .submitted
                .iter()
                .find(|(_, (_, arrival))| arrival.is_some())
            {
                return self
                    .submitted
                    .remove(&number)
                    .and_then(|(config, arrival)| Some((config, arrival?)));
            }
        }
    }

    fn binary(&self, shape: &[i64], config: &[i64]) -> Result<Binary, Trouble> {
        let unit = self.setting(shape).unit(config).map_err(Trouble::Spec)?;
        let binary = usable(
            self.compiler
                .compile(&self.source, Some(&unit), &self.target),
        )?;
        self.launch(shape, config, &binary.built.resources)
            .map_err(Trouble::Candidate)?;
        Ok(binary)
    }

    /// Parts a candidate's failure from what ends the search. `None` if it was abandoned.
    fn judge<T>(&self, result: Result<T, Trouble>) -> Result<Option<Result<T, Failure>>, Halt> {
        match result {
            Ok(value) => Ok(Some(Ok(value))),
            Err(Trouble::Candidate(failure)) => Ok(Some(Err(failure))),
            Err(Trouble::Abandoned) => Ok(None),
            Err(Trouble::Spec(fault)) => Err(fault.into()),
            Err(Trouble::Unavailable(why)) => Err(Halt::Unavailable(why)),
            Err(Trouble::Reference(failure)) => {
                let setting = self.setting(&self.shape);
                let fault = Fault::default_fails(setting, &failure);
                Err(match setting.plan.code.reference {
                    None => fault,
                    Some(_) => Fault {
                        place: Place::Reference,
                        message: fault.message.replacen("default config", "reference", 1),
                        ..fault
                    },
                }
                .into())
            }
        }
    }

    fn finish<T>(&self, result: Result<T, Trouble>) -> Result<Result<T, Failure>, Halt> {
        Ok(self
            .judge(result)?
            .expect("only a deadline abandons a request"))
    }
}

fn usable(compiled: Result<Compiled, Refusal>) -> Result<Binary, Trouble> {
    match compiled {
        Ok(Compiled {
            binary,
            mismatch: None,
        }) => Ok(binary),
        Ok(Compiled {
            mismatch: Some(words),
            ..
        })
        | Err(Refusal::Rejected(words)) => Err(Trouble::Candidate(Failure::new(
            Outcome::CompileError,
            words,
        ))),
        Err(Refusal::Unavailable(why)) => Err(Trouble::Unavailable(why)),
    }
}

impl Lab for LocalLab<'_> {
    fn width(&self) -> usize {
        // Beyond one for each compiler, enough to keep them busy while this thread measures.
        self.compiler.jobs() + self.compiler.jobs().div_ceil(2)
    }

    fn enter(&mut self, shape: &[i64]) -> Result<(), Halt> {
        self.abandon();
        self.shape = shape.to_vec();
        self.stage = None;
        self.measured.clear();
        self.compiler
            .prefetch(&self.source, Some(&self.reference(shape)?.1), &self.target);
        self.compiler.prefetch(&self.source, None, &self.target);
        Ok(())
    }

    fn submit(&mut self, config: Config) {
        self.submissions += 1;
        let number = self.submissions;
        let unit = self
            .launch(&self.shape, &config, &Resources::default())
            .and_then(|_| {
                self.setting(&self.shape)
                    .unit(&config)
                    .map_err(|fault| Failure::new(Outcome::CompileError, fault.message))
            });
        if let Ok(unit) = &unit {
            let sender = self.deliveries.0.clone();
            let deliver = move |delivery| _ = sender.send((number, delivery));
            self.compiler.submit(
                &self.source,
                Some(unit),
                &self.target,
                Urgency::Speculative,
                deliver,
            );
        }
        self.submitted
            .insert(number, (config, unit.err().map(Arrival::Refused)));
    }

    fn next(
        &mut self,
        pace: Pace,
        started: &mut dyn FnMut(&Config),
    ) -> Result<Option<(Config, Measurement)>, Halt> {
        let staged = self.stage();
        _ = self.finish(staged)?;
        let Some((config, arrival)) = self.next_arrival(pace.deadline) else {
            return Ok(None);
        };
        let mut stages = Stages::default();
        let mut built = None;
        let result = match arrival {
            Arrival::Refused(failure) => Err(Trouble::Candidate(failure)),
            Arrival::Compiled((compiled, took)) => usable(compiled).and_then(|binary| {
                stages.compile = took.as_secs_f32() * 1e3;
                built = Some(binary.built.clone());
                self.try_candidate(&config, &binary, pace, &mut stages, started)
            }),
        };
        Ok(self
            .judge(result)?
            .map(|result| (config, Measurement::new(result, built, stages))))
    }

    fn abandon(&mut self) {
        self.submitted.clear();
        self.compiler.abandon();
    }

    fn sample(&mut self, config: &[i64]) -> Result<Result<(f64, Built), Failure>, Halt> {
        let result = self.stage().and_then(|(stage, timeout)| {
            let Binary { built, bytes } = self.binary(&self.shape, config)?;
            let request = Request::Time(
                Candidate {
                    config: config.to_vec(),
                    built: built.clone(),
                },
                1,
            );
            let times = self
                .supervisor
                .ask(&stage, &request, &bytes, timeout, &|| false)?;
            Ok((crate::engine::statistics::trimmed_mean(&times), built))
        });
        self.finish(result)
    }

    fn probe(&mut self, shape: &[i64], config: &[i64]) -> Result<Option<bool>, Halt> {
        let result = self.stage().and_then(|(_, timeout)| {
            let stage = self.build_stage(shape, timeout)?;
            self.supervisor.prepare(&stage)?;
            let Binary { built, bytes } = self.binary(shape, config)?;
            self.supervisor.ask(
                &stage,
                &Request::Check(Candidate {
                    config: config.to_vec(),
                    built,
                }),
                &bytes,
                timeout,
                &|| false,
            )
        });
        match result {
            Err(Trouble::Reference(_) | Trouble::Spec(_)) => Ok(None),
            other => Ok(Some(self.finish(other)?.is_ok())),
        }
    }

    fn is_contended(&mut self) -> Result<bool, Halt> {
        let result = self.stage().and_then(|(stage, timeout)| {
            self.supervisor
                .ask(&stage, &Request::Contention, &[], timeout, &|| false)
        });
        Ok(self
            .finish(result)?
            .is_ok_and(|lost| lost[0] > TOLERATED_CONTENTION))
    }
}

impl Drop for LocalLab<'_> {
    fn drop(&mut self) {
        self.abandon();
    }
}
