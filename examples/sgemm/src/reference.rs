//! Checks a product of square, row-major matrices on the CPU, in far fewer than n³ steps.

/// The error allowed in one element of the product.
const TOLERANCE: f64 = 1e-3;

/// Seeded values in [-1, 1).
pub fn random(len: usize, seed: u64) -> Vec<f32> {
    let mut state = seed;
    let next = |_| {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        (state >> 40) as f32 / (1 << 23) as f32 - 1.0
    };
    (0..len).map(next).collect()
}

/// Checks that `c` is `a` times `b`.
pub fn check_product(n: usize, c: &[f32], a: &[f32], b: &[f32]) -> Result<(), String> {
    // One element of every row and every column, in full.
    for row in 0..n {
        let column = (row * 769 + 5) % n;
        let term = |k| f64::from(a[row * n + k]) * f64::from(b[k * n + column]);
        let (got, want) = (f64::from(c[row * n + column]), (0..n).map(term).sum());
        if !is_within(got, want, TOLERANCE) {
            return Err(format!("c[{row}][{column}] is {got}, not {want}"));
        }
    }

    // Every element, through C·x = A·(B·x) for random signs x. Rounding errors mostly cancel in
    // the sum, and a wrong element does not.
    let sign = |value: f32| f64::from(value.signum());
    let x: Vec<f64> = random(n, 3).into_iter().map(sign).collect();
    let want = multiply(a, &multiply(b, &x));
    for (row, (got, want)) in multiply(c, &x).into_iter().zip(want).enumerate() {
        if !is_within(got, want, TOLERANCE * (n as f64).sqrt()) {
            return Err(format!("row {row} of c projects to {got}, not {want}"));
        }
    }
    Ok(())
}

fn multiply(matrix: &[f32], vector: &[f64]) -> Vec<f64> {
    let dot = |row: &[f32]| row.iter().zip(vector).map(|(m, v)| f64::from(*m) * v).sum();
    matrix.chunks(vector.len()).map(dot).collect()
}

/// False for NaN.
fn is_within(got: f64, want: f64, tolerance: f64) -> bool {
    (got - want).abs() <= tolerance
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_one_wrong_element_is_found() {
        let n = 16;
        let (a, b) = (random(n * n, 1), random(n * n, 2));
        let element = |i: usize| (0..n).map(|k| a[i / n * n + k] * b[k * n + i % n]).sum();
        let c: Vec<f32> = (0..n * n).map(element).collect();
        assert_eq!(check_product(n, &c, &a, &b), Ok(()));
        for i in 0..n * n {
            for error in [0.1, f32::NAN] {
                let mut wrong = c.clone();
                wrong[i] += error;
                assert!(check_product(n, &wrong, &a, &b).is_err(), "{i}: {error}");
            }
        }
    }
}
