//! Multiplies n × n matrices. The best tile depends on the CPU's registers.

/// `c = a × b`, with the widest vectors that this CPU has.
pub fn multiply<const ROWS: usize, const COLUMNS: usize>(
    c: &mut [f32],
    a: &[f32],
    b: &[f32],
    n: usize,
) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        // SAFETY: the CPU has AVX2.
        return unsafe { with_avx2::<ROWS, COLUMNS>(c, a, b, n) };
    }
    in_tiles::<ROWS, COLUMNS>(c, a, b, n);
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn with_avx2<const ROWS: usize, const COLUMNS: usize>(
    c: &mut [f32],
    a: &[f32],
    b: &[f32],
    n: usize,
) {
    in_tiles::<ROWS, COLUMNS>(c, a, b, n);
}

/// The sums of one tile of `ROWS` × `COLUMNS` stay in registers, if there are enough.
#[inline(always)]
fn in_tiles<const ROWS: usize, const COLUMNS: usize>(
    c: &mut [f32],
    a: &[f32],
    b: &[f32],
    n: usize,
) {
    for column in (0..n).step_by(COLUMNS) {
        for row in (0..n).step_by(ROWS) {
            let a: [&[f32]; ROWS] = std::array::from_fn(|i| &a[(row + i) * n..][..n]);
            let mut sums = [[0.0; COLUMNS]; ROWS];
            for k in 0..n {
                let b = &b[k * n + column..][..COLUMNS];
                for i in 0..ROWS {
                    for j in 0..COLUMNS {
                        sums[i][j] += a[i][k] * b[j];
                    }
                }
            }
            for i in 0..ROWS {
                c[(row + i) * n + column..][..COLUMNS].copy_from_slice(&sums[i]);
            }
        }
    }
}
