//! Runs a tuned operation on candle's tensors, and compares it with candle's own operations.

mod operation;

use std::time::Instant;

use candle_core::{D, Device, Result, Tensor, bail};

use operation::RmsNorm;

tuner_runtime::include_tuned!();

const EPS: f32 = 1e-5;
const LAUNCHES: u32 = 100;

fn main() -> Result<()> {
    let device = Device::new_cuda(0)?;
    let norm = RmsNorm::new(&device, EPS)?;
    println!("| Shape | candle's operations, µs | Tuned, µs | Config |\n|---|--:|--:|---|");
    for (rows, cols) in [(1, 4096), (777, 1024), (8192, 4096), (30000, 128)] {
        // Without its first row, the tensor starts in the middle of its storage.
        let x = Tensor::randn(0f32, 1.0, (rows + 1, cols), &device)?.narrow(0, 1, rows)?;
        let weight = Tensor::randn(0f32, 1.0, cols, &device)?;
        let (tuned, plain) = (|| norm.forward(&x, &weight), || composed(&x, &weight));

        let is_near = (tuned()? - plain()?)?.abs()?.le(1e-4)?;
        if is_near.min_all()?.to_scalar::<u8>()? == 0 {
            bail!("at {rows} × {cols}, the result differs from candle's")
        }
        let (before, after) = (time(&device, plain)?, time(&device, tuned)?);
        let choice = norm.choice(rows, cols)?;
        println!("| {rows} × {cols} | {before:.1} | {after:.1} | {choice} |");
    }
    Ok(())
}

/// The same result from candle's own operations.
fn composed(x: &Tensor, weight: &Tensor) -> Result<Tensor> {
    let root = (x.sqr()?.mean_keepdim(D::Minus1)? + f64::from(EPS))?.sqrt()?;
    x.broadcast_div(&root)?.broadcast_mul(weight)
}

/// The mean time of an operation in microseconds, with its allocations.
fn time(device: &Device, operation: impl Fn() -> Result<Tensor>) -> Result<f64> {
    device.synchronize()?;
    let start = Instant::now();
    for _ in 0..LAUNCHES {
        operation()?;
    }
    device.synchronize()?;
    Ok(start.elapsed().as_secs_f64() * 1e6 / f64::from(LAUNCHES))
}
