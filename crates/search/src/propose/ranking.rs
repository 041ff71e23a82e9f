//! Trials from fastest to slowest. The model sees only their ranks, so that neither the unit of
//! time nor one very slow config matters, and a failure is just the slowest of all.

use super::space::Point;

#[derive(Clone)]
pub(super) struct Tried {
    pub point: Point,
    /// Infinite if it failed.
    pub time: f64,
}

#[derive(Default)]
pub(super) struct Ranking {
    pub trials: Vec<Tried>,
}

impl Ranking {
    pub fn insert(&mut self, point: Point, time: f64) {
        let at = self.trials.partition_point(|trial| trial.time <= time);
        self.trials.insert(at, Tried { point, time });
    }

    /// At most `most` trials: the fastest half of that, and the others evenly through the rest.
    pub fn subsample(&self, most: usize) -> Vec<&Tried> {
        let (len, half) = (self.trials.len(), most / 2);
        let pick = |at: usize| match len <= most || at < half {
            true => &self.trials[at],
            false => &self.trials[len - 1 - (most - 1 - at) * (len - half) / (most - half)],
        };
        (0..len.min(most)).map(pick).collect()
    }

    /// What the model predicts in place of `time`: from -2.8 for the fastest to 1.4 for the slowest.
    pub fn target(&self, time: f64) -> f64 {
        let faster = self.trials.partition_point(|trial| trial.time < time);
        let ties = match time.is_finite() {
            true => 1,
            false => self.trials.len() - faster,
        };
        let share = (faster as f64 + ties as f64 / 2.0) / self.trials.len() as f64;
        // The root spreads out the fast ranks. Its mean is 2/3 and its variance 1/18.
        (share.sqrt() - 2.0 / 3.0) * 18f64.sqrt()
    }
}
