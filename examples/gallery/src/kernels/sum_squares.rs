use std::sync::Arc;

use tuner_runtime::cudarc::driver::CudaStream;

use crate::buffer::{Buffer, PERIOD};
use crate::sum_squares::{Kernel, Shape};
use crate::table::{Table, Yardstick};
use crate::{Result, timer};

pub fn run(stream: &Arc<CudaStream>, table: &mut Table) -> Result {
    let kernels = [
        Kernel::load_default(stream.context())?,
        Kernel::load(stream.context())?,
    ];
    for n in [45_088_768, 131_072_000] {
        let shape = Shape { n };
        let x = Buffer::<f32>::random(stream, n, 1, [-1.0, 1.0])?;
        let mut total = Buffer::<f32>::filled(stream, 1, 0.0)?;
        let sum_of_first = |count| (0..count).map(|i| x.initial(i).powi(2)).sum::<f64>();
        let reference = sum_of_first(PERIOD) * (n / PERIOD) as f64 + sum_of_first(n % PERIOD);
        let mut graphs = Vec::new();
        for kernel in &kernels {
            let launch = |total: &mut Buffer<f32>| {
                // SAFETY: tuner.toml describes the kernel, and the launcher checks the buffers.
                Ok(unsafe { kernel.launch(stream, shape, &mut total.view_mut(), &x.view()) }?)
            };
            total.reset()?;
            launch(&mut total)?;
            total.check(1, [2e-5, 0.0], |_| vec![reference])?;
            graphs.push(timer::record(stream, || launch(&mut total))?);
        }
        let choice = kernels[1].choice(shape)?;
        table.add("sum_squares", &[n], choice, &graphs, Yardstick::Copy(n * 4))?;
    }
    Ok(())
}
