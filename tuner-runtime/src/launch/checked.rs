//! Turns the values of expressions into what a launch needs, or into the reason why it cannot.

use tuner_core::int::Int;

use crate::error::{Broken, Error, Violation};

/// A value, or what the config breaks.
pub type Checked<T> = Result<T, Violation>;

/// The value of the expression `text`.
#[inline]
pub fn value(text: &'static str, int: Int) -> Checked<i64> {
    int.get()
        .map_err(|error| Violation(Broken::Arithmetic(text, error)))
}

/// Demands that the constraint `text` holds.
#[inline]
pub fn require(text: &'static str, int: Int) -> Checked<()> {
    match value(text, int)? {
        0 => Err(Violation(Broken::Constraint(text))),
        _ => Ok(()),
    }
}

/// One axis of a launch, or its shared memory.
#[inline]
pub fn size(text: &'static str, int: Int) -> Checked<u32> {
    narrow(text, int)
}

/// The length of a workspace, or the index of a value.
#[inline]
pub fn len(text: &'static str, int: Int) -> Checked<usize> {
    narrow(text, int)
}

/// The value of `text` as a `T`.
#[inline]
pub(super) fn narrow<T: Number>(text: &'static str, int: Int) -> Checked<T> {
    let value = value(text, int)?;
    T::from_i64(value).ok_or(Violation(Broken::Range {
        text,
        value,
        ty: T::NAME,
    }))
}

/// What a string parameter stands for in an expression: its index among `values`.
#[inline]
pub fn position(values: &[&str], value: &str) -> Int {
    values
        .iter()
        .take_while(|&&other| other != value)
        .count()
        .into()
}

/// A type that a computed argument can have. None is larger than 8 bytes.
pub trait Number: Copy {
    /// Rust's spelling.
    const NAME: &'static str;

    /// `value`, if it fits.
    fn from_i64(value: i64) -> Option<Self>;
}

macro_rules! numbers {
    ($($($ty:ident)+ = |$value:ident| $convert:expr;)*) => {$($(
        impl Number for $ty {
            const NAME: &'static str = stringify!($ty);

            #[inline]
            fn from_i64($value: i64) -> Option<Self> {
                $convert
            }
        }
    )+)*};
}

numbers! {
    u8 i8 u16 i16 u32 i32 u64 usize isize = |value| value.try_into().ok();
    i64 = |value| Some(value);
    f32 f64 = |value| Some(value as Self);
    bool = |value| matches!(value, 0 | 1).then_some(value == 1);
}

impl Violation {
    pub(crate) fn in_kernel(self, kernel: &'static str) -> Error {
        Error::InvalidShape {
            kernel,
            violation: self,
        }
    }
}
