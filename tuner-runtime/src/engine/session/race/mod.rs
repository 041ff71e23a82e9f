//! Times the finalists and the default again, in turns, so that drift and noise touch all alike.

use std::time::{Duration, Instant};

use crate::engine::lab::{Halt, Lab};
use crate::engine::plan::Config;
use crate::engine::statistics::{beats, median};
use crate::engine::store::record::Estimate;
use crate::engine::trial::{Built, Failure};

/// The most finalists on a steady device, and on one whose speed drifted during the search.
const FINALISTS: usize = 6;
const FINALISTS_AFTER_DRIFT: usize = 48;

/// A candidate this near to the best is a finalist; a default that moved by this much shows drift.
const NEAR: f64 = 1.1;

const MIN_ROUNDS: usize = 17;
const MAX_ROUNDS: usize = 31;

/// The least gain for which the default is given up.
const WORTHWHILE: f64 = 0.01;

/// Who won.
pub struct Finish {
    pub config: Config,
    pub built: Built,
    pub time: Estimate,
    pub default_time: Estimate,
}

struct Entrant<'a> {
    config: &'a Config,
    built: Option<Built>,
    samples: Vec<f64>,
}

impl<'a> Entrant<'a> {
    fn new(config: &'a Config) -> Self {
        Self {
            config,
            built: None,
            samples: Vec::new(),
        }
    }

    fn sample(&mut self, lab: &mut dyn Lab) -> Result<Result<(), (Config, Failure)>, Halt> {
        let keep = |(time_us, built)| {
            self.samples.push(time_us);
            self.built = Some(built);
        };
        Ok(lab
            .sample(self.config)?
            .map(keep)
            .map_err(|failure| (self.config.clone(), failure)))
    }

    fn time(&self) -> Estimate {
        Estimate::of(&self.samples)
    }

    /// Whether it has lost to a leader with these samples, beyond doubt.
    fn has_lost_to(&self, leader: &[f64]) -> bool {
        match self.samples.len() {
            ..3 => false,
            3..7 => beats(leader, &self.samples, 0.2),
            _ => beats(leader, &self.samples, 0.0),
        }
    }
}

/// The samples of the entrant whose times are lowest beside the others' of the same rounds.
fn leader<'e>(entrants: &[&'e Entrant]) -> &'e [f64] {
    let typical = |round: usize| {
        let times: Vec<f64> = entrants
            .iter()
            .filter_map(|entrant| entrant.samples.get(round).copied())
            .collect();
        median(&times)
    };
    let rounds = entrants
        .iter()
        .map(|entrant| entrant.samples.len())
        .max()
        .unwrap_or(0);
    let typical: Vec<f64> = (0..rounds).map(typical).collect();
    let standing = |entrant: &Entrant| {
        let relative: Vec<f64> = entrant
            .samples
            .iter()
            .zip(&typical)
            .map(|(time, typical)| time / typical)
            .collect();
        median(&relative)
    };
    let standings = entrants.iter().map(|entrant| (standing(entrant), entrant));
    standings
        .min_by(|a, b| a.0.total_cmp(&b.0))
        .map_or(&[], |(_, entrant)| &entrant.samples)
}

/// The part of `allowance` to keep back for the race and what follows it.
pub fn reserve(allowance: Duration, default_us: f64, best_us: f64) -> Duration {
    let few_rounds = Duration::from_secs_f64(4.0 * (default_us + 2.0 * best_us) / 1e6);
    few_rounds.clamp(allowance / 20, allowance / 3)
}

/// Races the default against the best of `challengers`, which come with their times, fastest
/// first. It ends early with any entrant that fails.
pub fn run(
    lab: &mut dyn Lab,
    (default, default_us): &(Config, f64),
    challengers: &[(Config, f64)],
    deadline: Option<Instant>,
) -> Result<Result<Finish, (Config, Failure)>, Halt> {
    let mut default = Entrant::new(default);
    if let Err(failed) = default.sample(lab)? {
        return Ok(Err(failed));
    }
    // The default was timed first, so it shows how far early times may be from late ones.
    let drift = (default.samples[0] / default_us).max(default_us / default.samples[0]);
    let best_us = challengers
        .first()
        .map_or(*default_us, |&(_, time_us)| time_us.min(*default_us));
    let near = challengers
        .iter()
        .take_while(|&&(_, time_us)| time_us <= best_us * NEAR * drift);
    let places = if drift > NEAR {
        FINALISTS_AFTER_DRIFT
    } else {
        FINALISTS
    };
    let mut finalists: Vec<_> = near
        .take(places)
        .map(|(config, _)| Entrant::new(config))
        .collect();

    let overdue = || deadline.is_some_and(|deadline| Instant::now() > deadline);
    let mut default_has_lost = false;
    for round in 1..=MAX_ROUNDS {
        let mut turns: Vec<_> = finalists
            .iter_mut()
            .chain((!default_has_lost && round > 1).then_some(&mut default))
            .collect();
        if round % 2 == 0 {
            turns.reverse();
        }
        for (turn, entrant) in turns.into_iter().enumerate() {
            // Even with no time left, the favourite gets one run.
            if (round, turn) != (1, 0) && overdue() {
                break;
            }
            if let Err(failed) = entrant.sample(lab)? {
                return Ok(Err(failed));
            }
        }
        finalists.retain(|entrant| !entrant.samples.is_empty());
        let leader = leader(&finalists.iter().chain([&default]).collect::<Vec<_>>()).to_vec();
        finalists.retain(|entrant| !entrant.has_lost_to(&leader));
        // It runs on while it is cheap, since the speed-up is reported against it.
        let far_behind = 3.0 * median(&leader);
        default_has_lost =
            round >= 5 && default.samples.iter().all(|&time_us| time_us > far_behind);
        let is_settled = finalists.len() + usize::from(!default.has_lost_to(&leader)) <= 1;
        if overdue() || (round >= MIN_ROUNDS && is_settled) {
            break;
        }
    }
    let default_time = default.time();
    // A default that was taken out early has too few samples to lose a test under heavy noise.
    finalists.retain(|entrant| {
        default_has_lost || beats(&entrant.samples, &default.samples, WORTHWHILE)
    });
    let fastest = leader(&finalists.iter().collect::<Vec<_>>()).to_vec();
    let winner = finalists
        .into_iter()
        .find(|entrant| entrant.samples == fastest)
        .unwrap_or(default);
    Ok(Ok(Finish {
        config: winner.config.clone(),
        time: winner.time(),
        built: winner.built.expect("it has run"),
        default_time,
    }))
}

#[cfg(test)]
mod tests;
