//! Chooses which candidates to try. It does no I/O and knows no backend.
//!
//! After a few random configs, a `Model` of the ranks so far picks from a `Pool` of candidates.
//! docs/search.md has the method and its scores.

mod cheap;
mod constraints;
mod metric;
mod model;
mod pool;
mod prior;
mod process;
mod ranking;
mod sampler;
mod space;
#[cfg(test)]
mod tests;

use tuner_core::plan::Config;

pub use self::cheap::Cheap;
use self::model::Model;
use self::pool::Pool;
use self::ranking::Ranking;
use self::sampler::Sampler;
use self::space::Point;
pub use self::space::{Axis, ConstraintCheck, SearchSpace};

/// The most combinations that a proposal looks at for new candidates.
const MAX_CHECKS: usize = 384;

/// The failed proposals in a row after which a large space is swept in order. That proves its
/// exhaustion, but the configs that it finds are all alike.
const SWEEP_AFTER: usize = 16;

/// The most combinations of a space that counts as small.
const SMALL: u128 = 512;

/// A trial that is faster than the last such one by this factor counts as progress.
const PROGRESS: f64 = 0.99;

/// The trials without progress that end a search: so many for each doubling of the number of
/// combinations, and never fewer than would finish a small space.
const STALL_LIMIT_PER_BIT: f64 = 6.0;
const MIN_STALL_LIMIT: usize = 64;

/// The configs of an earlier search with their times; `None` for those that failed.
pub type PriorTrials = Vec<(Config, Option<f64>)>;

/// A seeded search that proposes each valid config once, the most promising first.
pub struct Search<'a> {
    sampler: Sampler<'a>,
    model: Model,
    pool: Pool,
    is_guided: bool,
    /// Configs to propose before any other, the last first.
    queued: Vec<Point>,
    /// The trials that are random.
    random_starts: usize,
    /// The time of the last trial that was progress, and how many have finished since.
    last_progress: f64,
    stalled: usize,
    /// The proposals since the last that did not need the sweep.
    fruitless: usize,
    /// The trials that passed, each with its time, the fastest first.
    passed: Vec<(f64, Point)>,
    /// The last leader whose cheap neighbours have all been proposed.
    surrounded: Option<Point>,
}

impl<'a> Search<'a> {
    /// A search of `space`.
    pub fn new(space: SearchSpace<'a>, seed: u64) -> Self {
        Self {
            model: Model::new(&space.axes),
            sampler: Sampler::new(space, seed),
            pool: Pool::default(),
            is_guided: true,
            queued: Vec::new(),
            random_starts: 4,
            last_progress: f64::INFINITY,
            stalled: 0,
            fruitless: 0,
            passed: Vec::new(),
            surrounded: None,
        }
    }

    /// Tells the search that every config is to be tried. In a small space their order then hardly
    /// matters, and it spends nothing on it.
    pub fn expect_exhaustion(&mut self) {
        self.is_guided = self.sampler.space.combinations() > SMALL;
    }

    /// Whether it has any use for [`Self::warm_start`].
    pub fn is_guided(&self) -> bool {
        self.is_guided
    }

    /// Lets searches under other conditions guide this one, the most alike first. Their times are
    /// compared only among themselves, and their configs are still proposed.
    pub fn warm_start(&mut self, priors: &[PriorTrials]) {
        let rank = |prior: &PriorTrials| {
            let mut ranking = Ranking::default();
            for (config, time) in prior {
                let point = self.sampler.space.nearest(config);
                ranking.insert(point, time.unwrap_or(f64::INFINITY));
            }
            ranking
        };
        let mut earlier_searches: Vec<_> = priors.iter().map(rank).collect();
        earlier_searches
            .retain(|ranking| ranking.trials.len() > 1 && ranking.trials[0].time.is_finite());
        if earlier_searches.is_empty() {
            return;
        }
        self.model.warm_start(&earlier_searches);
        let winners = earlier_searches
            .iter()
            .map(|ranking| ranking.trials[0].point.clone());
        self.queued = winners.rev().collect();
        let favourites = (1..12).flat_map(|rank| {
            earlier_searches
                .iter()
                .filter_map(move |it| it.trials.get(rank))
        });
        for trial in favourites {
            if self.sampler.is_open(&trial.point) {
                self.pool
                    .add(trial.point.clone(), &self.sampler, &mut self.model);
            }
        }
        self.random_starts = 0;
    }

    /// Notes that `config` is being tried, so that it is not proposed.
    pub fn claim(&mut self, config: &[i64]) {
        if let Some(point) = self.sampler.space.locate(config) {
            self.pool.remove(self.sampler.take(&point));
        }
    }

    /// Learns a config's time; `None` if it failed.
    pub fn observe(&mut self, config: &[i64], time: Option<f64>) {
        self.claim(config);
        let time = time.unwrap_or(f64::INFINITY);
        self.stalled += 1;
        if time < self.last_progress * PROGRESS {
            (self.last_progress, self.stalled) = (time, 0);
        }
        let point = self.sampler.space.nearest(config);
        if time.is_finite() {
            let rank = self.passed.partition_point(|(other, _)| *other <= time);
            self.passed.insert(rank, (time, point.clone()));
        }
        if self.is_guided {
            self.model.observe(point, time);
        }
    }

    /// As [`Self::observe`], for a config that the search did not ask for. It brings convergence no
    /// nearer.
    pub fn observe_extra(&mut self, config: &[i64], time: Option<f64>) {
        self.observe(config, time);
        self.stalled = self.stalled.saturating_sub(1);
    }

    /// Whether the space is so small that the search cannot converge before it is exhausted.
    pub fn is_always_finished(&self) -> bool {
        self.sampler.space.combinations() <= MIN_STALL_LIMIT as u128
    }

    /// Whether more trials are unlikely to pay.
    pub fn has_converged(&self) -> bool {
        let axes = self.sampler.space.axes.iter();
        let bits: f64 = axes.map(|axis| (axis.values.len() as f64).log2()).sum();
        let limit = MIN_STALL_LIMIT.max((STALL_LIMIT_PER_BIT * bits) as usize);
        self.last_progress.is_finite() && self.stalled >= limit
    }

    /// Forgets how long there has been no progress, as when the space has grown.
    pub fn reset_stall_count(&mut self) {
        self.stalled = 0;
    }

    /// Whether every valid config is known to be taken.
    pub fn is_exhausted(&self) -> bool {
        self.sampler.is_exhausted()
    }

    /// A valid config that is new, if a few milliseconds find one. After `None`, another call looks
    /// further, unless the search [is exhausted](Self::is_exhausted).
    pub fn propose(&mut self) -> Option<Config> {
        if self.is_exhausted() {
            return None;
        }
        let chosen = self.choose();
        self.fruitless = chosen.as_ref().map_or(self.fruitless + 1, |_| 0);
        let point = chosen.or_else(|| {
            let is_due =
                self.fruitless >= SWEEP_AFTER || self.sampler.space.combinations() <= SMALL;
            self.sampler.allowance = if is_due { MAX_CHECKS } else { 0 };
            self.sampler.sweep()
        })?;
        Some(self.start(point))
    }

    /// Notes that the trial of `point` is under way, and returns its config.
    fn start(&mut self, point: Point) -> Config {
        self.pool.remove(self.sampler.take(&point));
        let config = self.sampler.space.config(&point);
        if self.is_guided {
            self.model.expect(point);
        }
        config
    }

    fn choose(&mut self) -> Option<Point> {
        let Self { sampler, model, .. } = self;
        if !self.is_guided {
            sampler.allowance = 8;
            return sampler.draw();
        }
        sampler.allowance = MAX_CHECKS;
        while let Some(point) = self.queued.pop() {
            if sampler.is_open(&point) {
                return Some(point);
            }
        }
        if model.started() < self.random_starts
            && let Some(point) = sampler.draw()
        {
            return Some(point);
        }
        self.pool.choose(sampler, model)
    }
}
