//! Chooses which candidates to try. It does no I/O and knows no backend.

mod random;
mod space;

use std::collections::HashSet;

pub use self::random::Random;
pub use self::space::{Axis, Space};
use super::plan::Config;

/// Spaces up to this many combinations are listed and shuffled; larger ones are sampled.
const LISTED: u128 = 100_000;

/// Draws in a row that find nothing new, after which a sampled space counts as exhausted.
const FRUITLESS_DRAWS: usize = 200_000;

/// A seeded random search that proposes each valid config once.
pub struct Search<'a> {
    space: Space<'a>,
    random: Random,
    unvisited: Option<Vec<u32>>,
    seen: HashSet<Config>,
}

impl<'a> Search<'a> {
    /// A search of `space`.
    pub fn new(space: Space<'a>, seed: u64) -> Self {
        let unvisited =
            (space.combinations() <= LISTED).then(|| (0..space.combinations() as u32).collect());
        Self {
            space,
            random: Random::new(seed),
            unvisited,
            seen: HashSet::new(),
        }
    }

    /// Notes that `config` is being tried, so that it is not proposed.
    pub fn claim(&mut self, config: &[i64]) {
        self.seen.insert(config.to_vec());
    }

    /// Learns a config's time; `None` if it failed.
    pub fn observe(&mut self, config: &[i64], _time: Option<f64>) {
        self.claim(config);
    }

    /// Whether more trials are unlikely to pay.
    pub fn has_converged(&self) -> bool {
        false
    }

    /// A valid config that is new; `None` if there is none.
    pub fn propose(&mut self) -> Option<Config> {
        for _ in 0..FRUITLESS_DRAWS {
            let config = match &mut self.unvisited {
                Some(numbers) if numbers.is_empty() => return None,
                Some(numbers) => self
                    .space
                    .nth(numbers.swap_remove(self.random.below(numbers.len())) as usize),
                None => self
                    .space
                    .axes
                    .iter()
                    .map(|axis| axis.values[self.random.below(axis.values.len())])
                    .collect(),
            };
            if (self.space.allows)(&config) && self.seen.insert(config.clone()) {
                return Some(config);
            }
        }
        None
    }
}
