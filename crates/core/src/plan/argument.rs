//! A kernel's arguments, and the data that they hold in tuning.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Element, ValueType};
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
    /// Set where the spec does not list it: the argument of which it is a field, or the size.
    pub part_of: Option<usize>,
}

impl Arg {
    /// The name by which a `call` asks for the stream.
    pub const STREAM: &str = "stream";

    /// The stream, as the compile of a `call` sees it.
    pub fn stream() -> Self {
        let (ty, sample) = (ValueType::Pointer, Vec::new());
        Self {
            name: Self::STREAM.into(),
            kind: ArgKind::Given { ty, sample },
            part_of: None,
        }
    }

    /// It as a buffer, if it is one.
    pub fn buffer(&self) -> Option<&Buffer> {
        match &self.kind {
            ArgKind::Buffer(buffer) => Some(buffer),
            _ => None,
        }
    }

    /// Whether it is a global variable, which no function takes.
    pub fn is_global(&self) -> bool {
        self.buffer().is_some_and(|buffer| buffer.global.is_some())
    }

    /// The type that a function receives it as.
    pub fn value_type(&self) -> ValueType {
        match &self.kind {
            ArgKind::Buffer(_) => ValueType::Pointer,
            ArgKind::Computed { element, .. } | ArgKind::Constant { element, .. } => {
                ValueType::Scalar(*element)
            }
            ArgKind::Given { ty, .. } | ArgKind::Built { ty, .. } => ty.clone(),
        }
    }
}

/// The kinds of argument.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(
    clippy::large_enum_variant,
    reason = "a kernel has few, and most are buffers"
)]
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
    /// A struct that the launcher builds.
    Built {
        /// Its type.
        ty: ValueType,
        /// Each field's offset, and the argument whose value it gets. None of those is built.
        /// All other bytes are zero.
        fields: Vec<(usize, usize)>,
    },
}

/// An array in the device's memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Buffer {
    /// The type of its elements. For structs it is the type of all their fields, or else `u8`.
    pub element: Element,
    /// Set if it holds structs.
    pub structs: Option<Structs>,
    /// How many elements or structs it has. Only a workspace's uses parameters. `None` is an `Option`
    /// that is null in tuning.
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
    /// Whether it is an output that is neither filled nor compared, and holds anything before a run.
    pub workspace: bool,
    /// The name of the global variable that it is, in place of an argument of any function.
    pub global: Option<String>,
}

impl Buffer {
    /// The bytes of one of the things that `len` counts.
    pub fn item_size(&self) -> usize {
        (self.structs.as_ref()).map_or(self.element.size(), |structs| structs.ty.size())
    }

    /// The fields that are filled and compared one by one, if there are any.
    pub fn fields(&self) -> &[Field] {
        self.structs.as_ref().map_or(&[], |structs| &structs.fields)
    }

    /// Its fill, or those of its fields.
    pub fn fills(&self) -> impl Iterator<Item = &Option<Fill>> {
        let own = self.fields().is_empty().then_some(&self.fill);
        self.fields().iter().map(|field| &field.fill).chain(own)
    }
}

/// The structs in a buffer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Structs {
    /// Their type.
    pub ty: ValueType,
    /// Empty if the buffer is filled and compared as a plain array of its `element`.
    pub fields: Vec<Field>,
}

/// A scalar, or an array of scalars, in each struct of a buffer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field {
    /// Its path in the struct, such as `scale` or `head.count`.
    pub name: String,
    /// Where it starts in the struct.
    pub offset: usize,
    /// The type of its values.
    pub element: Element,
    /// How many values each struct has.
    pub count: usize,
    /// As a buffer's.
    pub fill: Option<Fill>,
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
            // Neighbouring values, which a sum in another order may round to.
            Element::F8E4M3 => (0.13, 2e-3),
            Element::F8E5M2 => (0.26, 2e-5),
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
    /// All elements, each a `Constant` or an `Expr` of the shape and the device.
    List(Vec<Fill>),
    /// All elements, from a file.
    File(DataFile),
}

impl Fill {
    /// Every expression that it has.
    pub fn exprs(&self) -> Vec<&Expr> {
        match self {
            Self::UniformInt(low, high) => vec![low, high],
            Self::Expr(expr) => vec![expr],
            Self::List(items) => items.iter().flat_map(Self::exprs).collect(),
            _ => Vec::new(),
        }
    }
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
