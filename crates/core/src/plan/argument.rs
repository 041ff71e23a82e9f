//! A kernel's arguments, and the data that they hold in tuning.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::expr::Expr;

/// The most bytes that one buffer may hold.
pub const MAX_BUFFER_BYTES: u64 = 64 << 30;

/// One argument.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Arg {
    /// Its name as written.
    pub name: String,
    /// What it is.
    pub kind: ArgKind,
}

/// The kinds of argument.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ArgKind {
    /// A pointer.
    Buffer(Buffer),
    /// A scalar that the launcher computes. It must fit its type.
    Computed {
        /// Its type.
        element: Element,
        /// Its value.
        value: Expr,
    },
    /// A scalar that is always the same, such as `value = 1e-5`.
    Constant {
        /// Its type.
        element: Element,
        /// Its little-endian bytes.
        bytes: Vec<u8>,
    },
    /// A scalar or struct that the caller passes.
    Given {
        /// Its type.
        ty: ValueType,
        /// Its bytes in tuning, laid out as in C.
        sample: Vec<u8>,
    },
}

/// An array in the device's memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Buffer {
    /// The type of its elements.
    pub element: Element,
    /// How many there are; it uses no parameter. `None` is an `Option` that is null in tuning.
    pub len: Option<Expr>,
    /// Whether the caller may pass null.
    pub optional: bool,
    /// The alignment that the launcher demands, in bytes: a power of two, at most 256.
    pub align: u32,
    /// What it holds before a run. `None` is a pure output, which is poisoned instead.
    pub fill: Option<Fill>,
    /// How it is checked. `None` is an input, which must not change.
    pub output: Option<Output>,
    /// Whether the kernel gets a table of every rank's pointer to it, in place of its own pointer.
    pub peers: bool,
    /// Whether it is an output whose content means nothing: filled before a check, never compared.
    pub scratch: bool,
}

/// How an output is checked: `|got - want| <= atol + rtol * |want|`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Output {
    /// Relative tolerance, if the spec sets it.
    pub rtol: Option<f64>,
    /// Absolute tolerance, if the spec sets it. Otherwise it follows the size of the right answer.
    pub atol: Option<f64>,
    /// The right answer, in place of the reference's.
    pub expected: Option<DataFile>,
    /// Whether the reference may leave elements unwritten.
    pub partial: bool,
    /// Whether the reference may hold NaN or infinity.
    pub nonfinite: bool,
    /// Whether the right answer is meant to be all zeros.
    pub zeros: bool,
}

impl Output {
    /// `rtol` and `atol` for values near 1. The defaults are loose enough for floats summed in
    /// another order, and exact for integers. Keys hold these, so they never change.
    pub fn nominal_tolerances(&self, element: Element) -> (f64, f64) {
        let (rtol, atol) = match element {
            Element::F64 => (1e-9, 1e-11),
            Element::F32 => (1e-4, 1e-5),
            Element::F16 => (4e-3, 1e-3),
            Element::Bf16 => (3.2e-2, 8e-3),
            _ => (0.0, 0.0),
        };
        (self.rtol.unwrap_or(rtol), self.atol.unwrap_or(atol))
    }
}

/// What a buffer holds before a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fill {
    /// The spec gives none: seeded floats in `[-1, 1)`, and in other ranges to confirm a winner.
    Unspecified,
    /// One element, as little-endian bytes, throughout.
    Constant(Vec<u8>),
    /// Seeded floats in `[low, high)`.
    UniformFloat(f64, f64),
    /// Seeded integers in `[low, high)`. The bounds use no parameter.
    UniformInt(Expr, Expr),
    /// A function of `i`, the shape and the device.
    Expr(Expr),
    /// All elements, as little-endian bytes.
    Literal(Vec<u8>),
    /// All elements, from a file.
    File(DataFile),
}

/// Little-endian elements of the buffer's own type, from `offset` to the end of a file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DataFile {
    /// The file, relative to the package's folder unless absolute.
    pub path: PathBuf,
    /// Where its elements start.
    pub offset: u64,
    /// How many bytes they take.
    pub bytes: u64,
    /// The digest of those bytes.
    pub digest: String,
}

/// A type that is passed by value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ValueType {
    /// A number or `bool`.
    Scalar(Element),
    /// `[T; N]`, as a struct's field.
    Array(Box<ValueType>, usize),
    /// A `[struct.NAME]` table: its name and fields.
    Struct(String, Vec<(String, ValueType)>),
}

impl ValueType {
    /// Its alignment in C.
    pub fn align(&self) -> usize {
        match self {
            Self::Scalar(element) => element.size(),
            Self::Array(item, _) => item.align(),
            Self::Struct(_, fields) => fields.iter().map(|(_, ty)| ty.align()).max().unwrap_or(1),
        }
    }

    /// Its size in C, with padding.
    pub fn size(&self) -> usize {
        match self {
            Self::Scalar(element) => element.size(),
            Self::Array(item, count) => item.size() * count,
            Self::Struct(_, fields) => fields
                .iter()
                .fold(0, |end: usize, (_, ty)| {
                    end.next_multiple_of(ty.align()) + ty.size()
                })
                .next_multiple_of(self.align()),
        }
    }
}

/// A type of scalar or of a buffer's elements. `usize` and `isize` have 64 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "named after Rust's types")]
pub enum Element {
    Bool,
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    U64,
    I64,
    Usize,
    Isize,
    F16,
    Bf16,
    F32,
    F64,
}

impl Element {
    /// Every type, with Rust's spelling of it.
    pub const NAMES: [(Self, &str); 15] = [
        (Self::Bool, "bool"),
        (Self::U8, "u8"),
        (Self::I8, "i8"),
        (Self::U16, "u16"),
        (Self::I16, "i16"),
        (Self::U32, "u32"),
        (Self::I32, "i32"),
        (Self::U64, "u64"),
        (Self::I64, "i64"),
        (Self::Usize, "usize"),
        (Self::Isize, "isize"),
        (Self::F16, "f16"),
        (Self::Bf16, "bf16"),
        (Self::F32, "f32"),
        (Self::F64, "f64"),
    ];

    /// Rust's spelling.
    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].1
    }

    /// Its size in bytes, which is its alignment too.
    pub fn size(self) -> usize {
        match self {
            Self::Bool | Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 | Self::F16 | Self::Bf16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::Usize | Self::Isize | Self::F64 => 8,
        }
    }

    /// Whether it is a floating-point type.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16 | Self::F32 | Self::F64)
    }

    /// Whether it is an integer type with negative values.
    pub fn is_signed(self) -> bool {
        matches!(
            self,
            Self::I8 | Self::I16 | Self::I32 | Self::I64 | Self::Isize
        )
    }

    /// The little-endian bytes of `value`, if it fits. A computed scalar is never 16-bit float.
    pub fn encode(self, value: i64) -> Option<Vec<u8>> {
        let bits = 8 * self.size() as u32;
        let range = match self {
            Self::F16 | Self::Bf16 => return None,
            Self::F32 => return Some((value as f32).to_le_bytes().to_vec()),
            Self::F64 => return Some((value as f64).to_le_bytes().to_vec()),
            Self::Bool => 0..2,
            _ if self.is_signed() => -(1i128 << (bits - 1))..1 << (bits - 1),
            _ => 0..1 << bits,
        };
        range
            .contains(&value.into())
            .then(|| value.to_le_bytes()[..self.size()].to_vec())
    }
}
