//! Runs a Triton kernel at several sizes of its range, checks it, and times a launch on the host.

use std::time::Instant;

use half::f16;
use half::slice::{HalfBitsSliceExt, HalfFloatSliceExt};
use tuner_runtime::cudarc::driver::{CudaSlice, DevicePtr};

tuner_runtime::include_tuned!();

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const N: usize = 4096;
const K: usize = 4096;
const SIZES: [usize; 5] = [1, 48, 300, 1024, 4096];

/// Few enough launches that the driver's queue holds them, so that none waits for the GPU.
const BATCH: u32 = 200;
const ROUNDS: usize = 25;

fn main() -> Result {
    let context = match tuner_runtime::cuda_context(0) {
        Ok(context) => context,
        Err(why) => {
            println!("GPU: skipped. {why}");
            return Ok(());
        }
    };
    let kernel = linear::Kernel::load(&context)?;
    let stream = context.default_stream();
    let most = SIZES[SIZES.len() - 1];
    let (x, w, bias) = (data(most * K, 13), data(N * K, 11), data(N, 7));

    // cudarc knows `f16` only under a feature of its own, so the buffers hold bits.
    let upload = |values: &[f16]| stream.clone_htod(values.reinterpret_cast());
    let y = stream.alloc_zeros::<u16>(most * N)?;
    let buffers = [&y, &upload(&x)?, &upload(&w)?, &upload(&bias)?];
    let addresses = buffers.map(|buffer: &CudaSlice<u16>| buffer.device_ptr(&stream).0);
    let shape = |m| linear::Shape { m, n: N, k: K };
    let launch = |m| {
        let [y, x, w, bias] = addresses;
        // SAFETY: tuner.toml describes the kernel, and the buffers are long enough for each size.
        unsafe { kernel.launch_raw(stream.cu_stream().cast(), shape(m), y, x, w, bias) }
    };

    for m in SIZES {
        launch(m)?;
        let bits = stream.clone_dtoh(&y.slice(..m * N))?;
        check(bits.reinterpret_cast(), &x, &w, &bias)?;
        println!(
            "m = {m:4}: {}: it matches the CPU",
            kernel.choice(shape(m))?
        );
    }

    let mut times = [0.0; ROUNDS];
    for time in &mut times {
        stream.synchronize()?;
        let start = Instant::now();
        (0..BATCH).try_for_each(|_| launch(1))?;
        *time = (start.elapsed() / BATCH).as_secs_f64() * 1e6;
    }
    stream.synchronize()?;
    times.sort_by(f64::total_cmp);
    println!("host µs for a launch: {:.2}", times[ROUNDS / 2]);
    Ok(())
}

/// Values around zero, in no order that a tile's size would match.
fn data(len: usize, levels: usize) -> Vec<f16> {
    let level = |level: usize| f16::from_f32((level as f32 - (levels / 2) as f32) / 16.0);
    let values = Vec::from_iter((0..levels).map(level));
    (0..len).map(|i| values[(i ^ i >> 7) % levels]).collect()
}

/// Compares elements from all over `y`, from its last one down.
fn check(y: &[f16], x: &[f16], w: &[f16], bias: &[f16]) -> Result {
    for at in (0..y.len()).rev().step_by((y.len() / 500) | 1) {
        let (row, column) = (at / N, at % N);
        let pairs = x[row * K..][..K].iter().zip(&w[column * K..]);
        let sum: f32 = pairs.map(|(x, w)| x.to_f32() * w.to_f32()).sum();
        let want = (sum + bias[column].to_f32()).max(0.0);
        let is_close = (y[at].to_f32() - want).abs() <= 2e-3 * (1.0 + want);
        if !is_close {
            return Err(format!("element ({row}, {column}) is wrong").into());
        }
    }
    Ok(())
}
