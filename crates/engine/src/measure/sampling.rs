//! The samples of a trial and of a race, and the scores that come of them.
//!
//! In a group every rank makes the same calls, and gets the same results. So no branch here may
//! depend on something that the ranks have not agreed on.

use tuner_core::plan::Config;
use tuner_core::score::Score;
use tuner_core::trial::{Binary, BinaryInfo, Stages};
use tuner_search::statistics::{mean_of_fastest, trimmed_mean};

use super::exchange::Call;
use super::{Cutoff, Runner};
use crate::bench::{Candidate, Findings, FirstSamples};
use crate::clock;
use crate::error::Result;
use crate::worker::Request;

/// A candidate this much slower than the best gets no more samples.
const CLEAR_LOSS: f64 = 1.15;
/// On a GPU, a candidate whose first samples lie within this factor gets no more.
const STEADY: f64 = 1.01;
/// A kernel is short below this time. On a GPU, a launch adds less than that to a checked run.
const SHORT_US: f64 = 20.0;
/// A kernel is long from this time on.
const LONG_US: f64 = 2000.0;
/// About the most time that one candidate's samples take.
const SAMPLING_US: f64 = 50_000.0;
/// The most time that the runs of candidates take which are sampled together.
const TOGETHER_US: f64 = 10_000.0;

/// A candidate that has given a sample for a race.
pub(super) struct Sampled {
    candidate: Candidate,
    binary: Binary,
    first: Score,
}

/// The score of one turn in a race.
fn score_of_turn(Findings { scores, .. }: Findings) -> Score {
    let value = trimmed_mean(&Vec::from_iter(scores.iter().map(|score| score.value)));
    Score { value, ..scores[0] }
}

impl Runner<'_> {
    /// Checks a candidate, then samples it for as long as it may be the best.
    pub(super) fn measure(
        &mut self,
        candidate: &Candidate,
        image: &[u8],
        cutoff: Cutoff,
        stages: &mut Stages,
    ) -> Result<Score> {
        let plan = self.subject.plan.clone();
        let is_cuda = plan.as_kernel().is_some_and(|it| it.is_cuda);
        let first_samples = self.first_samples(cutoff, is_cuda)?;
        let mut ask = |request, spent_ms: &mut f32| -> Result<Findings> {
            let start = clock::now();
            let findings = self.ask(request, image, cutoff.deadline);
            *spent_ms += clock::since(start).as_secs_f32() * 1e3;
            findings
        };
        let score_of = |samples: &[Score]| {
            let mut least = samples.iter().copied().fold(samples[0], Score::min);
            // No race follows a range's trials, and the least of a GPU's coarse samples is mostly luck.
            if is_cuda && plan.space.ranges.is_some() {
                least.value = mean_of_fastest(&Vec::from_iter(samples.iter().map(|it| it.value)));
            }
            least
        };

        let request = Request::Check(candidate.clone(), first_samples);
        let findings = ask(request, &mut stages.check)?;
        stages.time = findings.sampling_ms;
        stages.check = (stages.check - stages.time).max(0.0);
        let (rough, samples) = (findings.scores[0], &findings.scores[1..]);
        if samples.is_empty() {
            return Ok(rough);
        }
        let first = score_of(samples);
        let is_near = |it: &Score| it.value <= STEADY * first.value;
        let is_steady = is_cuda && samples.len() > 1 && samples.iter().all(is_near);
        let has_lost = |best| first.min(rough).value > CLEAR_LOSS * best;
        let more = ((SAMPLING_US / first.value) as usize).min(4);
        if more == 0 || is_steady || cutoff.best.is_some_and(has_lost) {
            return Ok(first);
        }
        let findings = ask(Request::Time(candidate.clone(), more), &mut stages.time)?;
        Ok(first.min(score_of(&findings.scores)))
    }

    fn first_samples(&mut self, cutoff: Cutoff, is_cuda: bool) -> Result<Option<FirstSamples>> {
        // A command's one run gives its check and its score together.
        if self.subject.plan.as_command().is_some() {
            return Ok(None);
        }
        let two = match cutoff.best.filter(|_| is_cuda) {
            None => 0.0..LONG_US,
            Some(best) if cutoff.best != Cutoff::BRIEF => {
                0.0..LONG_US.min(CLEAR_LOSS * best + SHORT_US)
            }
            // One sample of a short kernel has several runs.
            Some(_) if self.reference_findings()?.scores[0].value < SHORT_US => 0.0..0.0,
            Some(_) => SHORT_US..LONG_US,
        };
        let none_above = cutoff.best.map(|best| SAMPLING_US.max(3.0 * best));
        Ok(Some(FirstSamples { two, none_above }))
    }

    pub(super) fn sample(&mut self, config: &[i64]) -> Result<(Score, BinaryInfo)> {
        let (candidate, binary) = match self.sampled.get(config) {
            Some(known) => (known.candidate.clone(), known.binary.clone()),
            None => self.candidate(&self.shape, config)?,
        };
        let request = Request::Time(candidate.clone(), 1);
        let score = score_of_turn(self.ask(request, &binary.bytes, None)?);
        let built = binary.built.clone();
        self.sampled.entry(config.to_vec()).or_insert(Sampled {
            candidate,
            binary,
            first: score,
        });
        Ok((score, built))
    }

    /// Samples the first few of `configs` with no pause between them, or none. That is only for quick
    /// kernels on one GPU, whose messages cost as much as their runs and do not disturb them.
    pub(super) fn sample_together(
        &mut self,
        configs: &[&Config],
    ) -> Result<Vec<(Score, BinaryInfo)>> {
        let is_cuda = self.subject.plan.as_kernel().is_some_and(|it| it.is_cuda);
        if !is_cuda || self.ranks.group().is_some() {
            return Ok(Vec::new());
        }
        let (baseline, timeout) = self.prepare()?;
        let mut left_us = TOGETHER_US;
        let known = configs.iter().map_while(|&config| self.sampled.get(config));
        let quick = Vec::from_iter(known.take_while(|it| {
            left_us -= it.first.value;
            left_us > 0.0
        }));
        if quick.len() < 2 {
            return Ok(Vec::new());
        }
        let calls = Vec::from_iter(quick.iter().map(|it| Call {
            request: Request::Time(it.candidate.clone(), 1),
            image: &it.binary.bytes,
            timeout,
            abandon: &|| false,
        }));
        let Some(all) = self.workers.ask_together(self.ranks, &baseline, &calls)? else {
            // They now take a turn each, which shows whose fault it was.
            self.sampled.clear();
            return Ok(Vec::new());
        };
        let built = quick.iter().map(|it| it.binary.built.clone());
        Ok(all.into_iter().map(score_of_turn).zip(built).collect())
    }
}
