//! TOML literals as the bytes that a kernel reads.

use tuner_core::plan::{Element, ValueType};

use super::node::{Node, Value};
use super::problem::Parsed;

/// One element, in little-endian order.
pub(super) fn scalar(node: &Node, element: Element) -> Parsed<Vec<u8>> {
    let bits = 8 * element.size();
    let value = match element {
        Element::Bool => match node.value {
            Value::Int(_) => node.integer(0, 1)?,
            _ => node.boolean()?.into(),
        },
        _ if element.is_float() => return float(node, element),
        _ if element.is_signed() => node.integer(-(1i128 << (bits - 1)), (1 << (bits - 1)) - 1)?,
        _ => node.integer(0, (1i128 << bits) - 1)?,
    };
    Ok(value.to_le_bytes()[..element.size()].to_vec())
}

fn float(node: &Node, element: Element) -> Parsed<Vec<u8>> {
    let value = node.number()?;
    let encode = |value: f64| match element {
        Element::F16 => narrow(value, 5, 10).to_le_bytes().to_vec(),
        Element::Bf16 => narrow(value, 8, 7).to_le_bytes().to_vec(),
        Element::F8E5M2 => vec![narrow(value, 5, 2) as u8],
        Element::F8E4M3 => vec![narrow(value, 4, 3) as u8],
        Element::F32 => (value as f32).to_le_bytes().to_vec(),
        _ => value.to_le_bytes().to_vec(),
    };
    if value.is_finite() && encode(value.abs()) == encode(f64::INFINITY) {
        let message = format!("{value:e} does not fit in `{}`", element.name());
        return Err(node.problem(message, "use a smaller number, or `inf`"));
    }
    Ok(encode(value))
}

/// The nearest float that has `exponent` bits, and `mantissa` bits after the point.
fn narrow(value: f64, exponent: i32, mantissa: i32) -> u16 {
    let (bias, sign) = ((1 << (exponent - 1)) - 1, exponent + mantissa);
    // E4M3 has numbers where others have infinity, and one NaN above them.
    let (infinity, nan) = match exponent {
        4 => (0x7f, 0x7f),
        _ => ((2 * bias + 1) << mantissa, (4 * bias + 3) << (mantissa - 1)),
    };
    if value.is_nan() {
        return nan as u16;
    }
    let exponent = ((value.abs().to_bits() >> 52) as i32 - 1023).clamp(1 - bias, bias + 1);
    let units = (value.abs() * 2f64.powi(mantissa - exponent)).round_ties_even();
    // The leading one of `units`, and any carry, add to the exponent's field.
    let magnitude = f64::from((exponent + bias - 1) << mantissa) + units;
    u16::from(value.is_sign_negative()) << sign | magnitude.min(infinity.into()) as u16
}

/// A list of values of the type `ty`.
pub(super) fn samples(items: &[Node], ty: &ValueType) -> Parsed<Vec<u8>> {
    let mut bytes = Vec::new();
    for item in items {
        bytes.extend(sample(item, ty)?);
    }
    Ok(bytes)
}

/// A value laid out as in C, with zeros for padding.
pub(super) fn sample(node: &Node, ty: &ValueType) -> Parsed<Vec<u8>> {
    let mut bytes = Vec::new();
    match ty {
        ValueType::Scalar(element) => return scalar(node, *element),
        ValueType::Pointer => unreachable!("a struct with a pointer has `fields`"),
        ValueType::Array(item, count) => {
            let items = node.list()?;
            if items.len() != *count {
                let message = format!("`{}` has {} items", node.key, items.len());
                return Err(node.problem(message, format!("its type has {count}")));
            }
            return samples(items, item);
        }
        ValueType::Struct(_, fields) => {
            node.only(&fields.iter().map(|(name, _)| &**name).collect::<Vec<_>>())?;
            for (name, ty) in fields {
                bytes.resize(bytes.len().next_multiple_of(ty.align()), 0);
                bytes.extend(sample(node.require(name, "...")?, ty)?);
            }
            bytes.resize(ty.size(), 0);
        }
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::narrow;

    #[test]
    fn halves_round_to_nearest_even() {
        let tiny = 2f64.powi(-24);
        for (value, bits) in [
            (0.0, 0),
            (-0.0, 0x8000),
            (1.0, 0x3c00),
            (-2.5, 0xc100),
            (0.1, 0x2e66),
            (65519.0, 0x7bff),
            (65520.0, 0x7c00),
            (f64::NEG_INFINITY, 0xfc00),
            (f64::NAN, 0x7e00),
            (tiny, 1),
            (tiny / 2.0, 0),
            (tiny * 1.5, 2),
            (tiny * 1023.5, 0x0400),
        ] {
            assert_eq!(narrow(value, 5, 10), bits, "{value}");
        }
        let e4m3 = [1.0, -0.4375, 448.0, 2f64.powi(-9), 480.0].map(|it| narrow(it, 4, 3));
        assert_eq!(e4m3, [0x38, 0xae, 0x7e, 0x01, 0x7f]);
        let e5m2 = [1.0, 57344.0, f64::INFINITY].map(|it| narrow(it, 5, 2));
        assert_eq!(e5m2, [0x3c, 0x7b, 0x7c]);
        for bits in 0..=0x7f80u16 {
            assert_eq!(
                narrow(f32::from_bits(u32::from(bits) << 16).into(), 8, 7),
                bits
            );
        }
    }
}
