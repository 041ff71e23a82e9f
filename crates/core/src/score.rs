//! What tuning minimises.

use std::fmt;

use serde::{Deserialize, Serialize};

/// How good a candidate is, where less is better. It is a time, unless it is a command's metric
/// that was printed with no unit. It need not be how long the candidate ran.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Score {
    /// The number: in microseconds, if it is a time.
    pub value: f64,
    /// Whether it is a bare number.
    pub unitless: bool,
}

impl Score {
    /// A time in microseconds.
    pub const fn microseconds(value: f64) -> Self {
        Self {
            value,
            unitless: false,
        }
    }

    /// A bare number.
    pub const fn unitless(value: f64) -> Self {
        Self {
            value,
            unitless: true,
        }
    }

    /// The better of the two.
    pub fn min(self, other: Self) -> Self {
        if other.value < self.value {
            other
        } else {
            self
        }
    }

    /// The worse of the two.
    pub fn max(self, other: Self) -> Self {
        if other.value > self.value {
            other
        } else {
            self
        }
    }
}

/// Three or four digits, and a fitting unit if it is a time.
impl fmt::Display for Score {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (count, unit) = match self.value {
            ..0.001 if self.unitless => return write!(f, "{:.2e}", self.value),
            ..1.0 if self.unitless => return write!(f, "{:.5}", self.value),
            value if self.unitless => (value, ""),
            us @ ..1e3 => (us, " µs"),
            us @ 1e3..1e6 => (us / 1e3, " ms"),
            us => (us / 1e6, " s"),
        };
        write!(f, "{count:.*}{unit}", if count < 100.0 { 2 } else { 1 })
    }
}
