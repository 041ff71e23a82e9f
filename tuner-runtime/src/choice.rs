//! Which config runs, and why.

use std::fmt;

use tuner_core::device::Device;
use tuner_core::select::Bound;

use crate::error::Refusal;

/// The config that a launch at some shape runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Choice<C> {
    /// The config.
    pub config: C,
    /// Where it came from.
    pub origin: Origin,
    /// Why it is [`Origin::Borrowed`] or [`Origin::Default`]; `None` for the other origins.
    pub reason: Option<Reason>,
}

impl<C: fmt::Display> fmt::Display for Choice<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.reason {
            Some(reason) => write!(f, "{} ({}: {reason})", self.config, self.origin),
            None => write!(f, "{} ({})", self.config, self.origin),
        }
    }
}

/// Where a config came from. It displays as its name in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
// A whole word, as copying the padding around a byte would double the cost of a `choice`.
#[repr(usize)]
pub enum Origin {
    /// It was tuned for this device, at this shape or for a range that holds it, even if the default
    /// won.
    Tuned,
    /// The same, from a bundle of results that ships with the package.
    Shipped,
    /// It was measured for another shape, device or compiler version.
    Borrowed,
    /// It is the default in tuner.toml.
    Default,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Tuned => "tuned",
            Self::Shipped => "shipped",
            Self::Borrowed => "borrowed",
            Self::Default => "default",
        })
    }
}

/// Why a config is borrowed, or the default. The text is made only when it is displayed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Reason(pub(crate) Why);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Why {
    Borrowed(&'static Record),
    /// The rule of this winner picks the default.
    Rule(&'static Record),
    PastBounds(&'static Record),
    NoWinner(&'static str),
    /// With the constraint that the winner breaks, if it is not a limit.
    Invalid(&'static Record, Option<&'static str>),
    Refused(&'static Record, Refusal),
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Why::Borrowed(winner) => {
                write!(f, "it was tuned {winner}")?;
                winner.write_change(f)
            }
            Why::Rule(winner) => {
                f.write_str("it is the pick of the rule that was tuned ")?;
                winner.write_device(f)?;
                winner.write_change(f)
            }
            Why::PastBounds(winner) => {
                write!(
                    f,
                    "the winner {winner} is likely to be slower than the default here"
                )
            }
            Why::NoWinner(because) => f.write_str(because),
            Why::Invalid(winner, Some(constraint)) => {
                write!(
                    f,
                    "the winner {winner} breaks the constraint `{constraint}` here"
                )
            }
            Why::Invalid(winner, None) => {
                write!(
                    f,
                    "the winner {winner} is outside the limits of a launch here"
                )
            }
            Why::Refused(winner, refusal) => {
                write!(f, "the winner {winner} was refused: {refusal}")
            }
        }
    }
}

impl fmt::Debug for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.to_string(), f)
    }
}

/// The best config that was measured for one device and shape. More fields may be added.
#[derive(Clone, Copy, Debug)]
pub struct Winner<S, C> {
    /// The name of the device.
    pub device: &'static str,
    /// The shape.
    pub shape: S,
    /// The config.
    pub config: C,
    /// Its time, in microseconds.
    pub time_us: f64,
    /// The default config's time, in microseconds.
    pub default_time_us: f64,
    #[doc(hidden)]
    pub __record: Record,
}

/// What selection knows of a [`Winner`] beyond its public fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    /// The device that it was measured on.
    pub device: &'static Device,
    /// Its shape, as text.
    pub shape: &'static str,
    /// Whether it may be reused for other shapes.
    pub reusable: bool,
    /// Which shapes those are.
    pub bounds: &'static [Bound],
    /// Where it came from.
    pub provenance: Provenance,
    /// Its index among the kernel's programs, if the build embedded one for it.
    pub program: Option<usize>,
    /// The image of that program that was measured, if it is at hand.
    pub image: Option<usize>,
}

impl Record {
    /// The choice of this winner at its own shape, on its own device.
    pub(crate) fn exact_origin(&'static self) -> (Origin, Option<Why>) {
        match self.provenance {
            Provenance::Tuned => (Origin::Tuned, None),
            Provenance::Shipped => (Origin::Shipped, None),
            Provenance::Stale(_) => (Origin::Borrowed, Some(Why::Borrowed(self))),
        }
    }

    fn write_device(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "on {}", self.device.name)?;
        // A MIG slice can have the same name as the whole GPU.
        if self.device.sm_count > 1 {
            write!(f, " with {} SMs", self.device.sm_count)?;
        }
        Ok(())
    }

    fn write_change(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.provenance {
            Provenance::Stale(change) => write!(f, "; {change}"),
            Provenance::Tuned | Provenance::Shipped => Ok(()),
        }
    }
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.shape.is_empty() {
            write!(f, "for {} ", self.shape)?;
        }
        self.write_device(f)
    }
}

/// Where a winner came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provenance {
    /// The cache.
    Tuned,
    /// A bundle.
    Shipped,
    /// Something has changed since it was measured, such as the compiler. The text says what.
    Stale(&'static str),
}
