//! `y = a × x`, with one warp for each row. gemv.cu is the same kernel.
#![no_std]

use core::arch::{asm, nvptx};

/// Four floats, which one instruction loads.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
struct Float4([f32; 4]);

/// A block has `WARPS` rows, and each thread keeps `UNROLL` loads in flight.
///
/// # Safety
/// The buffers must have their lengths and alignments in tuner.toml, and the constraints must hold.
pub unsafe fn gemv<const WARPS: usize, const UNROLL: usize>(
    y: *mut f32,
    a: *const f32,
    x: *const f32,
    rows: usize,
    cols: usize,
) {
    // SAFETY: these only read the thread's own place.
    let (block, thread) = unsafe { (nvptx::_block_idx_x(), nvptx::_thread_idx_x()) };
    let (warp, lane) = (thread as usize / 32, thread as usize % 32);
    let row = block as usize * WARPS + warp;
    if row >= rows {
        return;
    }
    // SAFETY: the row exists, and `cols` is a multiple of what a warp loads in one round.
    unsafe {
        let (a, x) = (a.add(row * cols).cast::<Float4>(), x.cast::<Float4>());
        let (mut sum, mut at) = (0.0, lane);
        while at < cols / 4 {
            let loaded: [_; UNROLL] = core::array::from_fn(|i| *a.add(at + 32 * i));
            for (i, Float4(a)) in loaded.into_iter().enumerate() {
                let Float4(x) = *x.add(at + 32 * i);
                sum += a[0] * x[0] + a[1] * x[1] + a[2] * x[2] + a[3] * x[3];
            }
            at += 32 * UNROLL;
        }
        for distance in [16, 8, 4, 2, 1] {
            sum += shuffle_down(sum, distance);
        }
        if lane == 0 {
            *y.add(row) = sum;
        }
    }
}

/// The `value` of the lane that is `distance` higher.
///
/// # Safety
/// All lanes of the warp must call it together.
unsafe fn shuffle_down(value: f32, distance: u32) -> f32 {
    let other;
    // SAFETY: the caller's promise.
    unsafe {
        asm!(
            "shfl.sync.down.b32 {}, {}, {}, 31, 0xffffffff;",
            out(reg32) other,
            in(reg32) value,
            in(reg32) distance,
        );
    }
    other
}
