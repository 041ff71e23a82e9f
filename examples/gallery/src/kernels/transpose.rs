use std::sync::Arc;

use tuner_runtime::cudarc::driver::CudaStream;

use crate::buffer::Buffer;
use crate::table::{Table, Yardstick};
use crate::transpose::{Kernel, Shape};
use crate::{Result, timer};

pub fn run(stream: &Arc<CudaStream>, table: &mut Table) -> Result {
    let kernels = [
        Kernel::load_default(stream.context())?,
        Kernel::load(stream.context())?,
    ];
    for (rows, cols) in [(8192, 8192), (4096, 14_336), (2_097_152, 16)] {
        let shape = Shape { rows, cols };
        let x = Buffer::<f32>::random(stream, rows * cols, 1, [-1.0, 1.0])?;
        let mut y = Buffer::<f32>::filled(stream, rows * cols, f64::NAN)?;
        let element = |i| x.initial(i % rows * cols + i / rows);
        let mut graphs = Vec::new();
        for kernel in &kernels {
            let launch = |y: &mut Buffer<f32>| {
                // SAFETY: tuner.toml describes the kernel, and the launcher checks the buffers.
                Ok(unsafe { kernel.launch(stream, shape, &mut y.view_mut(), &x.view()) }?)
            };
            y.reset()?;
            launch(&mut y)?;
            y.check(4096, [0.0, 0.0], |start| {
                (start..start + 4096).map(element).collect()
            })?;
            graphs.push(timer::record(stream, || launch(&mut y))?);
        }
        let (choice, traffic) = (kernels[1].choice(shape)?, Yardstick::Copy(rows * cols * 8));
        table.add("transpose", &[rows, cols], choice, &graphs, traffic)?;
    }
    Ok(())
}
