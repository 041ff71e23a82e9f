//! The candidates that the model chooses among. A proposal replaces only a few of them, so most
//! keep what was computed for them.

use std::collections::HashSet;

use super::model::Model;
use super::process::Probe;
use super::sampler::Sampler;
use super::space::Point;

struct Candidate {
    point: Point,
    key: u128,
    hint: f64,
    probe: Probe,
    mean: f64,
    /// An upper bound on its expected improvement.
    promise: f64,
    /// Whether it is one parameter away from the centre.
    is_near: bool,
}

#[derive(Default)]
pub(super) struct Pool {
    candidates: Vec<Candidate>,
    keys: HashSet<u128>,
    /// The fastest trial that has an open neighbour.
    centre: Option<Point>,
    /// The keys of trials that have none.
    enclosed: HashSet<u128>,
    turn: usize,
}

impl Pool {
    pub fn remove(&mut self, key: u128) {
        if self.keys.remove(&key) {
            self.candidates.retain(|candidate| candidate.key != key);
        }
    }

    pub fn add(&mut self, point: Point, is_near: bool, sampler: &Sampler, model: &mut Model) {
        let key = sampler.key(&point);
        if is_near {
            self.remove(key);
        }
        if self.keys.insert(key) {
            self.candidates.push(Candidate {
                hint: model.hint(&point),
                point,
                key,
                probe: Probe::default(),
                mean: 0.0,
                promise: 0.0,
                is_near,
            });
        }
    }

    /// The most promising candidate. Every other one is next to the best trial so far.
    pub fn choose(&mut self, sampler: &mut Sampler, model: &mut Model) -> Option<Point> {
        self.turn += 1;
        if model.is_stale() {
            model.renew();
            for candidate in &mut self.candidates {
                candidate.probe = Probe::default();
            }
        }
        self.recentre(sampler, model);
        self.recruit(sampler, model);
        let stays_near = self.turn.is_multiple_of(4) && self.has_near();
        let forecast = model.forecast();
        for each in &mut self.candidates {
            each.mean = model.mean(&forecast, &each.point, each.hint, &mut each.probe);
            each.promise = forecast.promise(each.mean, &each.probe);
        }
        self.candidates
            .sort_by(|a, b| b.promise.total_cmp(&a.promise));
        // The deviation is the costly part, and is needed only while a bound is above the best.
        let mut best: Option<&Candidate> = None;
        let eligible = self.candidates.iter_mut();
        for each in eligible.filter(|each| each.is_near || !stays_near) {
            if best.is_some_and(|best| best.promise >= each.promise) {
                break;
            }
            model.refine(&mut each.probe);
            each.promise = forecast.promise(each.mean, &each.probe);
            if best.is_none_or(|best| each.promise > best.promise) {
                best = Some(each);
            }
        }
        let chosen = best.map(|best| best.point.clone());
        if !stays_near {
            self.thin();
        }
        chosen
    }

    fn has_near(&self) -> bool {
        self.candidates.iter().any(|candidate| candidate.is_near)
    }

    fn recentre(&mut self, sampler: &mut Sampler, model: &mut Model) {
        for rank in 0..model.ranking.trials.len().min(64) {
            let point = &model.ranking.trials[rank].point;
            let key = sampler.key(point);
            if self.enclosed.contains(&key) {
                continue;
            }
            if self.centre.as_ref() != Some(point) {
                let neighbours = sampler.neighbours(point, 96);
                self.centre = Some(point.clone());
                for candidate in &mut self.candidates {
                    candidate.is_near = false;
                }
                for neighbour in neighbours {
                    if sampler.is_open(&neighbour) {
                        self.add(neighbour, true, sampler, model);
                    }
                }
            }
            if self.has_near() || sampler.allowance == 0 {
                return;
            }
            self.enclosed.insert(key);
        }
    }

    /// Adds mutants of fast trials and of promising candidates, and random configs.
    fn recruit(&mut self, sampler: &mut Sampler, model: &mut Model) {
        for turn in 0..32 {
            let trials = &model.ranking.trials;
            let parent = match turn % 2 {
                0 => trials
                    .get(sampler.random.below(trials.len().min(8)))
                    .map(|trial| &trial.point),
                _ => self
                    .candidates
                    .get(sampler.random.below(16))
                    .map(|each| &each.point),
            };
            if let Some(point) = parent.and_then(|parent| sampler.mutate(parent)) {
                self.add(point, false, sampler, model);
            }
        }
        for _ in 0..if self.turn == 1 { 128 } else { 16 } {
            if let Some(point) = sampler.draw() {
                self.add(point, false, sampler, model);
            }
        }
    }

    /// Drops the least promising candidates.
    fn thin(&mut self) {
        self.candidates
            .sort_by(|a, b| b.promise.total_cmp(&a.promise));
        let mut far = 0;
        self.candidates.retain(|candidate| {
            far += usize::from(!candidate.is_near);
            let stays = candidate.is_near || far <= 128;
            if !stays {
                self.keys.remove(&candidate.key);
            }
            stays
        });
    }
}
