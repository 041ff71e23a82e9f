//! What a report is about, in the form that all its formats share.

use std::collections::{BTreeSet, HashMap};

use tuner_core::device::Device;
use tuner_core::history::ShapeHistory;
use tuner_core::plan::{Instance, Plan, Shape};
use tuner_core::record::{NamedConfig, NamedShape, SpaceSummary, Stop, Trial, Verdict};
use tuner_core::score::Score;
use tuner_engine::artifacts::Provenance;
use tuner_engine::backends;
use tuner_engine::engine::{Engine, ResolvedPlan};
use tuner_engine::winners::{KnownWinner, Study};
use tuner_search::propose::SearchSpace;

use super::rule::RuleSummary;
use crate::cli::checks::WinnerChecks;
use crate::cli::results::{device_of, paused_winners};
use crate::error::Error;
use crate::known_results::{self, KnownResults};
use crate::package::Package;
use crate::warnings;

/// One kernel on one device.
pub struct Subject {
    pub package: String,
    pub kernel: String,
    /// `None` if no device has tried the kernel.
    pub device: Option<String>,
    /// The parameters' names, in the spec's order.
    pub params: Vec<String>,
    /// Why results that once counted are missing, and what its winners warn of.
    pub warnings: Vec<String>,
    pub rule: Option<RuleSummary>,
    /// One for each of the spec's shapes; with ranges, for each that was measured.
    pub searches: Vec<Search>,
}

/// The search at one shape, which may not have ended or begun.
#[derive(Default)]
pub struct Search {
    pub shape: NamedShape,
    pub default: NamedConfig,
    pub verdict: Option<Verdict>,
    pub checks: WinnerChecks,
    pub is_shipped: bool,
    pub compiler: String,
    /// Why these results are not final.
    pub warnings: Vec<String>,
    pub spent_ms: u64,
    /// In the order in which their trials ended.
    pub candidates: Vec<Candidate>,
}

/// One config that was tried.
pub struct Candidate {
    pub trial: Trial,
    /// Of one thread; `None` where there is no binary, or the backend does not count them.
    pub registers: Option<u32>,
    /// Of one block, static and dynamic together.
    pub shared_bytes: Option<u64>,
    /// Why it may not win, however fast it is.
    pub exclusion: Option<&'static str>,
}

impl Subject {
    /// One for each device that has tried the kernel; a single one if none has. The pictures of a rule
    /// show `only` shapes with those sizes.
    pub fn gather(
        package: &Package,
        engine: &Engine,
        resolved: &ResolvedPlan,
        only: &[(String, i64)],
    ) -> Result<Vec<Self>, Error> {
        let plan = &*resolved.plan;
        let results = package.known_results(engine, resolved)?;
        let winners = results.winners();
        let mut warnings = results.outdated();
        if winners.is_empty()
            && let Some(before) = known_results::last_tuned(engine, plan)
        {
            let changes = before.changes(&resolved.key).into_iter();
            warnings.extend(changes.map(|change| format!("since it was last tuned, {change}")));
        }
        let space = SpaceSummary::of(plan);
        let subject = |device: &Device| {
            let own = Vec::from_iter(winners.iter().filter(|it| it.device() == device));
            let by_shape: HashMap<_, _> = own.iter().map(|&it| (&it.shape, it)).collect();
            let search = |shape: &Shape| {
                let found = by_shape.get(shape).copied();
                Search::gather(plan.at(device, shape), &space, &results, found)
            };
            let is_cut =
                |it: &&KnownWinner| it.rule.is_some() && it.verdict.stop == Stop::Interrupted;
            let cut = "the search was interrupted, so the rule is only the best so far";
            let warnings = [
                warnings.clone(),
                Vec::from_iter(own.iter().any(is_cut).then(|| cut.into())),
                warnings::of_winners(own.iter().copied()),
                paused_winners(resolved, own.iter().copied()),
            ];
            Self {
                package: package.name.clone(),
                kernel: plan.id(),
                device: Some(device.name.to_string()),
                params: plan.space.params.iter().map(|it| it.name.clone()).collect(),
                warnings: warnings.concat(),
                rule: RuleSummary::of(plan, &own, only),
                searches: Vec::from_iter(shapes(plan, device, &results, &own).iter().map(search)),
            }
        };
        let studies = results.studies.iter();
        let begun = studies.filter(|it| !it.history.shapes.is_empty() || it.history.rule.is_some());
        let devices: BTreeSet<_> = begun.map(device_of).collect();
        if devices.is_empty() {
            return Ok(vec![Self {
                device: None,
                ..subject(&backends::of(plan.kind()).typical_device(plan))
            }]);
        }
        Ok(devices.into_iter().map(subject).collect())
    }
}

/// The shapes to report on `device`, which has these `winners`. A search of ranges chooses its own.
fn shapes(
    plan: &Plan,
    device: &Device,
    results: &KnownResults,
    winners: &[&KnownWinner],
) -> Vec<Shape> {
    if plan.space.ranges.is_none() {
        return plan.space.shapes.clone();
    }
    let is_source = |study: &&Study| match winners.first() {
        Some(winner) => std::ptr::eq(*study, winner.study),
        None => device_of(study) == device,
    };
    let studies = results.studies.iter().filter(is_source);
    let tried = studies.flat_map(|study| &study.history.shapes);
    let tried = tried.filter(|(_, known)| !known.trials().is_empty());
    let mut shapes = BTreeSet::from_iter(tried.filter_map(|(shape, _)| plan.shape_from(shape)));
    shapes.extend(winners.iter().map(|it| it.shape.clone()));
    match shapes.is_empty() {
        true => plan.space.shapes.clone(),
        false => Vec::from_iter(shapes),
    }
}

/// Every trial of `subjects`, with the subject and the search that it belongs to.
pub fn all_trials(subjects: &[Subject]) -> impl Iterator<Item = (&Subject, &Search, &Candidate)> {
    subjects.iter().flat_map(|subject| {
        subject.searches.iter().flat_map(move |search| {
            let candidates = search.candidates.iter();
            candidates.map(move |it| (subject, search, it))
        })
    })
}

/// Whether some trial of `subjects` scored a metric with no unit.
pub fn has_metric(subjects: &[Subject]) -> bool {
    all_trials(subjects).any(|(.., candidate)| candidate.unitless_metric().is_some())
}

impl Search {
    fn gather(
        instance: Instance,
        space: &SpaceSummary,
        results: &KnownResults,
        found: Option<&KnownWinner>,
    ) -> Self {
        let plan = instance.plan;
        let mut search = Self {
            shape: plan.name_shape(instance.shape),
            default: plan.name_config(&instance.default_values().unwrap_or_default()),
            ..Self::default()
        };
        let is_own = |study: &Study| device_of(study) == instance.device;
        let unfinished = || {
            let studies = results.studies.iter().filter(|study| is_own(study));
            studies
                .filter_map(|study| Some((study, study.history.shapes.get(&search.shape)?)))
                .min_by_key(|(study, _)| matches!(study.provenance, Provenance::Stale(_)))
        };
        let source = found.map(|found| (found.study, found.known));
        let Some((study, known)) = source.or_else(unfinished) else {
            return search;
        };

        search.verdict = found.map(|found| found.verdict.clone());
        search.checks = found
            .map(|it| WinnerChecks::of(plan, it))
            .unwrap_or_default();
        search.is_shipped = results.shipped_in(study).is_some();
        search.compiler = study.header.environment.compiler.clone();
        search.spent_ms = known.spent_ms;
        if let Provenance::Stale(why) = &study.provenance {
            search.warnings.push(format!("stale: {why}"));
        }
        if known.disturbed {
            let why = "something else used the device, so these times are not final";
            search.warnings.push(why.into());
        }
        if found.is_some_and(|found| space.exceeds(&found.verdict.space)) {
            let why = "stale: the space has grown since this search";
            search.warnings.push(why.into());
        }
        search.add_candidates(instance, results, known);
        search
    }

    fn add_candidates(&mut self, instance: Instance, results: &KnownResults, known: &ShapeHistory) {
        let space = SearchSpace::of(instance);
        for trial in known.trials() {
            let config = instance.plan.config_from(&trial.config);
            let exclusion = match &config {
                _ if trial.config == self.default => None,
                Some(config) if results.barred.contains(config) => Some("crash suspect"),
                Some(config) if space.contains(config) => None,
                _ => Some("no longer in the space"),
            };
            let resources = trial.result.built.as_ref().map(|built| built.resources);
            let resources = resources.filter(|resources| resources.registers > 0);
            let shared_bytes = resources.and_then(|resources| {
                let dims = instance.dims(config.as_ref()?).ok()?;
                Some(resources.shared_bytes(&dims))
            });
            self.candidates.push(Candidate {
                trial: trial.clone(),
                registers: resources.map(|resources| resources.registers),
                shared_bytes,
                exclusion,
            });
        }
        self.candidates
            .sort_by_key(|candidate| candidate.trial.spent_ms);
    }

    /// Whether its scores are a metric with no unit, rather than times.
    pub fn is_unitless(&self) -> bool {
        let mut candidates = self.candidates.iter();
        candidates.any(|candidate| candidate.unitless_metric().is_some())
    }

    /// One of its scores, with its unit if it has one.
    pub fn show(&self, value: f64) -> String {
        let unitless = self.is_unitless();
        Score { value, unitless }.to_string()
    }

    /// The config that won the final race.
    pub fn winner(&self) -> Option<&NamedConfig> {
        self.verdict.as_ref().map(|verdict| &verdict.winner.config)
    }

    /// The candidates that passed, each with its time in microseconds.
    pub fn passed(&self) -> impl Iterator<Item = (&Candidate, f64)> {
        let candidates = self.candidates.iter();
        candidates.filter_map(|candidate| Some((candidate, candidate.time_us()?)))
    }

    /// The time of `config` in the search, as opposed to the final race.
    pub fn time_of(&self, config: &NamedConfig) -> Option<f64> {
        let mut passed = self.passed();
        let (_, us) = passed.find(|(candidate, _)| candidate.trial.config == *config)?;
        Some(us)
    }
}

impl Candidate {
    /// Its time, if it is positive, as the charts need.
    pub fn time_us(&self) -> Option<f64> {
        self.trial.result.value.filter(|&us| us > 0.0)
    }

    /// Its score, if that is a metric with no unit.
    pub fn unitless_metric(&self) -> Option<f64> {
        let score = self.trial.result.score()?;
        score.unitless.then_some(score.value)
    }

    /// Its time in the unit of CSV and T4. A metric with no unit is scaled alike, because readers
    /// of the first release's files rely on that.
    pub fn time_ms(&self) -> Option<f64> {
        self.trial.result.value.map(|us| us / 1e3)
    }
}
