//! The types of scalars, structs and the elements of buffers.

use serde::{Deserialize, Serialize};

/// A type that is passed by value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ValueType {
    /// A number or `bool`.
    Scalar(Element),
    /// A pointer, as a struct's field or a function's parameter.
    Pointer,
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
            Self::Pointer => 8,
            Self::Array(item, _) => item.align(),
            Self::Struct(_, fields) => fields.iter().map(|(_, ty)| ty.align()).max().unwrap_or(1),
        }
    }

    /// Its size in C, with padding.
    pub fn size(&self) -> usize {
        match self {
            Self::Scalar(element) => element.size(),
            Self::Pointer => 8,
            Self::Array(item, count) => item.size() * count,
            Self::Struct(_, fields) => fields
                .iter()
                .fold(0, |end: usize, (_, ty)| {
                    end.next_multiple_of(ty.align()) + ty.size()
                })
                .next_multiple_of(self.align()),
        }
    }

    /// A struct's fields, each with its offset. Any other type has none.
    pub fn fields(&self) -> impl Iterator<Item = (usize, &str, &Self)> {
        let fields = match self {
            Self::Struct(_, fields) => &fields[..],
            _ => &[],
        };
        fields.iter().scan(0, |end: &mut usize, (name, ty)| {
            let offset = end.next_multiple_of(ty.align());
            *end = offset + ty.size();
            Some((offset, name.as_str(), ty))
        })
    }

    /// Whether it is a pointer, or holds one.
    pub fn has_pointers(&self) -> bool {
        match self {
            Self::Pointer => true,
            Self::Array(item, _) => item.has_pointers(),
            _ => self.fields().any(|(.., ty)| ty.has_pointers()),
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
    F8E4M3,
    F8E5M2,
}

impl Element {
    /// Every type, with its name in tuner.toml.
    pub const NAMES: [(Self, &str); 17] = [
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
        (Self::F8E4M3, "f8e4m3"),
        (Self::F8E5M2, "f8e5m2"),
    ];

    /// Its name in tuner.toml.
    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].1
    }

    /// Its size in bytes, which is its alignment too.
    pub fn size(self) -> usize {
        match self {
            Self::Bool | Self::U8 | Self::I8 | Self::F8E4M3 | Self::F8E5M2 => 1,
            Self::U16 | Self::I16 | Self::F16 | Self::Bf16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::Usize | Self::Isize | Self::F64 => 8,
        }
    }

    /// Whether it is a floating-point type.
    pub fn is_float(self) -> bool {
        self.is_narrow_float() || matches!(self, Self::F32 | Self::F64)
    }

    /// Whether it is a float of 8 or 16 bits, which neither C nor Rust has built in.
    pub fn is_narrow_float(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16 | Self::F8E4M3 | Self::F8E5M2)
    }

    /// Whether it is an integer type with negative values.
    pub fn is_signed(self) -> bool {
        matches!(
            self,
            Self::I8 | Self::I16 | Self::I32 | Self::I64 | Self::Isize
        )
    }

    /// The little-endian bytes of `value`, if it fits. A computed scalar is never a narrow float.
    pub fn encode(self, value: i64) -> Option<Vec<u8>> {
        let bits = 8 * self.size() as u32;
        let range = match self {
            _ if self.is_narrow_float() => return None,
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
