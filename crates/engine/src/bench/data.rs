//! What buffers hold before a run, beyond what the spec says: other inputs, and poison in outputs.

use std::fmt;

use serde::{Deserialize, Serialize};
use tuner_core::plan::Element;

/// Inputs on which a winner is confirmed. All but the reseeded ones change only inputs that have no
/// `fill`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum DataSet {
    /// The second half of every random fill, from another seed.
    HalfReseeded,
    /// Every random fill, from another seed.
    Reseeded,
    /// Values from -1 to just below 0.
    Negative,
    /// Values from just above 0 to 1.
    Positive,
    /// The usual values times this.
    Large(f64),
    /// Values from minus this to a quarter of that.
    LargeNegative(f64),
}

impl DataSet {
    /// Whether its values are in the same ranges as the usual ones.
    pub fn is_reseeded(self) -> bool {
        matches!(self, Self::HalfReseeded | Self::Reseeded)
    }
}

impl fmt::Display for DataSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::HalfReseeded | Self::Reseeded => {
                f.write_str("other random inputs in the same buffers")
            }
            Self::Negative => f.write_str("inputs that are all negative"),
            Self::Positive => f.write_str("inputs that are all positive"),
            Self::Large(most) => write!(f, "inputs between -{most} and {most}"),
            Self::LargeNegative(most) => write!(f, "inputs between -{most} and -{}", most / 4.0),
        }
    }
}

/// What an output that has no `fill` holds before a run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Poison {
    /// A NaN that no arithmetic makes, or an odd pattern of bits in an integer. Every trial uses it.
    Nan,
    /// Nearly the largest value.
    Large,
    /// Nearly the most negative value.
    Small,
    /// Zero.
    Zero,
    /// A value like a real result.
    Ordinary,
}

impl Poison {
    /// Its bits in one element.
    pub fn bits(self, element: Element) -> u64 {
        let all = u64::MAX >> (64 - 8 * element.size());
        let sign = all ^ all >> 1;
        let [nan, large, ordinary] = match element {
            Element::F16 => [0x7da5, 0x7800, 0x3900],
            Element::Bf16 => [0x7fa5, 0x7e00, 0x3f20],
            Element::F32 => [0x7fa5_a5a5, 0x7e00_0000, 0x3f20_0000],
            Element::F64 => [0x7ff5_a5a5_a5a5_a5a5, 0x7fc0 << 48, 0x3fe4 << 48],
            Element::F8E4M3 => [0xff, 0x78, 0x32],
            Element::F8E5M2 => [0x7d, 0x78, 0x39],
            Element::Bool => [0xa5, 1, 1],
            _ => [
                0xa5a5_a5a5_a5a5_a5a5 & all,
                all >> u32::from(element.is_signed()),
                1,
            ],
        };
        match self {
            Self::Nan => nan,
            Self::Large => large,
            Self::Small if element.is_float() => sign | large,
            Self::Small if element.is_signed() => sign,
            Self::Small | Self::Zero => 0,
            Self::Ordinary => ordinary,
        }
    }
}

impl fmt::Display for Poison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Nan => "NaN",
            Self::Large => "large values",
            Self::Small => "the lowest values",
            Self::Zero => "zeros",
            Self::Ordinary => "ordinary values",
        })
    }
}
