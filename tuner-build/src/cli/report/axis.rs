//! The scales of charts.

/// Times that span more than this factor get a logarithmic axis.
const LINEAR_SPAN: f64 = 4.0;

/// A range of microseconds.
pub struct Axis {
    low: f64,
    high: f64,
    pub is_log: bool,
    /// Whether its numbers are a bare metric instead.
    pub unitless: bool,
}

impl Axis {
    /// From zero to `us`.
    pub fn up_to(us: f64) -> Self {
        Self {
            low: 0.0,
            high: us.max(1e3),
            is_log: false,
            unitless: false,
        }
    }

    /// Around at least one positive time, with a margin.
    pub fn around(times: &[f64]) -> Self {
        let low = times.iter().copied().fold(f64::INFINITY, f64::min);
        let high = times.iter().copied().fold(0.0, f64::max);
        let margin = (high / low).powf(0.04).max(1.01);
        Self {
            low: low / margin,
            high: high * margin,
            is_log: high > LINEAR_SPAN * low,
            unitless: false,
        }
    }

    /// Where `us` lies, from 0 to 100.
    pub fn percent(&self, us: f64) -> f64 {
        let part = match self.is_log {
            true => (us / self.low).ln() / (self.high / self.low).ln(),
            false => (us - self.low) / (self.high - self.low),
        };
        (part * 1e3).round() / 10.0
    }

    /// A few round times, each with its place and label.
    pub fn ticks(&self) -> Vec<(f64, String)> {
        let round = |power: i32| [1.0, 2.0, 5.0].map(|digit| digit * 10f64.powi(power));
        let mut ticks: Vec<f64> = if self.is_log {
            let decades = (self.high / self.low).log10();
            let every = match decades {
                ..1.8 => 1,
                _ => 3 * (decades / 5.0).ceil() as usize,
            };
            (-6..12).flat_map(round).step_by(every).collect()
        } else {
            let least = (self.high - self.low) / 5.5;
            let mut steps = (-9..12).flat_map(round);
            let step = steps.find(|&step| step >= least).unwrap_or(least);
            let first = (self.low / step).ceil();
            (0..6).map(|at| (first + f64::from(at)) * step).collect()
        };
        ticks.retain(|us| (self.low..=self.high).contains(us));
        let tick = |us: f64| {
            // A linear axis keeps to one unit.
            let (size, unit) = match if self.is_log { us } else { self.high } {
                _ if self.unitless => (1.0, ""),
                ..1e3 => (1.0, " µs"),
                1e3..1e6 => (1e3, " ms"),
                _ => (1e6, " s"),
            };
            (self.percent(us), format!("{}{unit}", (us / size) as f32))
        };
        ticks.into_iter().map(tick).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::Axis;

    #[test]
    fn any_range_has_a_few_short_labels() {
        for low in [0.003, 0.7, 2.1, 585.6, 3.3e6] {
            for span in [1.0, 1.003, 1.7, 3.9, 4.1, 30.0, 70.0, 1e3, 1e5] {
                let ticks = Axis::around(&[low, low * span]).ticks();
                let fits = |(at, label): &(f64, String)| {
                    (0.0..=100.0).contains(at) && label.chars().count() <= 10
                };
                assert!((2..=6).contains(&ticks.len()), "{low} {span}: {ticks:?}");
                assert!(ticks.iter().all(fits), "{low} {span}: {ticks:?}");
            }
        }
    }
}
