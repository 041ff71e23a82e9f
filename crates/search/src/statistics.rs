//! Estimates from noisy times.

use tuner_core::record::Estimate;

/// Fewer samples than this say little about their own spread.
const TRUSTED_SAMPLES: usize = 5;

fn sorted(samples: &[f64]) -> Vec<f64> {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted
}

/// The median of at least one sample.
pub fn median(samples: &[f64]) -> f64 {
    let sorted = sorted(samples);
    (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0
}

/// The mean of the middle half. Unlike a median, it resolves steps finer than the clock's.
pub fn trimmed_mean(samples: &[f64]) -> f64 {
    let sorted = sorted(samples);
    let middle = &sorted[sorted.len() / 4..sorted.len() - sorted.len() / 4];
    middle.iter().sum::<f64>() / middle.len() as f64
}

/// The mean of at least one sample, without the slowest quarter; of two, the faster.
pub fn mean_of_fastest(samples: &[f64]) -> f64 {
    let fastest = &sorted(samples)[..(samples.len() * 3 / 4).max(1)];
    fastest.iter().sum::<f64>() / fastest.len() as f64
}

/// The standard error of the median, from the median deviation.
fn standard_error(samples: &[f64]) -> f64 {
    // For normal noise: 1.4826 from median deviation to sigma, and 1.2533 for a median.
    const SCALE: f64 = 1.4826 * 1.2533;
    let middle = median(samples);
    let deviations: Vec<f64> = samples
        .iter()
        .map(|sample| (sample - middle).abs())
        .collect();
    SCALE * median(&deviations) / (samples.len() as f64).sqrt()
}

/// The median of at least one sample, and its standard error.
pub fn estimate(samples: &[f64], unitless: bool) -> Estimate {
    let value = median(samples);
    let least = if samples.len() < TRUSTED_SAMPLES {
        0.02 * value
    } else {
        0.0
    };
    let error = standard_error(samples).max(least);
    Estimate {
        value,
        error,
        unitless,
    }
}

/// The logarithm of each ratio of two samples that were taken together.
fn gains(faster: &[f64], slower: &[f64]) -> Vec<f64> {
    let pairs = slower.iter().zip(faster);
    pairs
        .map(|(slower, faster)| (slower / faster).ln())
        .collect()
}

/// The share by which `faster` is ahead of `slower`, and its standard error. Both have a sample.
pub fn lead(faster: &[f64], slower: &[f64]) -> (f64, f64) {
    let gains = gains(faster, slower);
    (median(&gains), standard_error(&gains))
}

/// Whether `faster` beats `slower` by more than the noise, and by at least `margin`.
///
/// Samples at one index were taken together, so their ratio is free of what slowed both.
pub fn beats(faster: &[f64], slower: &[f64], margin: f64) -> bool {
    let gains = gains(faster, slower);
    let pairs = gains.len() as f64;
    let wins = gains.iter().filter(|&&gain| gain > 0.0).count() as f64;
    let gain = median(&gains);
    // These tests are strict, because the faster one was picked as the luckiest of several. The first
    // holds for any noise. The second is for large gains, and allows for a spread that few pairs
    // understate.
    let is_consistent = 2.0 * wins - pairs >= 4.1 * pairs.sqrt();
    let errors = 4.0 + 60.0 / pairs.max(TRUSTED_SAMPLES as f64);
    let noise = match gains.len() {
        ..TRUSTED_SAMPLES => (errors * standard_error(&gains))
            .max(0.1 / pairs.sqrt())
            .min(2f64.ln()),
        _ => errors * standard_error(&gains),
    };
    let is_large = gain > noise && wins >= 0.75 * pairs;
    // A race that ends early has few pairs, and a wide gap must win there however uneven it is.
    let ordered = sorted(&gains);
    let is_plain = ordered[gains.len() / 4] > 3f64.ln()
        || (gains.len() >= TRUSTED_SAMPLES && ordered[0] > 1.3f64.ln());
    gain > margin.ln_1p() && (is_consistent || is_large || is_plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outliers_move_no_estimate() {
        let samples = [10.0, 10.2, 9.8, 10.1, 9.9, 500.0, 10.0, 10.0];
        assert_eq!(estimate(&samples, false).value, 10.0);
        assert!(estimate(&samples, false).error < 0.1);
        assert!((trimmed_mean(&samples) - 10.025).abs() < 1e-9);
    }

    #[test]
    fn a_small_gain_shows_through_drift_that_touches_both() {
        let slower: Vec<f64> = (0..9)
            .map(|round| 100.0 + 30.0 * f64::from(round))
            .collect();
        let scaled = |factor: f64| slower.iter().map(|time| time * factor).collect::<Vec<_>>();
        assert!(beats(&scaled(0.97), &slower, 0.01));
        assert!(!beats(&scaled(0.995), &slower, 0.01));
    }

    #[test]
    fn a_wide_gap_wins_with_few_and_uneven_pairs() {
        assert!(beats(
            &[8.0, 20.0, 9.0, 3000.0, 14.0],
            &[2100.0, 900.0, 4000.0, 2000.0, 7000.0],
            0.01
        ));
        assert!(beats(&[10.0; 5], &[14.0, 30.0, 20.0, 25.0, 15.0], 0.01));
    }

    #[test]
    fn noise_with_two_modes_is_no_gain() {
        let lucky = [50.0, 50.0, 100.0, 50.0, 50.0, 100.0, 50.0, 50.0, 100.0];
        let unlucky = [100.0, 100.0, 50.0, 100.0, 100.0, 50.0, 100.0, 100.0, 100.0];
        assert!(!beats(&lucky, &unlucky, 0.01));
    }
}
