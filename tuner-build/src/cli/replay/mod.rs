//! `replay`

mod formats;
mod recording;
mod run;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::builder::RangedU64ValueParser;
use serde_json::json;

use self::recording::Recording;
use self::run::{Conditions, Run};
use super::output;
use crate::error::{Error, invalid};

/// Run the search over recorded times, and score what it finds
#[derive(clap::Args)]
pub struct Replay {
    /// A CSV with the parameters and then time_ms, T4 results, or a Kernel Tuner cache file; any may be gzipped
    file: PathBuf,
    /// Which search to replay, from 1, where a T4 file holds several kernels, devices or shapes
    #[arg(long, value_name = "N", value_parser = up_to(u32::MAX.into()))]
    search: Option<usize>,
    /// The candidates that each run tries
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = up_to(10_000_000))]
    trials: usize,
    /// The number of runs, which have the seeds from 0 up
    #[arg(long, value_name = "K", default_value_t = 20, value_parser = up_to(10_000))]
    seeds: usize,
    /// The candidates that are under way at once
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = up_to(1024))]
    in_flight: usize,
    /// The relative standard deviation of the times that the search sees: 0.02 for 2%
    #[arg(long, value_name = "SHARE", default_value_t = 0.0, value_parser = share)]
    noise: f64,
    /// Start warm, from an earlier search of this recording of the same kernel
    #[arg(long, value_name = "FILE")]
    prior: Option<PathBuf>,
    /// As --search, for that recording
    #[arg(long, value_name = "N", value_parser = up_to(u32::MAX.into()), requires = "prior")]
    prior_search: Option<usize>,
    /// The candidates that the earlier search tries
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = up_to(10_000_000), requires = "prior")]
    prior_trials: usize,
}

fn up_to(most: u64) -> RangedU64ValueParser<usize> {
    (1..=most).into()
}

fn share(text: &str) -> Result<f64, Error> {
    let share = text.parse().ok().filter(|share| (0.0..1.0).contains(share));
    share.ok_or_else(|| invalid!("it must be from 0 to below 1, such as 0.02 for 2%"))
}

impl Replay {
    pub fn run(&self, as_json: bool) -> Result<ExitCode, Error> {
        let recording = Recording::read(&self.file, self.search)?;
        let read_prior = |path| Recording::read(path, self.prior_search);
        let prior = self.prior.as_deref().map(read_prior).transpose()?;
        if let Some((prior, path)) = prior.as_ref().zip(self.prior.as_ref())
            && let Some(name) = recording.missing_from(prior)
        {
            let reason = invalid!("it has no parameter `{name}`, so it is no prior");
            return Err(Error::io(path, reason));
        }
        let conditions = Conditions {
            trials: self.trials.min(recording.rows.len()),
            in_flight: self.in_flight,
            noise: self.noise,
        };
        let runs = for_each_seed(self.seeds, |seed| {
            let prior_trials = prior.as_ref().map(|prior| {
                let conditions = Conditions {
                    trials: self.prior_trials,
                    ..conditions
                };
                // Another seed, or both searches would start with the same random configs.
                let earlier = Run::new(prior, conditions, !seed, None);
                let trials = earlier.rows.iter().zip(earlier.times);
                let translate = |(&row, time)| Some((recording.translate(prior, row)?, time));
                trials.filter_map(translate).collect()
            });
            Run::new(&recording, conditions, seed, prior_trials)
        });

        let mean = |of: &dyn Fn(&Run) -> f64| runs.iter().map(of).sum::<f64>() / runs.len() as f64;
        let trials = conditions.trials;
        let scores: Vec<_> = (0..trials).map(|at| mean(&|run| run.scores[at])).collect();
        let score = scores[trials - 1];
        let early_trials = mean(&|run| run.early_stop as f64);
        let early_score = mean(&|run| run.scores[run.early_stop - 1]);
        let text = match as_json {
            true => json!({
                "version": 1,
                "score": score,
                "scores": scores,
                "early_stop": { "trials": early_trials, "score": early_score },
                "runs": runs.iter().map(|run| &run.rows).collect::<Vec<_>>(),
            })
            .to_string(),
            false => format!(
                "score {score:.3} after {trials} of {} configs, over {} seeds\n\
                 score {early_score:.3} after {early_trials:.0} on average, had it stopped early",
                recording.rows.len(),
                self.seeds
            ),
        };
        output::print(&format!("{text}\n"));
        Ok(ExitCode::SUCCESS)
    }
}

/// The runs of the seeds up to `seeds`, in order, computed on all cores.
fn for_each_seed(seeds: usize, run: impl Fn(u64) -> Run + Sync) -> Vec<Run> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let seeds: Vec<_> = (0..seeds as u64).collect();
    std::thread::scope(|scope| {
        let threads: Vec<_> = seeds
            .chunks(seeds.len().div_ceil(cores))
            .map(|seeds| scope.spawn(|| seeds.iter().copied().map(&run).collect::<Vec<_>>()))
            .collect();
        let results = threads.into_iter().map(|thread| thread.join());
        results
            .flat_map(|runs| runs.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}
