//! The header of NumPy's `.npy` format.

use tuner_core::plan::Element;

use super::node::Node;
use super::problem::Parsed;

/// Where the elements start in `bytes`, which must hold nothing but an array of `element`.
/// With `in_pairs` they may also be complex numbers. `node` names the file.
pub(super) fn data_offset(
    node: &Node,
    bytes: &[u8],
    element: Element,
    in_pairs: bool,
) -> Parsed<usize> {
    let name = node.text()?;
    let refuse = |what: &str, help: &str| Err(node.problem(format!("`{name}` {what}"), help));
    let parsed = split(bytes).and_then(|(offset, text)| Some((offset, Header::parse(text)?)));
    let Some((offset, header)) = parsed else {
        let help = "write it with `numpy.save`";
        return refuse("is not a .npy file of plain numbers", help);
    };

    let size = element.size();
    let kinds = match element {
        Element::Bool => "b",
        // NumPy has no bfloat16: ml_dtypes saves it as raw bytes, and others as its bits.
        Element::Bf16 => "Vu",
        Element::F8E4M3 | Element::F8E5M2 => "Vuf",
        _ if element.is_float() => "f",
        _ if element.is_signed() => "i",
        _ => "u",
    };
    let dtype = header.dtype.trim_start_matches(['<', '>', '|', '=']);
    let is_complex = in_pairs && kinds == "f" && dtype == format!("c{}", 2 * size);
    if !is_complex && !kinds.chars().any(|kind| dtype == format!("{kind}{size}")) {
        let (found, wanted) = (header.dtype, element.name());
        let what = format!("has the dtype `{found}`, not that of `{wanted}`");
        let help = match element {
            _ if kinds.len() > 1 => format!("save its bits, with `array.view('<u{size}')`"),
            _ => format!("save `array.astype('<{kinds}{size}')`, or change the `type`"),
        };
        return refuse(&what, &help);
    }
    if header.dtype.starts_with('>') && size > 1 {
        return refuse("is big-endian", &format!("save `array.astype('<{dtype}')`"));
    }
    if header.fortran && header.shape.iter().filter(|&&axis| axis > 1).count() > 1 {
        return refuse(
            "is in Fortran order",
            "save `numpy.ascontiguousarray(array)`",
        );
    }
    let axes = header.shape.iter().copied();
    let promised = axes.fold(size << u8::from(is_complex), usize::saturating_mul);
    let held = bytes.len() - offset;
    if promised != held {
        let what = format!("holds {held} bytes of data where its header promises {promised}");
        return refuse(&what, "it is damaged: save it again");
    }
    Ok(offset)
}

/// The end of the header, and its text.
fn split(bytes: &[u8]) -> Option<(usize, &str)> {
    let (start, length) = match *bytes.strip_prefix(b"\x93NUMPY")? {
        [1, _, a, b, ..] => (10, u32::from_le_bytes([a, b, 0, 0])),
        [2 | 3, _, a, b, c, d, ..] => (12, u32::from_le_bytes([a, b, c, d])),
        _ => return None,
    };
    let text = bytes[start..].get(..length as usize)?;
    Some((start + text.len(), str::from_utf8(text).ok()?))
}

struct Header<'a> {
    dtype: &'a str,
    fortran: bool,
    shape: Vec<usize>,
}

impl<'a> Header<'a> {
    /// Reads `{'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), }`.
    fn parse(text: &'a str) -> Option<Self> {
        const QUOTES: [char; 2] = ['\'', '"'];
        let field = |key: &str| Some(text.split_once(key)?.1.split_once(':')?.1.trim_start());
        let axes = field("shape")?.strip_prefix('(')?.split_once(')')?.0;
        let axes = axes
            .split(',')
            .map(str::trim)
            .filter(|axis| !axis.is_empty());
        Some(Self {
            dtype: field("descr")?.strip_prefix(QUOTES)?.split_once(QUOTES)?.0,
            fortran: field("fortran_order")?.starts_with("True"),
            shape: axes.map(|axis| axis.parse().ok()).collect::<Option<_>>()?,
        })
    }
}
