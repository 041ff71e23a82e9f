//! Proposes configs that need no new compile. Trying one costs a small part of what a compile does.

use tuner_core::plan::Config;

use super::Search;
use super::process::Query;
use super::space::Point;

/// The configs that a proposal looks at, and the most of those that the model compares.
const LOOKS: usize = 32;
const COMPARED: usize = 6;

/// How far along an axis the leader's neighbours lie.
const REACH: usize = 3;

/// What tells which configs are cheap.
pub struct Cheap<'a> {
    /// The parameters that no compile sees. Changing these is the likeliest way to a cheap config.
    pub free: &'a [usize],
    /// Whether a config's binary is at hand.
    pub is_compiled: &'a dyn Fn(&[i64]) -> bool,
}

impl Search<'_> {
    /// A cheap config that is new, and differs from the fastest so far in one free parameter.
    pub fn propose_beside_leader(&mut self, cheap: &Cheap) -> Option<Config> {
        let leader = self.passed.first()?.1.clone();
        if self.surrounded.as_ref() == Some(&leader) {
            return None;
        }
        for &axis in cheap.free {
            let (own, len) = (leader[axis], self.sampler.space.axes[axis].values.len());
            for place in own.saturating_sub(REACH)..len.min(own + REACH + 1) {
                let mut point = leader.clone();
                point[axis] = place;
                if self.is_cheap(&point, cheap) {
                    return Some(self.start(point));
                }
            }
        }
        self.surrounded = Some(leader);
        None
    }

    /// A promising config that is new and cheap, if a few tries find one.
    pub fn propose_cheap(&mut self, cheap: &Cheap) -> Option<Config> {
        let mut found = Vec::new();
        for look in 0..LOOKS {
            let random = &mut self.sampler.random;
            let among = 1 + random.below(self.passed.len().max(1));
            let mut point = self.passed.get(random.below(among))?.1.clone();
            // Other shapes, or compiles made ahead, may have left binaries for any config.
            let axes = &self.sampler.space.axes;
            for (axis, place) in point.iter_mut().enumerate() {
                if (look % 2 == 1 || cheap.free.contains(&axis)) && random.below(2) == 0 {
                    *place = random.below(axes[axis].values.len());
                }
            }
            if self.is_cheap(&point, cheap) {
                found.push(point);
            }
            if found.len() == COMPARED || !self.is_guided && !found.is_empty() {
                break;
            }
        }
        if found.len() > 1 && !self.model.is_stale() {
            let forecast = self.model.forecast();
            let mut predict = |point: Point| {
                let hint = self.model.hint(&point);
                let mean = (self.model).mean(&forecast, &point, hint, &mut Query::default());
                (mean, point)
            };
            let predicted = found.drain(..).map(&mut predict);
            let best = predicted.min_by(|a, b| a.0.total_cmp(&b.0));
            found.extend(best.map(|(_, point)| point));
        }
        Some(self.start(found.into_iter().next()?))
    }

    fn is_cheap(&mut self, point: &[usize], cheap: &Cheap) -> bool {
        self.sampler.is_open(point) && (cheap.is_compiled)(&self.sampler.space.config(point))
    }
}
