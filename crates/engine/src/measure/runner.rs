//! The measuring loop: checks and times one candidate at a time.
//!
//! In a group every rank makes the same calls, and gets the same results. So no branch here may
//! depend on something that the ranks have not agreed on.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tuner_core::device::Device;
use tuner_core::digest::short_digest;
use tuner_core::dims::Resources;
use tuner_core::error::SpecError;
use tuner_core::packed::Part;
use tuner_core::plan::{Config, Effort, Instance, Launch, Plan, Shape, Stage, Unit};
use tuner_core::score::Score;
use tuner_core::trial::{Binary, Failure, Measurement, Outcome, Stages};

use super::exchange::Call;
use super::sampling::Sampled;
use super::workers::{Baseline, WorkerPool};
use super::{Check, CheckResult, Cutoff};
use crate::backends;
use crate::bench::{Candidate, Findings, Poison, Repeats, Setup, TOLERATED_CONTENTION};
use crate::clock;
use crate::collective::Collective;
use crate::compile::{Compiled, Compiler, Delivery, Source, Urgency};
use crate::error::{Error, Result, split_failure};
use crate::worker::Request;

/// For one run of the reference, where the spec sets no `timeout` and no longer `budget`.
const REFERENCE_TIMEOUT: Duration = Duration::from_secs(60);
/// A candidate that takes this many times the reference's time, and a second more, has hung.
const HANG_FACTOR: u32 = 20;

/// What is measured, and on which model of device.
#[derive(Clone)]
pub struct Subject {
    /// The plan.
    pub plan: Arc<Plan>,
    /// Its source and compiler, if it is a kernel.
    pub source: Option<Source>,
    /// The device. In a group it is this rank's, with its place in the group.
    pub device: Device,
}

impl Subject {
    /// Starts to compile `config` at `shape`, or says why it cannot run. `deliver` gets the result.
    pub fn compile_ahead(
        &self,
        compiler: &Compiler,
        shape: &[i64],
        config: &[i64],
        urgency: Urgency,
        deliver: impl FnOnce(Delivery) + Send + 'static,
    ) {
        let Some(source) = &self.source else {
            return deliver((self.compile(compiler, None), Duration::ZERO));
        };
        match self.unit(shape, config) {
            Ok(unit) => compiler.submit(source, Some(&unit), &self.target(), urgency, deliver),
            Err(error) => deliver((Err(error), Duration::ZERO)),
        }
    }

    /// Whether `config` needs no new compile to run at `shape`.
    pub fn is_compiled(&self, compiler: &Compiler, shape: &[i64], config: &[i64]) -> bool {
        let unit = self.source.as_ref().zip(self.unit(shape, config).ok());
        unit.is_some_and(|(source, unit)| compiler.has(source, &unit, &self.target()))
    }

    /// Starts to compile what gives the right answer at `shape`, and the support routines.
    pub fn prefetch_baseline(&self, compiler: &Compiler, shape: &[i64]) -> Result {
        let (_, unit) = self.reference(shape)?;
        if let Some(source) = &self.source {
            for unit in [unit.as_ref(), None] {
                compiler.prefetch(source, unit, &self.target());
            }
        }
        Ok(())
    }

    /// This machine's binary for `config` at `shape`, if it can be launched there.
    pub fn binary(&self, compiler: &Compiler, shape: &[i64], config: &[i64]) -> Result<Binary> {
        if self.source.is_none() {
            return Ok(Binary::none());
        }
        let binary = self
            .compile(compiler, Some(&self.unit(shape, config)?))?
            .matching()?;
        self.check_launch(shape, config, binary.built.by_step())?;
        Ok(binary)
    }

    /// The binary with which `config` prepares the inputs, and gives the right answer.
    pub(super) fn as_reference(
        &self,
        compiler: &Compiler,
        shape: &[i64],
        config: &[i64],
    ) -> Result<Binary> {
        let instance = self.plan.at(&self.device, shape);
        let unit = instance.baseline_unit(Stage::Launch, config)?;
        self.compile(compiler, Some(&unit))?.matching()
    }

    fn target(&self) -> String {
        backends::for_kernel(&self.plan).target(&self.plan, &self.device)
    }

    fn compile(&self, compiler: &Compiler, unit: Option<&Unit>) -> Result<Compiled> {
        match &self.source {
            Some(source) => compiler.compile(source, unit, &self.target()),
            None => Ok(Compiled {
                binary: Binary::none(),
                mismatch: None,
            }),
        }
    }

    /// What to compile for a kernel's `config`, unless no binary could launch it.
    fn unit(&self, shape: &[i64], config: &[i64]) -> Result<Unit> {
        self.check_launch(shape, config, &[])?;
        let unit = self.plan.at(&self.device, shape).unit(config);
        unit.map_err(|error| Error::compile(error.message))
    }

    fn check_launch(&self, shape: &[i64], config: &[i64], resources: &[Resources]) -> Result {
        let instance = self.plan.at(&self.device, shape);
        // The search proposes what is valid on rank 0, and other ranks may have other devices.
        if !instance.allows(config) {
            return Err(Error::candidate(
                Outcome::OverLimit,
                "it breaks a constraint on this device",
            ));
        }
        instance
            .launch(config, resources)
            .map(drop)
            .map_err(Error::Candidate)
    }

    /// The default config at `shape`, and what to compile to get the right answer from it.
    fn reference(&self, shape: &[i64]) -> Result<(Config, Option<Unit>)> {
        let instance = self.plan.at(&self.device, shape);
        let config = instance.default_config()?;
        if self.source.is_none() {
            return Ok((config, None));
        }
        instance.dims(&config)?;
        instance.scalars(&config)?;
        let unit = instance.baseline_unit(self.plan.kernel().answer_stage(), &config)?;
        Ok((config, Some(unit)))
    }

    fn baseline(&self, compiler: &Compiler, shape: &[i64], timeout: Duration) -> Result<Baseline> {
        let (config, unit) = self.reference(shape)?;
        let Compiled {
            binary: reference,
            mismatch,
        } = self
            .compile(compiler, unit.as_ref())
            .map_err(Error::of_reference)?;
        mismatch.map_or(Ok(()), |how| Err(SpecError::mismatch(how)))?;
        let built = reference.built.clone();
        self.check_launch(shape, &config, built.by_step())
            .map_err(Error::of_reference)?;
        let support = self.compile(compiler, None).map_err(|error| {
            Error::Unavailable(format!("the tuner's own routines do not compile: {error}"))
        })?;
        let setup = Setup {
            shape: shape.to_vec(),
            rank: (self.device.ranks.own, self.device.ranks.world),
            reference: Candidate { config, built },
            is_larger: false,
            is_lenient: false,
            is_probe: false,
        };
        Ok(Baseline {
            plan: self.plan.clone(),
            setup,
            support: support.binary,
            reference,
            timeout,
        })
    }
}

/// Checks and times candidates on this process's device, in step with any other ranks.
pub struct Runner<'a> {
    pub(super) subject: Subject,
    pub(super) compiler: &'a Compiler,
    pub(super) ranks: &'a Collective<'a>,
    pub(super) shape: Shape,
    pub(super) workers: &'a mut WorkerPool,
    /// The plan's effort; in a group, rank 0's.
    effort: Effort,
    /// Of the ranks on one device only one looks for other users, or they would see each other.
    looks_for_contention: bool,
    /// This shape's baseline and its candidates' timeout, once the reference has run.
    prepared: Option<(Baseline, Duration)>,
    /// This shape's results by every rank's function and launch, so that equal configs run once.
    measured: HashMap<Vec<String>, std::result::Result<Score, Failure>>,
    /// The candidates that have been sampled at this shape, since a race asks for each many times.
    pub(super) sampled: HashMap<Config, Sampled>,
    /// The probes made so far. The winners of several shapes often need the same ones.
    pub(super) probed: HashMap<Check, CheckResult>,
}

impl<'a> Runner<'a> {
    /// A runner on the device of `workers`.
    pub fn new(
        subject: Subject,
        compiler: &'a Compiler,
        workers: &'a mut WorkerPool,
        ranks: &'a Collective<'a>,
    ) -> Result<Self> {
        Ok(Self {
            effort: ranks.broadcast(Some(subject.plan.effort.clone()))?,
            looks_for_contention: ranks.is_first_with(&workers.place())?,
            subject,
            compiler,
            ranks,
            shape: Shape::new(),
            workers,
            prepared: None,
            measured: HashMap::new(),
            sampled: HashMap::new(),
            probed: HashMap::new(),
        })
    }

    pub(super) fn instance(&self) -> Instance<'_> {
        self.subject.plan.at(&self.subject.device, &self.shape)
    }

    /// Turns to a shape, and starts to compile what its reference needs.
    pub(super) fn enter(&mut self, shape: &[i64]) -> Result {
        self.shape = shape.to_vec();
        self.prepared = None;
        self.workers.deadline = None;
        self.measured.clear();
        self.sampled.clear();
        (self.ranks).agree(self.subject.prefetch_baseline(self.compiler, shape))
    }

    /// Starts to compile a candidate at this shape. `deliver` gets the result.
    pub(super) fn submit(&self, config: &[i64], deliver: impl FnOnce(Delivery) + Send + 'static) {
        let urgency = Urgency::Speculative;
        self.subject
            .compile_ahead(self.compiler, &self.shape, config, urgency, deliver);
    }

    pub(super) fn is_prepared(&self) -> bool {
        self.prepared.is_some()
    }

    /// This shape's baseline and timeout, after running the reference if that is still to do.
    pub(super) fn prepare(&mut self) -> Result<(Baseline, Duration)> {
        if let Some(prepared) = &self.prepared {
            return Ok(prepared.clone());
        }
        let timeout = self.effort.timeout;
        let for_reference = timeout.unwrap_or(REFERENCE_TIMEOUT.max(self.effort.budget));
        let mut baseline = self.baseline(&self.shape, for_reference)?;
        let took = self.workers.prepare(self.ranks, &baseline)?.took();
        let timeout = self.timeout_after(took);
        if self
            .subject
            .plan
            .as_kernel()
            .is_some_and(|it| it.has(Stage::Reference))
        {
            // Any other failure of the default shows again in its trial.
            let default =
                split_failure(self.run_once(&baseline, &baseline.setup.reference.config, timeout))?;
            baseline.setup.is_lenient = default.is_err_and(|it| it.outcome == Outcome::Wrong);
        }
        Ok(self.prepared.insert((baseline, timeout)).clone())
    }

    /// What the reference's runs at this shape showed.
    pub(super) fn reference_findings(&mut self) -> Result<Findings> {
        let (baseline, _) = self.prepare()?;
        self.workers.prepare(self.ranks, &baseline)
    }

    /// The timeout for one run of a candidate, where one run of the reference `took` so long.
    pub(super) fn timeout_after(&self, took: Duration) -> Duration {
        // In a group, a run also waits for the slowest rank to start.
        let margin = Duration::from_secs(1 + u64::from(self.ranks.group().is_some()));
        self.effort.timeout.unwrap_or(margin + took * HANG_FACTOR)
    }

    pub(super) fn baseline(&self, shape: &[i64], timeout: Duration) -> Result<Baseline> {
        self.ranks
            .agree(self.subject.baseline(self.compiler, shape, timeout))
    }

    pub(super) fn candidate(&self, shape: &[i64], config: &[i64]) -> Result<(Candidate, Binary)> {
        let binary = self
            .ranks
            .agree(self.subject.binary(self.compiler, shape, config))?;
        let candidate = Candidate {
            config: config.to_vec(),
            built: binary.built.clone(),
        };
        Ok((candidate, binary))
    }

    /// Has the workers answer `request` at this shape.
    pub(super) fn ask(
        &mut self,
        request: Request,
        image: &[u8],
        deadline: Option<Instant>,
    ) -> Result<Findings> {
        let (baseline, timeout) = self.prepare()?;
        let abandon = &|| clock::is_past(deadline);
        let call = Call {
            request,
            image,
            timeout,
            abandon,
        };
        let findings = self.workers.ask(self.ranks, &baseline, &call)?;
        self.workers.replenish();
        Ok(findings)
    }

    /// Tries one candidate. `started` is called if it comes to run.
    pub(super) fn attempt(
        &mut self,
        config: &Config,
        cutoff: Cutoff,
        started: &mut dyn FnMut(&Config),
    ) -> Result<Measurement> {
        let mut stages = Stages::default();
        let (candidate, binary) = match split_failure(self.candidate(&self.shape, config))? {
            Ok(compiled) => compiled,
            Err(failure) => return Ok(Measurement::new(Err(failure), None, stages)),
        };
        let signature = self.ranks.gather(&self.signature(config, &binary))?;
        let result = match self.measured.get(&signature) {
            Some(known) => known.clone(),
            None => {
                started(config);
                let score = self.measure(&candidate, &binary.bytes, cutoff, &mut stages);
                let steady = |score| {
                    self.require_steady(&candidate, &binary.bytes, cutoff)
                        .map(|()| score)
                };
                split_failure(score.and_then(steady))?
            }
        };
        self.measured.insert(signature, result.clone());
        Ok(Measurement::new(result, Some(binary.built), stages))
    }

    /// The functions that `config` runs at this shape, and how.
    fn signature(&self, config: &[i64], Binary { built, bytes }: &Binary) -> String {
        let launch = self.instance().launch(config, built.by_step());
        let functions = match (&launch, built.unpack(bytes)) {
            // A packed binary also has the steps that run at other shapes.
            (Ok(Launch::Kernel(steps)), Some(unpacked)) if !built.steps.is_empty() => {
                let runs = |part: &&Part| steps.iter().any(|it| it.step == part.step);
                let parts = unpacked.parts.iter().filter(runs);
                parts
                    .map(|it| short_digest(it.bytes) + &it.symbol)
                    .collect()
            }
            _ => built.function(),
        };
        format!("{functions} {launch:?}")
    }

    /// Under `deterministic = true`, fails a challenger whose outputs differ within a few runs. The
    /// confirmation looks for longer, but this spares the final race most such candidates.
    fn require_steady(&mut self, candidate: &Candidate, image: &[u8], cutoff: Cutoff) -> Result {
        let is_required = self
            .subject
            .plan
            .as_kernel()
            .is_some_and(|it| it.deterministic);
        if is_required && candidate.config != self.prepare()?.0.setup.reference.config {
            let request = Request::Repeat(candidate.clone(), Repeats::one_by_one(Poison::Nan, 3));
            if self.ask(request, image, cutoff.deadline)?.varies {
                return Err(Error::Candidate(Failure::not_deterministic()));
            }
        }
        Ok(())
    }

    pub(super) fn is_contended(&mut self) -> Result<bool> {
        let lost = self.ask(Request::Contention(self.looks_for_contention), &[], None);
        Ok(split_failure(lost)?.is_ok_and(|lost| lost.scores[0].value > TOLERATED_CONTENTION))
    }

    /// Turns a failure of the reference into the spec error that the user must fix.
    pub(super) fn explain(&self, error: Error) -> Error {
        let Error::Reference(failure) = error else {
            return error;
        };
        let mut mistake = self.instance().default_fails(&failure);
        let kernel = self.subject.plan.as_kernel();
        if kernel.is_some_and(|kernel| kernel.has(Stage::Reference)) {
            mistake.place = tuner_core::error::Place::Reference;
            mistake.message = mistake.message.replacen("default config", "reference", 1);
        }
        mistake.into()
    }
}

impl Drop for Runner<'_> {
    fn drop(&mut self) {
        self.compiler.abandon();
        (self.workers.deadline, self.workers.long_runs_ahead) = (None, None);
    }
}
