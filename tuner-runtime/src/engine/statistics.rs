//! Estimates from noisy times.

use super::store::record::Estimate;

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

impl Estimate {
    /// The median of at least one sample, and its standard error.
    pub fn of(samples: &[f64]) -> Self {
        // For normal noise: 1.4826 from median deviation to sigma, and 1.2533 for a median.
        const SCALE: f64 = 1.4826 * 1.2533;
        let us = median(samples);
        let deviations: Vec<f64> = samples.iter().map(|sample| (sample - us).abs()).collect();
        let error_us = SCALE * median(&deviations) / (samples.len() as f64).sqrt();
        Self {
            us,
            error_us: if samples.len() < TRUSTED_SAMPLES {
                error_us.max(0.01 * us)
            } else {
                error_us
            },
        }
    }

    /// Whether this is faster than `other` by more than the noise, and by at least `margin` of it.
    pub fn beats(self, other: Self, margin: f64) -> bool {
        // Wide, because the faster one was picked as the luckiest of several.
        const STANDARD_ERRORS: f64 = 4.0;
        other.us - self.us
            > (STANDARD_ERRORS * self.error_us.hypot(other.error_us)).max(margin * other.us)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outliers_move_no_estimate() {
        let samples = [10.0, 10.2, 9.8, 10.1, 9.9, 500.0, 10.0, 10.0];
        assert_eq!(Estimate::of(&samples).us, 10.0);
        assert!(Estimate::of(&samples).error_us < 0.1);
        assert!((trimmed_mean(&samples) - 10.025).abs() < 1e-9);
    }

    #[test]
    fn a_gap_counts_only_beyond_the_noise() {
        let at = |us, error_us| Estimate { us, error_us };
        assert!(at(90.0, 1.0).beats(at(100.0, 1.0), 0.01));
        assert!(!at(90.0, 3.0).beats(at(100.0, 3.0), 0.01));
        assert!(!at(99.5, 0.0).beats(at(100.0, 0.0), 0.01));
    }
}
