//! The `atol` of an output whose spec sets none. docs/spec.md describes it for users.

use tuner_core::plan::{Element, Output};

/// The size of an output's values.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scale {
    /// Nine in ten of those that are not zero are no larger.
    pub typical: f64,
    pub largest: f64,
}

impl Scale {
    /// From a `sample` of the values' sizes, and the `largest` of all.
    pub fn new(mut sample: Vec<f64>, largest: f64) -> Self {
        sample.retain(|&size| size > 0.0);
        let at = sample.len() * 9 / 10;
        let typical =
            (at < sample.len()).then(|| *sample.select_nth_unstable_by(at, f64::total_cmp).1);
        Self {
            typical: typical.unwrap_or(largest),
            largest,
        }
    }
}

/// The rounding error of a value of this `scale` that is a sum of up to `terms` inputs, with room
/// to spare.
pub fn rounding_error(element: Element, scale: Scale, terms: u64) -> f64 {
    // The share of a typical value that a short sum may be off by, and the least that the type
    // resolves. Fast arithmetic flushes the 32-bit and 64-bit subnormals to zero.
    let (share, least) = match element {
        Element::F64 => (1e-10, f64::MIN_POSITIVE),
        Element::F32 => (5e-5, f32::MIN_POSITIVE.into()),
        Element::F16 => (1e-3, 1.2e-7),
        Element::Bf16 => (8e-3, f32::MIN_POSITIVE.into()),
        Element::F8E4M3 => (6e-2, 2e-3),
        Element::F8E5M2 => (0.12, 1.6e-5),
        _ => return 0.0,
    };
    // The error of a sum grows as the root of its length. Narrow floats are summed in 32 bits.
    let growth = ((terms as f64).sqrt() / 64.0).min(100.0);
    let of_long_sum = f64::min(share, 5e-5) * growth;
    (scale.typical * share.max(of_long_sum)).max(least)
}

/// The `atol` of an `output` that sets none.
pub fn default_atol(element: Element, output: &Output, scale: Scale, terms: u64) -> f64 {
    let (rtol, nominal) = output.nominal_tolerances(element);

    // A few large values, such as a spectrum's peak, spread their rounding errors over the rest.
    let of_largest = nominal.min(4.0 * epsilon(element) * scale.largest);
    let atol = rounding_error(element, scale, terms).max(of_largest);
    match output.rtol {
        // An `rtol` that the user chose is not undone by a looser `atol`.
        Some(_) => atol.min(nominal.max(rtol * scale.typical)),
        None => atol,
    }
}

/// How far a sum of so many `terms` of one sign may drift if they are added one by one. Once the sum
/// dwarfs a term, its rounding errors no longer cancel.
pub fn drift(element: Element, scale: Scale, terms: u64) -> f64 {
    (terms as f64 * epsilon(element) / 4.0).powi(2).min(0.5) * scale.typical
}

/// The precision in which values of this type are summed.
fn epsilon(element: Element) -> f64 {
    match element {
        Element::F64 => f64::EPSILON,
        _ => f32::EPSILON.into(),
    }
}
