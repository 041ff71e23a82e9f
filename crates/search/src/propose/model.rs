//! Predicts how a config will rank, from the trials so far and those that are under way.

use super::metric::{Metric, TrainingSet};
use super::prior::Prior;
use super::process::{Process, Query};
use super::ranking::Ranking;
use super::space::{Axis, Point};
use crate::algebra::{add_scaled, dot};

/// The most finished trials that a process starts with. It bounds the cost of a proposal.
const MODELLED: usize = 96;

/// The most trials that the metric learns from.
const MAX_TRAINING: usize = 48;

/// The most trials under way that a process starts with.
const MAX_PENDING: usize = 24;

/// A point of the process.
struct Member {
    point: Point,
    hint: f64,
    /// `None` while it is under way.
    time: Option<f64>,
}

pub(super) struct Model {
    pub ranking: Ranking,
    prior: Prior,
    metric: Metric,
    process: Process,
    members: Vec<Member>,
    pending: Vec<Point>,
    /// The number of finished trials at which the process is next built anew.
    renewal: usize,
    /// The steps of learning that remain before that, and what they learn from.
    steps: usize,
    training_set: Option<TrainingSet>,
}

/// The model's belief at one moment.
pub(super) struct Forecast {
    weights: Vec<f64>,
    offset: f64,
    /// How far the prior's hints have held.
    trust: f64,
    scale: f64,
    /// The target to beat.
    best: f64,
}

impl Model {
    pub fn new(axes: &[Axis]) -> Self {
        let metric = Metric::new(axes);
        Self {
            ranking: Ranking::default(),
            prior: Prior::powers_of_two(axes),
            process: Process::new(metric.clone()),
            metric,
            members: Vec::new(),
            pending: Vec::new(),
            renewal: 0,
            steps: 0,
            training_set: None,
        }
    }

    pub fn warm_start(&mut self, earlier_searches: &[Ranking]) {
        self.prior = Prior::warm_start(earlier_searches, &mut self.metric);
    }

    /// How many trials have finished or are under way.
    pub fn started(&self) -> usize {
        self.ranking.trials.len() + self.pending.len()
    }

    pub fn hint(&mut self, point: &[usize]) -> f64 {
        self.prior.hint(point)
    }

    /// Notes a trial that is under way. Configs near it are then less likely to be proposed.
    pub fn expect(&mut self, point: Point) {
        self.pending.push(point.clone());
        if !self.is_stale() {
            self.admit(point, None);
        }
    }

    pub fn observe(&mut self, point: Point, time: f64) {
        self.pending.retain(|pending| *pending != point);
        self.ranking.insert(point.clone(), time);
        let is_stale = self.is_stale();
        let mut members = self.members.iter_mut().rev();
        match members.find(|member| member.time.is_none() && member.point == point) {
            Some(member) => member.time = Some(time),
            None if is_stale => {}
            None => self.admit(point, Some(time)),
        }
    }

    fn admit(&mut self, point: Point, time: Option<f64>) {
        self.process.push(&point);
        let hint = self.hint(&point);
        self.members.push(Member { point, hint, time });
    }

    /// Whether [`Self::renew`] must come before the next forecast.
    pub fn is_stale(&self) -> bool {
        self.ranking.trials.len() >= self.renewal
    }

    /// Builds the process anew with the metric as it now is, which voids every [`Query`].
    pub fn renew(&mut self) {
        let finished = self.ranking.trials.len();
        self.renewal = finished + (finished / 6).clamp(4, 16);
        (self.steps, self.training_set) = (2, None);
        self.process = Process::new(self.metric.clone());
        self.members.clear();
        let finished = self.ranking.subsample(MODELLED).into_iter();
        let finished = finished.map(|trial| (trial.point.clone(), Some(trial.time)));
        let pending = self.pending.iter().rev().take(MAX_PENDING).rev();
        let pending = pending.map(|point| (point.clone(), None));
        for (point, time) in finished.chain(pending).collect::<Vec<_>>() {
            self.admit(point, time);
        }
    }

    /// Does one small part of learning the metric for the next renewal, if any is left.
    pub fn train(&mut self) {
        if self.steps == 0 || self.ranking.trials.len() < 8 {
            return;
        }
        if let Some(training_set) = &self.training_set {
            self.metric.learn(training_set);
            self.steps -= 1;
        } else {
            let trials = self.ranking.subsample(MAX_TRAINING);
            let points: Vec<_> = trials.iter().map(|trial| &trial.point).collect();
            let targets = trials.iter().map(|trial| self.ranking.target(trial.time));
            self.training_set = Some(self.metric.training_set(&points, targets.collect()));
        }
    }

    /// What the trials so far imply.
    pub fn forecast(&self) -> Forecast {
        let factor = &self.process.factor;
        let members = || self.members.iter();
        let unknown: Vec<_> = members().map(|member| member.time.is_none()).collect();
        let target = |member: &Member| member.time.map_or(0.0, |time| self.ranking.target(time));
        let targets: Vec<_> = members().map(target).collect();
        let mut rest = factor.whiten(&targets, &unknown);
        // Takes out a multiple of `trend`: a compromise between `usual` and the best fit.
        let mut explain = |trend: Vec<f64>, usual: f64, prior_weight: f64| {
            let trend = factor.whiten(&trend, &unknown);
            let share =
                (dot(&trend, &rest) + usual * prior_weight) / (dot(&trend, &trend) + prior_weight);
            add_scaled(&mut rest, -share, &trend);
            share
        };
        let hints = members().map(|member| member.hint).collect();
        let trust = explain(hints, self.prior.initial_trust(), 10.0);
        let offset = explain(vec![1.0; targets.len()], 0.0, 1.0);
        let finished = members().filter(|member| member.time.is_some()).count();
        Forecast {
            scale: ((dot(&rest, &rest) + 1.0) / (finished + 1) as f64).sqrt(),
            weights: factor.weights(rest),
            offset,
            trust,
            best: targets.into_iter().fold(0.0, f64::min),
        }
    }

    /// The predicted target of `point`.
    pub fn mean(
        &mut self,
        forecast: &Forecast,
        point: &[usize],
        hint: f64,
        query: &mut Query,
    ) -> f64 {
        self.process.relate(point, query);
        forecast.offset + forecast.trust * hint + dot(&query.covariances, &forecast.weights)
    }

    pub fn refine(&self, query: &mut Query) -> usize {
        self.process.refine(query)
    }
}

impl Forecast {
    /// The expected improvement on the best trial, of a point with this mean and query.
    pub fn improvement(&self, mean: f64, query: &Query) -> f64 {
        let deviation = self.scale * query.deviation();
        let z = (self.best - mean) / deviation;
        // `φ(x) - x Φ(-x)`, by a rational fit that keeps its relative accuracy far into the tail.
        let x = z.abs();
        let tail = 0.398_942_28 * (-x * x / 2.0).exp()
            / (1.0 + x * (1.2533 + x * (0.58 + 0.42 * x / (x + 2.0))));
        deviation * (z.max(0.0) + tail)
    }
}
