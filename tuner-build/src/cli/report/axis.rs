//! The scales of charts.

/// Numbers that span more than this factor get a logarithmic axis.
const LINEAR_SPAN: f64 = 4.0;

/// What the numbers of an axis are.
#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    /// Microseconds.
    Time,
    /// A command's metric.
    Bare,
    /// A field of a shape, or a product of fields.
    Size,
    /// A speed-up.
    Factor,
}

/// A range of numbers.
pub struct Axis {
    low: f64,
    high: f64,
    pub is_log: bool,
    unit: Unit,
}

impl Axis {
    /// From zero to `us`.
    pub fn up_to(us: f64) -> Self {
        Self {
            low: 0.0,
            high: us.max(1e3),
            is_log: false,
            unit: Unit::Time,
        }
    }

    /// From a positive number to a greater one.
    pub fn between(low: f64, high: f64, unit: Unit) -> Self {
        Self {
            low,
            high: high.max(low * (1.0 + f64::EPSILON)),
            is_log: high > LINEAR_SPAN * low,
            unit,
        }
    }

    /// Around at least one positive number, with a margin.
    pub fn around(values: &[f64], unit: Unit) -> Self {
        let low = values.iter().copied().fold(f64::INFINITY, f64::min);
        let high = values.iter().copied().fold(0.0, f64::max);
        let share = if unit == Unit::Size { 0.015 } else { 0.04 };
        let margin = (high / low).powf(share).max(1.01);
        Self {
            low: low / margin,
            high: high * margin,
            ..Self::between(low, high, unit)
        }
    }

    /// Where `value` lies, from 0 to 100.
    pub fn percent(&self, value: f64) -> f64 {
        let part = match self.is_log {
            true => (value / self.low).ln() / (self.high / self.low).ln(),
            false => (value - self.low) / (self.high - self.low),
        };
        (part * 1e3).round() / 10.0
    }

    /// A few round numbers, each with its place and label.
    pub fn ticks(&self) -> Vec<(f64, String)> {
        let round = |power: i32| [1.0, 2.0, 5.0].map(|digit| digit * 10f64.powi(power));
        let mut ticks: Vec<f64> = if self.is_log {
            let decades = (self.high / self.low).log10();
            let every = match decades {
                ..1.8 => 1,
                _ => 3 * (decades / 5.0).ceil() as usize,
            };
            (-6..20).flat_map(round).step_by(every).collect()
        } else {
            let least = (self.high - self.low) / if self.unit == Unit::Factor { 3.5 } else { 5.5 };
            let mut steps = (-9..20).flat_map(round);
            let step = steps.find(|&step| step >= least).unwrap_or(least);
            let first = (self.low / step).ceil();
            (0..6).map(|at| (first + f64::from(at)) * step).collect()
        };
        ticks.retain(|value| (self.low..=self.high).contains(value));
        ticks.retain(|value| self.unit != Unit::Size || value.fract() == 0.0);
        let tick = |value: f64| {
            // A linear axis keeps to one unit.
            let (size, unit) = match (self.unit, if self.is_log { value } else { self.high }) {
                (Unit::Bare, _) | (Unit::Size, ..1e4) => (1.0, ""),
                (Unit::Factor, _) => (1.0, "×"),
                (Unit::Size, ..1e6) => (1e3, "k"),
                (Unit::Size, ..1e9) => (1e6, "M"),
                (Unit::Size, ..1e12) => (1e9, "G"),
                (Unit::Size, _) => (1e12, "T"),
                (Unit::Time, ..1e3) => (1.0, " µs"),
                (Unit::Time, ..1e6) => (1e3, " ms"),
                (Unit::Time, _) => (1e6, " s"),
            };
            (
                self.percent(value),
                format!("{}{unit}", (value / size) as f32),
            )
        };
        ticks.into_iter().map(tick).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::{Axis, Unit};

    #[test]
    fn any_range_has_a_few_short_labels() {
        for low in [0.003, 0.7, 2.1, 585.6, 3.3e6] {
            for span in [1.0, 1.003, 1.7, 3.9, 4.1, 30.0, 70.0, 1e3, 1e5] {
                let ticks = Axis::around(&[low, low * span], Unit::Time).ticks();
                let fits = |(at, label): &(f64, String)| {
                    (0.0..=100.0).contains(at) && label.chars().count() <= 10
                };
                assert!((2..=6).contains(&ticks.len()), "{low} {span}: {ticks:?}");
                assert!(ticks.iter().all(fits), "{low} {span}: {ticks:?}");
            }
        }
    }
}
