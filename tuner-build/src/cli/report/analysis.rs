//! The figures that the page derives from trials.

use std::collections::BTreeMap;

use tuner_core::plan::Value;
use tuner_core::record::Estimate;

/// The default's time over the winner's.
pub struct Speedup {
    pub factor: f64,
    /// One standard error.
    pub error: f64,
}

impl Speedup {
    /// Takes the two errors as independent.
    pub fn of(default: Estimate, winner: Estimate) -> Option<Self> {
        let factor = default.value / winner.value;
        let error = factor * (default.error / default.value).hypot(winner.error / winner.value);
        error.is_finite().then_some(Self { factor, error })
    }
}

/// The best-so-far points of `times`, which are (elapsed time, score) pairs in chronological order.
pub fn records(times: impl Iterator<Item = (f64, f64)>) -> Vec<(f64, f64)> {
    let mut records: Vec<_> = times.collect();
    records.dedup_by(|(_, later), (_, best)| later >= best);
    records
}

/// How much one parameter decides the time.
pub struct Influence<'a> {
    /// The part of the variance of log time that it explains by itself, from 0 to 1.
    pub share: f64,
    /// Its value with the least geometric mean of times.
    pub fastest: &'a Value,
}

impl<'a> Influence<'a> {
    /// From each candidate's value and time. `None` unless both vary, and values repeat.
    ///
    /// The share is ε², not R², which would credit a parameter merely for having many values.
    pub fn of(samples: impl Iterator<Item = (&'a Value, f64)>) -> Option<Self> {
        let mut groups = BTreeMap::<_, Vec<f64>>::new();
        for (value, us) in samples {
            groups.entry(value).or_default().push(us.ln());
        }
        let all: Vec<f64> = groups.values().flatten().copied().collect();
        let freedom = all.len() - groups.len();
        if groups.len() < 2 || freedom < 2 || all.iter().all(|&log| log == all[0]) {
            return None;
        }
        let within = groups.values().map(|logs| squares(logs)).sum::<f64>() / freedom as f64;
        let overall = squares(&all) / (all.len() - 1) as f64;
        let means = groups.iter().map(|(&value, logs)| (value, mean(logs)));
        Some(Self {
            share: (1.0 - within / overall).max(0.0),
            fastest: means.min_by(|a, b| a.1.total_cmp(&b.1))?.0,
        })
    }
}

fn mean(samples: &[f64]) -> f64 {
    samples.iter().sum::<f64>() / samples.len() as f64
}

/// The sum of squared deviations from the mean.
fn squares(samples: &[f64]) -> f64 {
    let mean = mean(samples);
    samples.iter().map(|sample| (sample - mean).powi(2)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn relative_errors_add_in_quadrature() {
        let estimate = |value, error| Estimate {
            value,
            error,
            unitless: false,
        };
        let speedup = Speedup::of(estimate(200.0, 6.0), estimate(100.0, 4.0)).unwrap();
        assert_eq!(speedup.factor, 2.0);
        assert!((speedup.error - 0.1).abs() < 1e-12);
        assert!(Speedup::of(estimate(1.0, 0.0), estimate(0.0, 0.0)).is_none());
    }

    #[test]
    fn a_record_beats_every_earlier_time() {
        let times = [(0.0, 5.0), (1.0, 9.0), (2.0, 7.0), (3.0, 4.0), (4.0, 4.0)];
        assert_eq!(records(times.into_iter()), [(0.0, 5.0), (3.0, 4.0)]);
    }

    #[test]
    fn only_the_parameter_that_decides_the_time_has_influence() {
        let values: Vec<_> = (0..8).map(Value::Int).collect();
        let time = |at: usize| if at < 8 { 30.0 } else { 10.0 };
        let of = |value: fn(usize) -> usize| {
            Influence::of((0..16).map(|at| (&values[value(at)], time(at))))
        };
        let deciding = of(|at| at / 8).unwrap();
        assert!(deciding.share > 0.999 && *deciding.fastest == Value::Int(1));
        assert_eq!(of(|at| at % 8).unwrap().share, 0.0);
        assert!(of(|_| 0).is_none());
    }

    #[test]
    fn the_share_allows_for_the_number_of_values() {
        // Logs of 1, 3 and 5, 7: R² is 16 / 20, and ε² is 1 - (4 / 2) / (20 / 3).
        let (a, b) = (Value::Bool(false), Value::Bool(true));
        let logs = [(&a, 1f64), (&a, 3.0), (&b, 5.0), (&b, 7.0)];
        let influence = Influence::of(logs.into_iter().map(|(value, log)| (value, log.exp())));
        assert!((influence.unwrap().share - 0.7).abs() < 1e-9);
    }
}
