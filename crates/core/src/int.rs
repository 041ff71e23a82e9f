//! The arithmetic of expressions, shared by the tuner and generated code so that the two agree.

use std::ops;

/// A 64-bit integer, or the reason why there is none.
///
/// A failure spreads to all that uses it, except through an operand that C would not evaluate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Int(Result<i64, IntError>);

/// Why an expression has no value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IntError {
    /// The result does not fit in 64 bits.
    Overflow,
    /// A divisor is zero.
    DivisionByZero,
    /// A shift count is outside 0 to 63.
    BadShift,
}

impl std::fmt::Display for IntError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Overflow => "overflow of a 64-bit integer",
            Self::DivisionByZero => "division by zero",
            Self::BadShift => "a shift by a count outside 0 to 63",
        })
    }
}

impl From<i64> for Int {
    #[inline]
    fn from(value: i64) -> Self {
        Self(Ok(value))
    }
}

impl From<usize> for Int {
    #[inline]
    fn from(value: usize) -> Self {
        Self(fits(i64::try_from(value).ok()))
    }
}

impl From<bool> for Int {
    #[inline]
    fn from(value: bool) -> Self {
        Self(Ok(value.into()))
    }
}

#[inline]
fn fits(value: Option<i64>) -> Result<i64, IntError> {
    value.ok_or(IntError::Overflow)
}

#[inline]
fn divisor(value: i64) -> Result<i64, IntError> {
    if value == 0 {
        Err(IntError::DivisionByZero)
    } else {
        Ok(value)
    }
}

#[inline]
fn shift_count(count: i64) -> Result<u32, IntError> {
    if (0..64).contains(&count) {
        Ok(count as u32)
    } else {
        Err(IntError::BadShift)
    }
}

/// Operations of two operands, which fail if either has.
macro_rules! strict {
    ($($(#[$doc:meta])* $vis:vis fn $name:ident($rhs:ty) = |$a:ident, $b:ident| $body:expr;)*) => {$(
        $(#[$doc])*
        #[inline]
        $vis fn $name(self, other: $rhs) -> Self {
            let apply = |$a: i64, $b: i64| $body;
            match (self.0, Operand::int(other).0) {
                (Ok(a), Ok(b)) => Self(apply(a, b)),
                (Err(error), _) | (_, Err(error)) => Self(Err(error)),
            }
        }
    )*};
}

/// A right-hand operand: an [`Int`], or a plain literal.
pub trait Operand {
    /// The operand as an [`Int`].
    fn int(self) -> Int;
}

impl Operand for Int {
    #[inline]
    fn int(self) -> Int {
        self
    }
}

impl Operand for i64 {
    #[inline]
    fn int(self) -> Int {
        Int::new(self)
    }
}

impl Int {
    /// Wraps a value.
    #[inline]
    pub const fn new(value: i64) -> Self {
        Self(Ok(value))
    }

    /// The value, or why there is none.
    #[inline]
    pub fn get(self) -> Result<i64, IntError> {
        self.0
    }

    /// Whether it has a value, and that is not 0.
    #[inline]
    pub fn holds(self) -> bool {
        !matches!(self.0, Ok(0) | Err(_))
    }

    strict! {
        /// `a == b`
        pub fn equals(impl Operand) = |a, b| Ok((a == b).into());
        /// `a != b`
        pub fn differs(impl Operand) = |a, b| Ok((a != b).into());
        /// `a < b`
        pub fn below(impl Operand) = |a, b| Ok((a < b).into());
        /// `a <= b`
        pub fn at_most(impl Operand) = |a, b| Ok((a <= b).into());
        /// `a > b`
        pub fn above(impl Operand) = |a, b| Ok((a > b).into());
        /// `a >= b`
        pub fn at_least(impl Operand) = |a, b| Ok((a >= b).into());
        /// `min(a, b)`
        pub fn min(impl Operand) = |a, b| Ok(a.min(b));
        /// `max(a, b)`
        pub fn max(impl Operand) = |a, b| Ok(a.max(b));
        /// `a / b`, rounded up.
        pub fn ceil_div(impl Operand) = |a, b| {
            let quotient = fits(a.checked_div(divisor(b)?))?;
            Ok(quotient + i64::from(a % b != 0 && (a < 0) == (b < 0)))
        };
    }

    /// `self ? then : otherwise`
    #[inline]
    pub fn select(self, then: impl Operand, otherwise: impl Operand) -> Self {
        match self.0 {
            Ok(0) => otherwise.int(),
            Ok(_) => then.int(),
            Err(_) => self,
        }
    }

    /// `self && other`
    #[inline]
    pub fn and(self, other: impl Operand) -> Self {
        self.select(other.int().differs(0), 0)
    }

    /// `self || other`
    #[inline]
    pub fn or(self, other: impl Operand) -> Self {
        self.select(1, other.int().differs(0))
    }

    /// The least power of two that is not below the value.
    #[inline]
    pub fn next_pow2(self) -> Self {
        Self(
            self.0
                .and_then(|a| fits((a.max(1) as u64).next_power_of_two().try_into().ok())),
        )
    }
}

macro_rules! operators {
    ($($trait:ident::$name:ident = |$a:ident, $b:ident| $body:expr;)*) => {$(
        impl<T: Operand> ops::$trait<T> for Int {
            type Output = Int;
            strict! { fn $name(T) = |$a, $b| $body; }
        }
    )*};
}

operators! {
    Add::add = |a, b| fits(a.checked_add(b));
    Sub::sub = |a, b| fits(a.checked_sub(b));
    Mul::mul = |a, b| fits(a.checked_mul(b));
    Div::div = |a, b| fits(a.checked_div(divisor(b)?));
    Rem::rem = |a, b| fits(a.checked_rem(divisor(b)?));
    BitAnd::bitand = |a, b| Ok(a & b);
    BitOr::bitor = |a, b| Ok(a | b);
    BitXor::bitxor = |a, b| Ok(a ^ b);
    Shl::shl = |a, b| fits((i128::from(a) << shift_count(b)?).try_into().ok());
    Shr::shr = |a, b| Ok(a >> shift_count(b)?);
}

impl ops::Neg for Int {
    type Output = Int;
    #[inline]
    fn neg(self) -> Int {
        Int::new(0) - self
    }
}

/// C's `~`. Its `!` is `equals(0)`.
impl ops::Not for Int {
    type Output = Int;
    #[inline]
    fn not(self) -> Int {
        self ^ -1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failures_spread_only_through_operands_that_c_evaluates() {
        let broken = Int::new(1) / 0;
        assert_eq!(Int::new(0).and(broken).get(), Ok(0));
        assert_eq!(Int::new(7).or(broken).get(), Ok(1));
        assert_eq!(Int::new(1).select(5, broken).get(), Ok(5));
        assert_eq!(Int::new(1).and(broken).get(), Err(IntError::DivisionByZero));
        assert_eq!((broken * Int::new(0)).get(), Err(IntError::DivisionByZero));
    }

    #[test]
    fn edges_are_errors_and_not_wrapped() {
        assert_eq!((Int::new(i64::MIN) / -1).get(), Err(IntError::Overflow));
        assert_eq!((Int::new(1) << 63).get(), Err(IntError::Overflow));
        assert_eq!((Int::new(1) >> 64).get(), Err(IntError::BadShift));
        assert_eq!(
            Int::new(i64::MAX).next_pow2().get(),
            Err(IntError::Overflow)
        );
        assert_eq!(Int::from(usize::MAX).get(), Err(IntError::Overflow));
    }

    #[test]
    fn ceil_div_rounds_up_for_either_sign() {
        for (a, b, want) in [(7, 2, 4), (8, 2, 4), (-7, 2, -3), (-7, -2, 4), (0, 5, 0)] {
            assert_eq!(Int::new(a).ceil_div(b).get(), Ok(want));
        }
    }
}
