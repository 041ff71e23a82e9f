//! The final race. It times the finalists and the default again, in turns, so that drift and noise
//! affect all equally.

use tuner_core::plan::Config;

use crate::statistics::{beats, lead, median};

/// The most finalists on a steady device.
pub const FINALISTS: usize = 6;

/// The same on one whose speed drifted during the search.
const FINALISTS_AFTER_DRIFT: usize = 48;

/// A candidate this near to the best is a finalist; a default that moved by this much shows drift.
const NEAR: f64 = 1.1;

const MIN_ROUNDS: usize = 17;
const MAX_ROUNDS: usize = 31;

/// So many rounds are enough if they leave no doubt that is [`WORTHWHILE`].
const FEW_ROUNDS: usize = 9;

/// A config that is confirmed already wins unless another is ahead by more than this.
const TIE: f64 = 0.005;

/// The least gain for which the default is given up.
const WORTHWHILE: f64 = 0.01;

/// The result of the final race.
pub struct Finish {
    /// The winner, which may be the default.
    pub config: Config,
    /// Its scores in the race.
    pub samples: Vec<f64>,
    /// The default's.
    pub default_samples: Vec<f64>,
}

struct Entrant<'a> {
    config: &'a Config,
    is_confirmed: bool,
    samples: Vec<f64>,
}

impl<'a> Entrant<'a> {
    fn new(config: &'a Config, is_confirmed: bool) -> Self {
        Self {
            config,
            is_confirmed,
            samples: Vec::new(),
        }
    }

    /// Whether it has lost to a leader with these samples, beyond doubt.
    fn has_lost_to(&self, leader: &[f64]) -> bool {
        match self.samples.len() {
            ..3 => false,
            3..7 => beats(leader, &self.samples, 0.2),
            _ if self.is_confirmed => beats(leader, &self.samples, TIE),
            _ => beats(leader, &self.samples, 0.0),
        }
    }
}

/// The samples of the entrant whose times are lowest beside the others' of the same rounds.
fn leader<'e>(entrants: &[&'e Entrant]) -> &'e [f64] {
    let samples = || entrants.iter().map(|entrant| &entrant.samples);
    let typical = |round: usize| {
        let times: Vec<f64> = samples().filter_map(|it| it.get(round).copied()).collect();
        median(&times)
    };
    let rounds = samples().map(Vec::len).max().unwrap_or(0);
    let typical: Vec<f64> = (0..rounds).map(typical).collect();
    let standing = |entrant: &Entrant| {
        let pairs = entrant.samples.iter().zip(&typical);
        let relative: Vec<f64> = pairs.map(|(time, typical)| time / typical).collect();
        median(&relative)
    };
    let standings = entrants.iter().map(|entrant| (standing(entrant), entrant));
    standings
        .min_by(|a, b| a.0.total_cmp(&b.0))
        .map_or(&[], |(_, entrant)| &entrant.samples)
}

/// Whether further rounds are unlikely to find a winner that is better by a worthwhile gain.
fn is_precise(leader: &[f64], finalists: &[Entrant], default: &Entrant) -> bool {
    let is_no_threat = |it: &Entrant| {
        let (gap, error) = lead(leader, &it.samples);
        2.0 * error - gap < WORTHWHILE
    };
    let (gain, error) = lead(leader, &default.samples);
    let default_stays = gain + 2.0 * error < WORTHWHILE;
    finalists.iter().all(is_no_threat)
        && (default_stays || beats(leader, &default.samples, WORTHWHILE))
}

/// Races the default against the best of `challengers`, which come with their scores, best first.
/// `measure` takes one more sample of the first of some configs, and may go on with the next ones. Its
/// first error ends the race.
pub fn run<E>(
    mut measure: impl FnMut(&[&Config]) -> Result<Vec<f64>, E>,
    (default, default_score): &(Config, f64),
    challengers: &[(Config, f64)],
    is_confirmed: impl Fn(&Config) -> bool,
    overdue: impl Fn() -> bool,
) -> Result<Finish, E> {
    let mut default = Entrant::new(default, false);
    default.samples = measure(&[default.config])?;
    // The default was timed first, so it shows how far early times may be from late ones.
    let drift = (default.samples[0] / default_score).max(default_score / default.samples[0]);
    let best = challengers
        .first()
        .map_or(*default_score, |&(_, score)| score.min(*default_score));
    let near = challengers
        .iter()
        .take_while(|&&(_, score)| score <= best * NEAR * drift);
    let places = if drift > NEAR {
        FINALISTS_AFTER_DRIFT
    } else {
        FINALISTS
    };
    let mut finalists: Vec<_> = near
        .take(places)
        .map(|(config, _)| Entrant::new(config, is_confirmed(config)))
        .collect();

    let mut default_has_lost = false;
    for round in 1..=MAX_ROUNDS {
        let mut turns: Vec<_> = finalists
            .iter_mut()
            .chain((!default_has_lost && round > 1).then_some(&mut default))
            .collect();
        if round % 2 == 0 {
            turns.reverse();
        }
        let configs = Vec::from_iter(turns.iter().map(|entrant| entrant.config));
        let mut scores = Vec::new();
        // Even with no time left, the favourite gets one run.
        while scores.len() < turns.len() && (round == 1 && scores.is_empty() || !overdue()) {
            scores.extend(measure(&configs[scores.len()..])?);
        }
        for (entrant, score) in turns.into_iter().zip(scores) {
            entrant.samples.push(score);
        }
        finalists.retain(|entrant| !entrant.samples.is_empty());
        let leader = leader(&finalists.iter().chain([&default]).collect::<Vec<_>>()).to_vec();
        finalists.retain(|entrant| !entrant.has_lost_to(&leader));
        // It runs on while it is cheap, since the speed-up is reported against it.
        let far_behind = 3.0 * median(&leader);
        default_has_lost = round >= 5 && default.samples.iter().all(|&score| score > far_behind);
        let is_settled = finalists.len() + usize::from(!default.has_lost_to(&leader)) <= 1;
        if overdue()
            || round >= MIN_ROUNDS && is_settled
            || round >= FEW_ROUNDS && is_precise(&leader, &finalists, &default)
        {
            break;
        }
    }
    let default_samples = default.samples.clone();
    // A default that was taken out early has too few samples to lose a test under heavy noise.
    finalists.retain(|entrant| {
        default_has_lost || beats(&entrant.samples, &default.samples, WORTHWHILE)
    });
    let fastest = leader(&finalists.iter().collect::<Vec<_>>()).to_vec();
    let is_tied = |it: &Entrant| it.is_confirmed && lead(&fastest, &it.samples).0 <= TIE;
    let tied = finalists.iter().position(is_tied);
    let at = tied.or(finalists.iter().position(|it| it.samples == fastest));
    let winner = at.map_or(default, |at| finalists.swap_remove(at));
    Ok(Finish {
        config: winner.config.clone(),
        samples: winner.samples,
        default_samples,
    })
}

#[cfg(test)]
mod tests;
