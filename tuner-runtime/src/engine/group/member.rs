//! What every rank does for a step of the leader's search. No branch here may depend on anything
//! that the ranks have not agreed on.

use std::time::{Duration, Instant};

use super::circle::Circle;
use super::lockstep::{Lockstep, Miss, Scene, together};
use crate::device::Device;
use crate::engine::backend::Card;
use crate::engine::bench::{Candidate, Setup};
use crate::engine::compiler::{Compiler, Refusal, Source, Urgency};
use crate::engine::fault::Fault;
use crate::engine::lab::Halt;
use crate::engine::plan::{Setting, Shape, Unit};
use crate::engine::statistics::trimmed_mean;
use crate::engine::store::record::{NamedConfig, NamedShape};
use crate::engine::trial::{Binary, Built, Failure, Measurement, Outcome, Stages};
use crate::engine::worker::Request;
use crate::engine::workshop::Workshop;

/// For one run of the default, where the spec sets no `timeout`.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// One rank's compiler and workers.
pub struct Member<'a> {
    circle: &'a Circle<'a>,
    compiler: &'a Compiler,
    source: Source,
    /// This rank's device, with its place in the group.
    device: Device,
    target: String,
    workers: Lockstep<'a>,
    shape: Shape,
    /// The leader's `timeout`.
    timeout: Option<Duration>,
    /// This shape's scene and its candidates' timeout, once the reference has run.
    scene: Option<(Scene, Duration)>,
}

impl<'a> Member<'a> {
    pub fn new(
        circle: &'a Circle<'a>,
        workshop: &'a Workshop,
        source: &Source,
        card: &Card,
        device: &Device,
    ) -> Self {
        Self {
            circle,
            compiler: &workshop.compiler,
            target: source
                .plan
                .kind
                .backend()
                .target(&source.plan, &card.device),
            workers: Lockstep::new(
                circle,
                source.plan.clone(),
                card.clone(),
                workshop.site.clone(),
            ),
            timeout: source.plan.effort.timeout,
            source: source.clone(),
            device: device.clone(),
            shape: Shape::new(),
            scene: None,
        }
    }

    fn setting<'s>(&'s self, shape: &'s [i64]) -> Setting<'s> {
        self.source.plan.at(&self.device, shape)
    }

    /// Turns to a shape, and runs the reference there.
    pub fn enter(&mut self, shape: &[i64]) -> Result<(), Miss> {
        self.compiler.abandon();
        self.shape = shape.to_vec();
        self.timeout = self.circle.gather(&self.timeout)?[0];
        let scene = together(
            self.circle,
            self.build_scene(shape, self.timeout.unwrap_or(DEFAULT_TIMEOUT)),
        )?;
        let rough_us = self.workers.prepare(&scene)?;
        // A second more than alone: a run also waits for the slowest rank to start.
        let scaled = Duration::from_secs_f64(2.0 + 20.0 * rough_us / 1e6);
        self.scene = Some((scene, self.timeout.unwrap_or(scaled)));
        Ok(())
    }

    fn scene(&self) -> (Scene, Duration) {
        self.scene.clone().expect("a shape is entered first")
    }

    /// Starts to compile a candidate.
    pub fn foresee(&self, config: &[i64]) {
        if let Ok(unit) = self.setting(&self.shape).unit(config) {
            self.compiler.submit(
                &self.source,
                Some(&unit),
                &self.target,
                Urgency::Speculative,
                drop,
            );
        }
    }

    /// Checks a candidate, and times it unless it is far behind `best_us`.
    pub fn attempt(
        &mut self,
        config: &[i64],
        best_us: f64,
        deadline: Option<Instant>,
    ) -> Result<Measurement, Miss> {
        const SAMPLES: usize = 3;
        const LONG_US: f64 = 50_000.0;
        let (scene, timeout) = self.scene();
        let (mut stages, mut built, mut start) = (Stages::default(), None, Instant::now());
        let mut lap_ms = || {
            std::mem::replace(&mut start, Instant::now())
                .elapsed()
                .as_secs_f32()
                * 1e3
        };
        let mut measure = || {
            let (candidate, binary) = self.candidate(&scene.setup.shape, config)?;
            (stages.compile, built) = (lap_ms(), Some(binary.built));
            let mut ask = |request| {
                self.workers
                    .ask(&scene, &request, &binary.bytes, timeout, deadline)
            };
            let rough_us = ask(Request::Check(candidate.clone()))?[0];
            stages.check = lap_ms();
            if rough_us > LONG_US && rough_us > 3.0 * best_us {
                return Ok(rough_us);
            }
            let times = ask(Request::Time(candidate, SAMPLES))?;
            stages.time = lap_ms();
            Ok(times.into_iter().fold(f64::INFINITY, f64::min))
        };
        let result = verdict(measure())?;
        Ok(Measurement::new(result, built, stages))
    }

    /// One more time for a candidate that has passed.
    pub fn sample(&mut self, config: &[i64]) -> Result<Result<(f64, Built), Failure>, Miss> {
        let (scene, timeout) = self.scene();
        verdict(
            self.candidate(&self.shape, config)
                .and_then(|(candidate, binary)| {
                    let times = self.workers.ask(
                        &scene,
                        &Request::Time(candidate, 1),
                        &binary.bytes,
                        timeout,
                        None,
                    )?;
                    Ok((trimmed_mean(&times), binary.built))
                }),
        )
    }

    /// Whether `config` is right at another shape; `None` if the default fails there.
    pub fn probe(&mut self, shape: &[i64], config: &[i64]) -> Result<Option<bool>, Miss> {
        let (_, timeout) = self.scene();
        let result = together(self.circle, self.build_scene(shape, timeout)).and_then(|scene| {
            self.workers.prepare(&scene)?;
            let (candidate, binary) = self.candidate(shape, config)?;
            self.workers.ask(
                &scene,
                &Request::Check(candidate),
                &binary.bytes,
                timeout,
                None,
            )
        });
        match result {
            Err(Miss::Reference(_) | Miss::Halt(Halt::Fault(_))) => Ok(None),
            other => Ok(Some(verdict(other)?.is_ok())),
        }
    }

    /// This rank's binary for a winner. It asks no other rank.
    pub fn built(&self, shape: &NamedShape, config: &NamedConfig) -> Option<Built> {
        let plan = &self.source.plan;
        let (shape, config) = (plan.shape_from(shape)?, plan.config_from(config)?);
        let setting = self.setting(&shape);
        Some(
            self.binary(setting, &config, &setting.unit(&config).ok()?)
                .ok()?
                .built,
        )
    }

    /// Why the search cannot go on after `miss`, which is no candidate's.
    pub fn halt(&self, miss: Miss) -> Halt {
        match miss {
            Miss::Halt(halt) => halt,
            Miss::Candidate(failure) | Miss::Reference(failure) => {
                Fault::default_fails(self.setting(&self.shape), &failure).into()
            }
            Miss::Overdue => Halt::Unavailable("the time is up".into()),
        }
    }

    /// Compiles `config` on all ranks.
    fn candidate(&self, shape: &[i64], config: &[i64]) -> Result<(Candidate, Binary), Miss> {
        let setting = self.setting(shape);
        let unit = setting
            .unit(config)
            .map_err(|fault| refused(Outcome::CompileError, fault.message));
        let binary = together(
            self.circle,
            unit.and_then(|unit| self.binary(setting, config, &unit)),
        )?;
        Ok((
            Candidate {
                config: config.to_vec(),
                built: binary.built.clone(),
            },
            binary,
        ))
    }

    /// Compiles `unit` on this rank, and checks that `config` can launch it.
    fn binary(&self, setting: Setting, config: &[i64], unit: &Unit) -> Result<Binary, Miss> {
        let impossible = |fault: Fault| refused(Outcome::OverLimit, fault.message);
        if !setting.allows(config) {
            return Err(refused(
                Outcome::OverLimit,
                "it breaks a constraint on this device".into(),
            ));
        }
        let dims = setting.dims(config).map_err(impossible)?;
        setting.scalars(config).map_err(impossible)?;
        let binary = self.compile(Some(unit))?;
        match setting
            .plan
            .kind
            .backend()
            .excess(setting.device, &binary.built.resources, &dims)
        {
            Some(excess) => Err(refused(Outcome::OverLimit, excess)),
            None => Ok(binary),
        }
    }

    fn compile(&self, unit: Option<&Unit>) -> Result<Binary, Miss> {
        match self.compiler.compile(&self.source, unit, &self.target) {
            Ok(compiled) => compiled.mismatch.map_or(Ok(compiled.binary), |words| {
                Err(refused(Outcome::CompileError, words))
            }),
            Err(Refusal::Rejected(words)) => Err(refused(Outcome::CompileError, words)),
            Err(Refusal::Unavailable(why)) => Err(Halt::Unavailable(why).into()),
        }
    }

    fn build_scene(&self, shape: &[i64], timeout: Duration) -> Result<Scene, Miss> {
        self.compiler.prefetch(&self.source, None, &self.target);
        let setting = self.setting(shape);
        let config = setting.default_config().map_err(Halt::from)?;
        let unit = setting
            .reference_unit(&config)
            .transpose()
            .unwrap_or_else(|| setting.unit(&config));
        let reference = self
            .binary(setting, &config, &unit.map_err(Halt::from)?)
            .map_err(Miss::of_reference)?;
        let setup = Setup {
            shape: shape.to_vec(),
            seat: setting.seat,
            reference: Candidate {
                config,
                built: reference.built.clone(),
            },
        };
        let support = self.compile(None).map_err(Miss::of_reference)?;
        Ok(Scene {
            setup,
            support,
            reference,
            timeout,
        })
    }
}

impl Drop for Member<'_> {
    fn drop(&mut self) {
        self.compiler.abandon();
    }
}

fn refused(outcome: Outcome, words: String) -> Miss {
    Miss::Candidate(Failure::new(outcome, words))
}

/// Parts a candidate's failure from the other misses.
fn verdict<T>(result: Result<T, Miss>) -> Result<Result<T, Failure>, Miss> {
    match result {
        Err(Miss::Candidate(failure)) => Ok(Err(failure)),
        other => other.map(Ok),
    }
}
