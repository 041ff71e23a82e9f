//! The checks that go beyond a trial: a winner's confirmation, and probes at other shapes.
//!
//! In a group every rank makes the same calls, and gets the same results. So no branch here may
//! depend on something that the ranks have not agreed on.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tuner_core::plan::{Config, Fill, Kernel, Shape};
use tuner_core::record::Confirmation;
use tuner_core::trial::{Binary, Failure, Outcome};

use super::Runner;
use super::exchange::Call;
use super::workers::Baseline;
use crate::bench::{Candidate, DataSet, Findings, Poison, Repeats};
use crate::error::{Error, Result, split_failure};
use crate::worker::Request;

/// The long run ends after this many checked runs, or after this time.
pub const LONG_RUN: (usize, Duration) = (1024, Duration::from_millis(500));

/// Where runs are cheap, it goes on until one of these is reached.
const LONGER_RUN: (usize, Duration) = (1500, Duration::from_millis(100));

/// The checked runs in a row that every confirmation makes.
const FEW_RUNS: usize = 3;

/// How large the large inputs are: the first of these at which the reference stays finite. They
/// are powers of two, so that scaling by them adds no rounding error.
const MAGNITUDES: [f64; 3] = [1024.0, 128.0, 16.0];

/// A check of a kernel at the present shape, or from there.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Check {
    /// Whether a candidate that computes nothing would fail its trial. If not, it is inconclusive.
    Strength,
    /// Whether a winner is right with other poisons, on other data and run after run.
    Confirm {
        /// The winner.
        config: Config,
        /// Whether to make the long run, in a fresh worker.
        long_run: bool,
    },
    /// Whether a config is right at another shape.
    Probe {
        /// That shape.
        shape: Shape,
        /// The config.
        config: Config,
        /// Whether a field of the shape is larger than in the present one.
        is_larger: bool,
    },
    /// Whether most of the configs give the first one's answer.
    Agreement(Vec<Config>),
    /// How much memory a shape may take.
    Room,
}

/// What came of a [`Check`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum CheckResult {
    /// It passed. One run of the reference and one of the config took this long together.
    Passed(Duration),
    /// The winner passed [`Check::Confirm`].
    Confirmed(Confirmation),
    /// The config is wrong.
    Failed(Failure),
    /// The reference gives nothing to compare with, for this reason.
    Inconclusive(String),
    /// The device cannot hold a probe's shape now, for this reason.
    Unavailable(String),
    /// The answer to [`Check::Room`], in bytes.
    Room(u64),
}

impl Runner<'_> {
    pub(super) fn check(&mut self, check: &Check) -> Result<CheckResult> {
        match check {
            Check::Strength => {
                let reference = self.reference_findings()?;
                let passed = CheckResult::Passed(reference.took());
                Ok(reference
                    .why_check_is_empty
                    .map_or(passed, CheckResult::Inconclusive))
            }
            Check::Room => {
                let room = self.reference_findings()?.room;
                Ok(CheckResult::Room(room.unwrap_or(u64::MAX)))
            }
            Check::Confirm { config, long_run } => self.confirm(config, *long_run),
            Check::Probe {
                shape,
                config,
                is_larger,
            } => {
                if let Some(known) = self.probed.get(check) {
                    return Ok(known.clone());
                }
                let result = conclude(self.probe(shape, config, *is_larger))?;
                self.probed.insert(check.clone(), result.clone());
                Ok(result)
            }
            Check::Agreement(configs) => {
                let result = conclude(self.compare(configs));
                // A candidate has run as the reference, which the pool takes to be harmless.
                self.workers.retire();
                result
            }
        }
    }

    fn probe(&mut self, shape: &[i64], config: &[i64], is_larger: bool) -> Result<CheckResult> {
        let (tuned, timeout) = self.prepare()?;
        let mut baseline = self.baseline(shape, timeout + Duration::from_secs(is_larger.into()))?;
        (baseline.setup.is_probe, baseline.setup.is_larger) = (true, is_larger);
        baseline.setup.is_lenient = tuned.setup.is_lenient;
        let reference = self.workers.prepare(self.ranks, &baseline)?.took();
        let timeout = baseline.timeout.max(self.timeout_after(reference));
        let own = self.run_once(&baseline, config, timeout);
        if matches!(own, Err(Error::Candidate(_))) && baseline.plan.kernel().is_cuda {
            // A GPU's worker keeps the reference loaded, and may have run it only once here. In a fresh
            // one it runs twice from a clean state, and if that fails the config is not to blame.
            self.workers.retire();
            self.workers.prepare(self.ranks, &baseline)?;
        }
        Ok(CheckResult::Passed(reference + own?))
    }

    fn compare(&mut self, configs: &[Config]) -> Result<CheckResult> {
        let (mut baseline, timeout) = self.prepare()?;
        let binary = (self.subject).as_reference(self.compiler, &self.shape, &configs[0]);
        baseline.reference = self.ranks.agree(binary)?;
        baseline.setup.reference = Candidate {
            config: configs[0].clone(),
            built: baseline.reference.built.clone(),
        };
        let reference = self.workers.prepare(self.ranks, &baseline)?;
        if let Some(why) = reference.why_check_is_empty {
            return Ok(CheckResult::Inconclusive(why));
        }
        let mut failures = Vec::new();
        for config in &configs[1..] {
            failures.extend(split_failure(self.run_once(&baseline, config, timeout))?.err());
        }
        Ok(match 2 * failures.len() < configs.len() {
            true => CheckResult::Passed(reference.took()),
            false => CheckResult::Failed(failures.remove(0)),
        })
    }

    /// Checks one run of `config` against `baseline`, and returns its rough time.
    pub(super) fn run_once(
        &mut self,
        baseline: &Baseline,
        config: &[i64],
        timeout: Duration,
    ) -> Result<Duration> {
        let (candidate, binary) = self.candidate(&baseline.setup.shape, config)?;
        let call = Call {
            request: Request::Check(candidate, None),
            image: &binary.bytes,
            timeout,
            abandon: &|| false,
        };
        Ok(self.workers.ask(self.ranks, baseline, &call)?.took())
    }

    /// A failure counts only in a fresh worker. One lost worker may be due to an outside kill, so
    /// that counts only if the next worker fails too. Runs that were queued together may have outlasted
    /// the timeout only in sum, so after a timeout the next worker takes them one by one.
    fn confirm(&mut self, config: &[i64], mut long_run: bool) -> Result<CheckResult> {
        let (mut has_lost_worker, mut may_queue) = (false, true);
        loop {
            if long_run {
                self.workers.retire();
            }
            let result = Rounds::new(self, config, may_queue).and_then(|it| it.run(long_run));
            self.workers.forget_buffers();
            match result {
                Err(Error::Candidate(_) | Error::Corrupted(_)) if !long_run => {}
                Err(Error::WorkerLost(failure)) if !has_lost_worker => {
                    has_lost_worker = true;
                    may_queue = failure.outcome != Outcome::TimedOut;
                }
                Err(
                    Error::Candidate(failure)
                    | Error::Corrupted(failure)
                    | Error::WorkerLost(failure),
                ) => {
                    return Ok(CheckResult::Failed(failure));
                }
                other => return other,
            }
            long_run = true;
        }
    }
}

/// Turns the errors of a check against another baseline into results, since they end no search.
fn conclude(result: Result<CheckResult>) -> Result<CheckResult> {
    match result {
        Err(Error::Candidate(failure)) => Ok(CheckResult::Failed(failure)),
        Err(Error::Reference(failure)) => Ok(CheckResult::Inconclusive(failure.detail)),
        Err(Error::Spec(mistake)) => Ok(CheckResult::Inconclusive(mistake.message)),
        Err(Error::Unavailable(why)) => Ok(CheckResult::Unavailable(why)),
        other => other,
    }
}

/// What a kernel's buffers hold before a run, which decides the rounds of a confirmation.
struct Fills {
    has_poisoned: bool,
    has_random: bool,
    has_unspecified: bool,
}

impl Fills {
    fn of(kernel: &Kernel) -> Self {
        let fills = || kernel.buffers().flat_map(|(_, buffer)| buffer.fills());
        let is_random = |fill: &Fill| {
            matches!(
                fill,
                Fill::Unspecified | Fill::UniformFloat(..) | Fill::UniformInt(..)
            )
        };
        Self {
            has_poisoned: fills().any(Option::is_none) || kernel.workspaces().next().is_some(),
            has_random: fills().flatten().any(is_random),
            has_unspecified: fills().flatten().any(|fill| *fill == Fill::Unspecified),
        }
    }
}

/// About how often a confirmation runs the winner and the reference, beside the long run.
pub fn confirmation_runs(kernel: &Kernel) -> (u32, u32) {
    let fills = Fills::of(kernel);
    let [poisoned, random, unspecified] =
        [fills.has_poisoned, fills.has_random, fills.has_unspecified].map(u32::from);
    (
        FEW_RUNS as u32 + 4 * poisoned + 2 * random + 4 * unspecified,
        2 + 2 * random + 6 * unspecified,
    )
}

/// One attempt to confirm a winner. It stays loaded throughout, and its buffers stay in place, so
/// that a result which it keeps from an earlier run shows.
struct Rounds<'r, 'a> {
    runner: &'r mut Runner<'a>,
    baseline: Baseline,
    timeout: Duration,
    winner: (Candidate, Binary),
    may_queue: bool,
    runs: usize,
    varies: bool,
}

impl<'r, 'a> Rounds<'r, 'a> {
    fn new(runner: &'r mut Runner<'a>, config: &[i64], may_queue: bool) -> Result<Self> {
        let (baseline, timeout) = runner.prepare()?;
        Ok(Self {
            winner: runner.candidate(&runner.shape, config)?,
            runner,
            baseline,
            timeout,
            may_queue,
            runs: 0,
            varies: false,
        })
    }

    fn run(mut self, long_run: bool) -> Result<CheckResult> {
        if let empty @ CheckResult::Inconclusive(_) = self.runner.check(&Check::Strength)? {
            return Ok(empty);
        }
        let again = |error: Error| error.prefixed("in one of many runs");
        let mut spent = self.repeat(Poison::Nan, FEW_RUNS).map_err(again)?;
        for (most_runs, most_time) in [LONG_RUN, LONGER_RUN] {
            while long_run && self.runs < most_runs {
                let affordable =
                    most_time.saturating_sub(spent).div_duration_f64(spent) * self.runs as f64;
                match (affordable as usize).min(most_runs - self.runs) {
                    0 => break,
                    count => spent += self.repeat(Poison::Nan, count).map_err(again)?,
                }
            }
        }

        let fills = Fills::of(self.baseline.plan.kernel());
        if fills.has_poisoned {
            for poison in [Poison::Large, Poison::Small, Poison::Zero, Poison::Ordinary] {
                self.try_poison(poison)?;
            }
        }
        if fills.has_random {
            // The first catches a result that is kept for as long as an input starts alike.
            self.try_first_of(&[DataSet::HalfReseeded])?;
            self.try_first_of(&[DataSet::Reseeded])?;
        }
        if fills.has_unspecified {
            self.try_first_of(&[DataSet::Negative])?;
            self.try_first_of(&[DataSet::Positive])?;
            self.try_first_of(&MAGNITUDES.map(DataSet::Large))?;
            self.try_first_of(&MAGNITUDES.map(DataSet::LargeNegative))?;
        }
        Ok(CheckResult::Confirmed(Confirmation {
            runs: self.runs,
            long_run,
            deterministic: !self.varies,
        }))
    }

    fn ask(&mut self, request: Request, image: &[u8]) -> Result<Findings> {
        let call = Call {
            request,
            image,
            timeout: self.timeout,
            abandon: &|| false,
        };
        let Runner { workers, ranks, .. } = self.runner;
        workers.ask_once(ranks, &self.baseline, &call)
    }

    /// Makes `count` checked runs of the winner, and returns their wall time.
    fn repeat(&mut self, poison: Poison, count: usize) -> Result<Duration> {
        let (candidate, binary) = self.winner.clone();
        let repeats = Repeats {
            poison,
            count,
            may_queue: self.may_queue,
        };
        let findings = self.ask(Request::Repeat(candidate, repeats), &binary.bytes)?;
        self.runs += count;
        self.varies |= findings.varies;
        Ok(findings.took())
    }

    /// If the reference too depends on what its outputs held, that is part of what the kernel
    /// does, and no fault of a challenger's.
    fn try_poison(&mut self, poison: Poison) -> Result {
        let Err(error) = self.repeat(poison, 1) else {
            return Ok(());
        };
        let (reference, image) = (
            self.baseline.setup.reference.clone(),
            self.baseline.reference.bytes.clone(),
        );
        let is_wrong =
            |error: &Error| matches!(error, Error::Candidate(it) if it.outcome == Outcome::Wrong);
        let once = Repeats::one_by_one(poison, 1);
        if is_wrong(&error)
            && reference.config != self.winner.0.config
            && self
                .ask(Request::Repeat(reference, once), &image)
                .is_err_and(|error| is_wrong(&error))
        {
            return Ok(());
        }
        Err(error.prefixed(&format!("when its outputs hold {poison} before the run")))
    }

    /// Runs the winner on the first of `sets` for which the reference gives a finite answer.
    fn try_first_of(&mut self, sets: &[DataSet]) -> Result {
        for &data in sets {
            let request = Request::Refill(self.baseline.setup.reference.clone(), data);
            match self.ask(request, &self.baseline.reference.bytes.clone()) {
                Ok(reference) => {
                    self.timeout = self
                        .timeout
                        .max(self.runner.timeout_after(reference.took()));
                    let result = self.repeat(Poison::Nan, 1).map(drop);
                    return result.map_err(|error| error.prefixed(&format!("on {data}")));
                }
                Err(Error::Spec(_) | Error::Candidate(_)) => {}
                // Such data is outside of what the kernel is written for.
                Err(Error::Corrupted(_) | Error::WorkerLost(_)) => break,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
