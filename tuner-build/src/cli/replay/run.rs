//! One search of a recording, driven as a build drives it.

use std::collections::VecDeque;
use std::f64::consts::TAU;

use tuner_search::propose::{PriorTrials, Search};
use tuner_search::random::Random;

use super::recording::Recording;

#[derive(Clone, Copy)]
pub struct Conditions {
    pub trials: usize,
    pub in_flight: usize,
    pub noise: f64,
}

#[derive(Default)]
pub struct Run {
    /// The rows in the order tried.
    pub rows: Vec<usize>,
    /// The times that the search saw for them.
    pub times: Vec<Option<f64>>,
    /// After each trial, the optimum's time over the true time of the config that seemed fastest.
    pub scores: Vec<f64>,
    /// The trials after which a build would have stopped.
    pub early_stop: usize,
}

impl Run {
    pub fn new(
        recording: &Recording,
        conditions: Conditions,
        seed: u64,
        prior_trials: Option<PriorTrials>,
    ) -> Self {
        let mut search = Search::new(recording.space(), seed);
        search.warm_start(prior_trials.as_slice());
        let mut random = Random::new(seed.rotate_left(32) ^ 1 << 31);
        let mut normal =
            || (-2.0 * (1.0 - random.unit()).ln()).sqrt() * (TAU * random.unit()).cos();
        let trials = conditions.trials.min(recording.rows.len());
        let (mut run, mut under_way, mut early_stop) = (Self::default(), VecDeque::new(), None);
        let (mut fastest_seen, mut score) = (f64::INFINITY, 0.0);
        while run.rows.len() < trials {
            let started = run.rows.len() + under_way.len();
            if under_way.len() < conditions.in_flight && started < trials {
                early_stop = early_stop.or(search.has_converged().then_some(started));
                under_way.extend(search.propose());
                assert!(!search.is_exhausted(), "the search has missed a row");
            } else if let Some(config) = under_way.pop_front() {
                let row = recording.row_of(&config);
                let time = recording.rows[row].time;
                let seen = time.map(|time| time * (conditions.noise * normal()).exp());
                if let Some((time, seen)) = time.zip(seen)
                    && seen < fastest_seen
                {
                    (fastest_seen, score) = (seen, recording.optimum / time);
                }
                search.observe(&config, seen);
                run.rows.push(row);
                run.times.push(seen);
                run.scores.push(score);
            }
        }
        run.early_stop = early_stop.unwrap_or(trials);
        run
    }
}
