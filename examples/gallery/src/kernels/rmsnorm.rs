use std::sync::Arc;

use tuner_runtime::cudarc::driver::CudaStream;

use crate::buffer::{Buffer, Float};
use crate::table::{Table, Yardstick};
use crate::{Result, timer};

const EPS: f32 = 1e-5;

fn reference<T: Float>(x: &Buffer<T>, weight: &Buffer<T>, start: usize, cols: usize) -> Vec<f64> {
    let row: Vec<_> = (start..start + cols).map(|i| x.initial(i)).collect();
    let mean = row.iter().map(|value| value * value).sum::<f64>() / cols as f64;
    let root = (mean + f64::from(EPS)).sqrt();
    (0..cols)
        .map(|i| row[i] / root * weight.initial(i))
        .collect()
}

/// Each variant has a module of its own, named like its element type.
macro_rules! run_variant {
    ($stream:ident, $table:ident, $variant:ident, $rtol:literal) => {{
        use crate::rmsnorm::$variant::{Kernel, Shape};
        use half::$variant as T;

        let context = $stream.context();
        let kernels = [Kernel::load_default(context)?, Kernel::load(context)?];
        for (rows, cols) in [(524_288, 128), (65_536, 1024), (8192, 8192)] {
            let shape = Shape { rows, cols };
            let x = Buffer::<T>::random($stream, rows * cols, 1, [-1.0, 1.0])?;
            let weight = Buffer::<T>::random($stream, cols, 2, [0.5, 1.5])?;
            let mut y = Buffer::<T>::filled($stream, rows * cols, f64::NAN)?;
            let mut graphs = Vec::new();
            for kernel in &kernels {
                let launch = |y: &mut Buffer<T>| {
                    let (y, x, weight) = (&mut y.view_mut(), &x.view(), &weight.view());
                    // SAFETY: tuner.toml describes the kernel, and the launcher checks the buffers.
                    Ok(unsafe { kernel.launch($stream, shape, y, x, weight, EPS) }?)
                };
                y.reset()?;
                launch(&mut y)?;
                y.check(cols, [$rtol, 1e-6], |at| reference(&x, &weight, at, cols))?;
                graphs.push(timer::record($stream, || launch(&mut y))?);
            }
            let name = concat!("rmsnorm::", stringify!($variant));
            let (choice, traffic) = (kernels[1].choice(shape)?, Yardstick::Copy(rows * cols * 4));
            $table.add(name, &[rows, cols], choice, &graphs, traffic)?;
        }
    }};
}

pub fn run(stream: &Arc<CudaStream>, table: &mut Table) -> Result {
    run_variant!(stream, table, f16, 1e-3);
    run_variant!(stream, table, bf16, 8e-3);
    Ok(())
}
