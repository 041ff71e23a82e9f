use std::collections::BTreeMap;
use std::sync::Arc;

use half::f16;
use tuner_runtime::cudarc::driver::{CudaGraph, CudaStream};

use crate::buffer::Buffer;
use crate::gemm::{Kernel, Shape};
use crate::table::{Table, Yardstick};
use crate::{Result, timer};

/// How many shapes the sweep draws.
const SWEPT: u32 = 120;

/// The default, which is cuBLAS, and the tuned kernel.
fn load(stream: &CudaStream) -> Result<[Kernel; 2]> {
    let context = stream.context();
    Ok([Kernel::load_default(context)?, Kernel::load(context)?])
}

/// Checks each of `kernels` at `shape`, and gives their graphs to `time`.
fn check_and_time<T>(
    stream: &Arc<CudaStream>,
    kernels: &[Kernel],
    shape @ Shape { m, n, k }: Shape,
    time: impl FnOnce(&[CudaGraph]) -> Result<T>,
) -> Result<T> {
    let a = Buffer::<f16>::random(stream, m * k, 1, [-1.0, 1.0])?;
    let b = Buffer::<f16>::random(stream, n * k, 2, [-1.0, 1.0])?;
    let mut c = Buffer::<f16>::filled(stream, m * n, f64::NAN)?;
    let mut parts = stream.alloc_zeros(kernels[0].workspace(shape)?.parts.max(1))?;
    let element = |i| {
        (0..k)
            .map(|j| a.initial(i / n * k + j) * b.initial(i % n * k + j))
            .sum()
    };
    let mut graphs = Vec::new();
    for kernel in kernels {
        let mut launch = |c: &mut Buffer<f16>| {
            let (c, a, b) = (&mut c.view_mut(), &a.view(), &b.view());
            // SAFETY: tuner.toml describes the kernel, and the launcher checks the buffers.
            Ok(unsafe { kernel.launch(stream, shape, c, a, b, &mut parts) }?)
        };
        c.reset()?;
        launch(&mut c)?;
        c.check(1, [2e-3, 2e-2], |start| vec![element(start)])?;
        graphs.push(timer::record(stream, || launch(&mut c))?);
    }
    time(&graphs)
}

pub fn run(stream: &Arc<CudaStream>, table: &mut Table) -> Result {
    let kernels = load(stream)?;
    for (m, n, k) in [(32, 4096, 4096), (256, 4096, 4096), (4096, 4096, 4096)] {
        let shape = Shape { m, n, k };
        let choice = kernels[1].choice(shape)?;
        check_and_time(stream, &kernels, shape, |graphs| {
            table.add("gemm", &[m, n, k], choice, graphs, Yardstick::Cublas)
        })?;
    }
    Ok(())
}

/// Times the tuned kernel beside cuBLAS at shapes from all over its range, and prints a table.
pub fn sweep(stream: &Arc<CudaStream>) -> Result {
    let kernels = load(stream)?;
    let mut ratios = BTreeMap::<_, Vec<_>>::new();
    for index in 0..SWEPT {
        // Multiples of an irrational number spread evenly between 0 and 1.
        let [x, y] = [0.618_034, 0.414_214].map(|step| (f64::from(index) * step).fract());
        let shape = Shape {
            m: 8192f64.powf(x) as usize,
            n: [1024, 4096, 14336][index as usize % 3],
            k: 64 * (16.0 * 8f64.powf(y)) as usize,
        };
        let ratio = check_and_time(stream, &kernels, shape, |graphs| {
            let time = || timer::compare(stream, graphs).map(|times| times[1] / times[0]);
            let mut three = [time()?, time()?, time()?];
            three.sort_by(f64::total_cmp);
            Ok(three[1])
        })?;
        let algorithm = kernels[1].choice(shape)?.config.algorithm;
        ratios.entry(algorithm).or_default().push((ratio, shape));
    }
    println!(
        "\n| gemm chose | Shapes of {SWEPT} | Least time, of cuBLAS's | Most | At |\n|---|--:|--:|--:|---|"
    );
    for (algorithm, mut ratios) in ratios {
        ratios.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (count, least) = (ratios.len(), ratios[0].0);
        let (most, Shape { m, n, k }) = ratios[count - 1];
        println!("| {algorithm} | {count} | {least:.3} | {most:.3} | {m} × {n} × {k} |");
    }
    Ok(())
}
