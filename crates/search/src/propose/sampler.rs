//! Finds valid configs without listing the space, and knows which are taken.

use std::collections::HashSet;

use super::space::{Axis, Point, SearchSpace};
use crate::random::Random;

/// Rejections in a row after which a draw keeps the leading values that break no constraint. That
/// is no longer uniform, but finds configs where hardly any combination is valid.
const UNIFORM_ATTEMPTS: usize = 100;

pub(super) struct Sampler<'a> {
    pub space: SearchSpace<'a>,
    pub random: Random,
    /// How many more combinations may be looked at. The work is counted and not timed, so that a
    /// seed gives the same search on every machine.
    pub allowance: usize,
    taken: HashSet<u128>,
    /// Every valid combination before this one is taken; `None` once all are.
    cursor: Option<Point>,
    config: Vec<i64>,
}

impl<'a> Sampler<'a> {
    pub fn new(space: SearchSpace<'a>, seed: u64) -> Self {
        Self {
            random: Random::new(seed),
            allowance: 0,
            taken: HashSet::new(),
            cursor: Some(vec![0; space.axes.len()]),
            config: vec![0; space.axes.len()],
            space,
        }
    }

    /// A number that tells `point` from all others.
    pub fn key(&self, point: &[usize]) -> u128 {
        let axes: &[Axis] = &self.space.axes;
        let (mut key, mut at) = (0u128, 0);
        while at < point.len() {
            // An odd radix loses no axis where the number wraps.
            let radix = axes[at].values.len() as u128 | 1;
            key = key.wrapping_mul(radix).wrapping_add(point[at] as u128);
            at += 1;
        }
        key
    }

    /// Marks `point` as taken, and returns its key.
    pub fn take(&mut self, point: &[usize]) -> u128 {
        let key = self.key(point);
        self.taken.insert(key);
        key
    }

    pub fn is_exhausted(&self) -> bool {
        self.cursor.is_none()
    }

    /// Whether `point` is valid and not taken.
    pub fn is_open(&mut self, point: &[usize]) -> bool {
        self.obstacle(point).is_none()
    }

    /// How many leading parameters it takes to tell that `point` is invalid or taken.
    fn obstacle(&mut self, point: &[usize]) -> Option<usize> {
        self.allowance = self.allowance.saturating_sub(1);
        let (axes, config): (&[Axis], &mut [i64]) = (&self.space.axes, &mut self.config);
        let mut at = 0;
        while at < point.len() {
            config[at] = axes[at].values.as_slice()[point[at]];
            at += 1;
        }
        (self.space.broken_constraint)(config)
            .or_else(|| self.taken.contains(&self.key(point)).then_some(point.len()))
    }

    /// A random open point, if the allowance is enough to find one.
    pub fn draw(&mut self) -> Option<Point> {
        let mut point = vec![0; self.space.axes.len()];
        let (mut kept, mut attempts) = (0, 0);
        while self.allowance > 0 {
            let (axes, digits): (&[Axis], &mut [usize]) = (&self.space.axes, &mut point);
            while kept < digits.len() {
                digits[kept] = self.random.below(axes[kept].values.len());
                kept += 1;
            }
            let Some(reach) = self.obstacle(digits) else {
                return Some(point);
            };
            attempts += 1;
            kept = match attempts < UNIFORM_ATTEMPTS {
                true => 0,
                false => reach.saturating_sub(1),
            };
            // The values that are kept may have no valid completion.
            while kept > 0 && self.random.below(4) == 0 {
                kept -= 1;
            }
        }
        None
    }

    /// `parent` with one to three parameters changed, if a few attempts give an open point.
    pub fn mutate(&mut self, parent: &[usize]) -> Option<Point> {
        let mut point = parent.to_vec();
        for _ in 0..3 {
            point.copy_from_slice(parent);
            for _ in 0..point.len().min(1 + self.random.below(3)) {
                let axis = self.random.below(point.len());
                let len = self.space.axes[axis].values.len();
                // Along a long axis, a random value is hardly ever an adjacent one.
                point[axis] = match self.random.below(6) {
                    0 => point[axis].saturating_sub(1),
                    1 => (point[axis] + 1).min(len - 1),
                    _ => self.random.below(len),
                };
            }
            if self.is_open(&point) {
                return Some(point);
            }
        }
        None
    }

    /// The first open point in lexical order, if the allowance is enough to reach it.
    pub fn sweep(&mut self) -> Option<Point> {
        let mut point = self.cursor.take()?;
        let mut found = None;
        while self.allowance > 0 {
            let Some(mut reach) = self.obstacle(&point) else {
                found = Some(point.clone());
                break;
            };
            while reach > 0 && point[reach - 1] + 1 == self.space.axes[reach - 1].values.len() {
                reach -= 1;
            }
            point[reach.checked_sub(1)?] += 1;
            point[reach..].fill(0);
        }
        self.cursor = Some(point);
        found
    }
}
