//! The candidates that the model chooses among. A proposal replaces only a few of them, so most
//! keep what was computed for them, and the pool drifts towards what is promising.

use super::model::Model;
use super::process::Query;
use super::sampler::Sampler;
use super::space::Point;

/// The candidates that stay from one proposal to the next.
const KEPT: usize = 48;

/// The mutants and the random configs that each proposal adds.
const MUTANTS: usize = 24;
const RANDOM_CONFIGS: usize = 6;

/// The most multiplications that a proposal spends on exact deviations.
const REFINING: usize = 120_000;

struct Candidate {
    point: Point,
    key: u128,
    hint: f64,
    query: Query,
    mean: f64,
    /// An upper bound on its expected improvement.
    improvement: f64,
}

#[derive(Default)]
pub(super) struct Pool {
    /// The most promising first, as of the last proposal.
    candidates: Vec<Candidate>,
}

impl Pool {
    fn position(&self, key: u128) -> Option<usize> {
        let (candidates, mut at) = (self.candidates.as_slice(), 0);
        while at < candidates.len() && candidates[at].key != key {
            at += 1;
        }
        (at < candidates.len()).then_some(at)
    }

    pub fn remove(&mut self, key: u128) {
        if let Some(at) = self.position(key) {
            self.candidates.remove(at);
        }
    }

    /// Adds a point that is open.
    pub fn add(&mut self, point: Point, sampler: &Sampler, model: &mut Model) {
        let key = sampler.key(&point);
        if self.position(key).is_none() {
            self.candidates.push(Candidate {
                hint: model.hint(&point),
                point,
                key,
                query: Query::default(),
                mean: 0.0,
                improvement: 0.0,
            });
        }
    }

    /// The candidate with the greatest expected improvement.
    pub fn choose(&mut self, sampler: &mut Sampler, model: &mut Model) -> Option<Point> {
        let renews = model.is_stale();
        if !renews || self.candidates.len() < KEPT / 2 {
            self.replenish(sampler, model);
        }
        if self.candidates.is_empty() {
            return None;
        }
        // Each costly step has a proposal of its own.
        if renews {
            model.renew();
            self.candidates.truncate(KEPT / 2);
            for candidate in &mut self.candidates {
                candidate.query = Query::default();
            }
        } else {
            model.train();
        }
        let forecast = model.forecast();
        for each in &mut self.candidates {
            each.mean = model.mean(&forecast, &each.point, each.hint, &mut each.query);
            each.improvement = forecast.improvement(each.mean, &each.query);
        }
        self.sort();
        // The deviation is the costly part, and is needed only while a bound is above the best.
        let (mut best, mut work) = (None::<&Candidate>, 0);
        for each in &mut self.candidates {
            if work > REFINING || best.is_some_and(|best| best.improvement >= each.improvement) {
                break;
            }
            work += model.refine(&mut each.query);
            each.improvement = forecast.improvement(each.mean, &each.query);
            if best.is_none_or(|best| each.improvement > best.improvement) {
                best = Some(each);
            }
        }
        let chosen = best.map(|best| best.point.clone());
        self.sort();
        self.candidates.truncate(KEPT);
        chosen
    }

    fn sort(&mut self) {
        self.candidates
            .sort_by(|a, b| b.improvement.total_cmp(&a.improvement));
    }

    /// Adds mutants of fast trials and of promising candidates, and random configs.
    fn replenish(&mut self, sampler: &mut Sampler, model: &mut Model) {
        for turn in 0..MUTANTS {
            let trials = &model.ranking.trials;
            let among = 1 + sampler.random.below(12);
            let rank = sampler.random.below(among);
            let parent = match turn % 2 {
                0 => trials.get(rank).map(|trial| &trial.point),
                _ => self.candidates.get(rank).map(|each| &each.point),
            };
            if let Some(point) = parent.and_then(|parent| sampler.mutate(parent)) {
                self.add(point, sampler, model);
            }
        }
        for _ in 0..RANDOM_CONFIGS.max(KEPT.saturating_sub(self.candidates.len())) {
            if let Some(point) = sampler.draw() {
                self.add(point, sampler, model);
            }
        }
    }
}
