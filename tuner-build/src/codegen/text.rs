//! Values as Rust literals, and outside text made safe for comments.

use tuner_core::plan::{Element, Value};

/// A string literal on one line.
pub(super) fn string(text: &str) -> String {
    format!("{text:?}")
}

/// A string literal that keeps the lines of `text`. It must not be indented.
pub(super) fn lines(text: &str) -> String {
    let escape = |line: &str| {
        let literal = string(line);
        literal[1..literal.len() - 1].to_owned()
    };
    format!(
        "\"{}\"",
        text.split('\n').map(escape).collect::<Vec<_>>().join("\n")
    )
}

/// `text` as a code span on one line of a comment, where neither rustc nor rustdoc acts on it.
pub(super) fn quoted(text: &str) -> String {
    let mut span = String::from("`");
    for char in text
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
        .chars()
    {
        match char {
            '`' => span.push('\''),
            '\'' | '"' | '\\' => span.push(char),
            _ => span.extend(char.escape_debug()),
        }
    }
    span + "`"
}

/// An integer, in groups of three digits if it is long.
pub(super) fn number(value: i64) -> String {
    let mut text = value.to_string();
    if value.unsigned_abs() >= 100_000 {
        let first_digit = usize::from(value < 0);
        for at in (first_digit + 1..text.len() - 2).rev().step_by(3) {
            text.insert(at, '_');
        }
    }
    text
}

/// A time in microseconds, to the nanosecond.
pub(super) fn microseconds(time: f64) -> String {
    let rounded = (time * 1e3).round() / 1e3;
    if rounded.is_finite() {
        format!("{rounded:?}")
    } else {
        "f64::NAN".into()
    }
}

/// A parameter's value.
pub(super) fn value(value: &Value) -> String {
    match value {
        Value::Int(int) => number(*int),
        Value::Bool(flag) => flag.to_string(),
        Value::Text(text) => string(text),
    }
}

/// The Rust type of `element`.
pub(super) fn element(element: Element) -> String {
    match element {
        Element::F16 | Element::Bf16 => format!("::half::{}", element.name()),
        Element::F8E4M3 | Element::F8E5M2 => format!("::float8::{element:?}"),
        _ => element.name().into(),
    }
}

/// An expression with the size and the bits of the little-endian `bytes` of an `element`.
pub(super) fn constant(element: Element, bytes: &[u8]) -> String {
    let bits = bytes
        .iter()
        .rev()
        .fold(0, |bits: u64, &byte| bits << 8 | u64::from(byte));
    let (name, spare) = (element.name(), 64 - 8 * element.size());
    let (single, double) = (f32::from_bits(bits as u32), f64::from_bits(bits));
    match element {
        Element::Bool => (bits != 0).to_string(),
        Element::F16 | Element::Bf16 => format!("{bits:#06x}_u16"),
        Element::F8E4M3 | Element::F8E5M2 => format!("{bits:#04x}_u8"),
        Element::F32 if single.is_finite() => format!("{single:?}_f32"),
        Element::F64 if double.is_finite() => format!("{double:?}_f64"),
        Element::F32 | Element::F64 => format!("{bits:#x}_u{}", 8 * element.size()),
        _ if element.is_signed() => format!("{}_{name}", (bits << spare) as i64 >> spare),
        _ => format!("{bits}_{name}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_leave_its_comment_or_its_literal() {
        assert_eq!(quoted("a\r\n`b` \u{202e}\0"), r"`a 'b' \u{202e}\0`");
        assert_eq!(lines("\"a\\\r\n\u{2066}"), "\"\\\"a\\\\\\r\n\\u{2066}\"");
    }

    #[test]
    fn numbers_keep_their_value() {
        assert_eq!(
            [65_536, -100_000, 1_048_576].map(number),
            ["65536", "-100_000", "1_048_576"]
        );
        assert_eq!(constant(Element::I16, &(-2i16).to_le_bytes()), "-2_i16");
        assert_eq!(
            constant(Element::U64, &[0xff; 8]),
            "18446744073709551615_u64"
        );
        assert_eq!(constant(Element::F32, &1e-5f32.to_le_bytes()), "1e-5_f32");
        assert_eq!(
            constant(Element::F32, &f32::INFINITY.to_le_bytes()),
            "0x7f800000_u32"
        );
    }
}
