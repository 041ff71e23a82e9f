use std::sync::Arc;

use tuner_runtime::cudarc::driver::CudaStream;

use crate::buffer::Buffer;
use crate::softmax::{Kernel, Shape};
use crate::table::{Table, Yardstick};
use crate::{Result, timer};

pub fn run(stream: &Arc<CudaStream>, table: &mut Table) -> Result {
    let kernels = [
        Kernel::load_default(stream.context())?,
        Kernel::load(stream.context())?,
    ];
    for (rows, cols) in [(262_144, 128), (16_384, 2048), (2048, 32_000)] {
        let shape = Shape { rows, cols };
        let x = Buffer::<f32>::random(stream, rows * cols, 1, [-4.0, 4.0])?;
        let mut y = Buffer::<f32>::filled(stream, rows * cols, f64::NAN)?;
        let reference = |start| {
            let powers: Vec<_> = (start..start + cols).map(|i| x.initial(i).exp()).collect();
            let sum: f64 = powers.iter().sum();
            powers.iter().map(|power| power / sum).collect()
        };
        let mut graphs = Vec::new();
        for kernel in &kernels {
            let launch = |y: &mut Buffer<f32>| {
                // SAFETY: tuner.toml describes the kernel, and the launcher checks the buffers.
                Ok(unsafe { kernel.launch(stream, shape, &mut y.view_mut(), &x.view()) }?)
            };
            y.reset()?;
            launch(&mut y)?;
            y.check(cols, [1e-4, 0.0], reference)?;
            graphs.push(timer::record(stream, || launch(&mut y))?);
        }
        let (choice, traffic) = (kernels[1].choice(shape)?, Yardstick::Copy(rows * cols * 8));
        table.add("softmax", &[rows, cols], choice, &graphs, traffic)?;
    }
    Ok(())
}
