use std::sync::Arc;

use half::f16;
use tuner_runtime::cudarc::driver::CudaStream;

use crate::attention::{Kernel, Shape};
use crate::buffer::Buffer;
use crate::table::{Table, Yardstick};
use crate::{Result, timer};

const HEADS: usize = 32;
const DIM: usize = 128;
const SCALE: f32 = 0.088;

pub fn run(stream: &Arc<CudaStream>, table: &mut Table) -> Result {
    let kernels = [
        Kernel::load_default(stream.context())?,
        Kernel::load(stream.context())?,
    ];
    for (batch, tokens) in [(1, 30_000), (3, 5000), (48, 1000)] {
        let shape = Shape { batch, tokens };
        let (short, long) = (batch * HEADS * DIM, batch * HEADS * tokens * DIM);
        let query = Buffer::<f16>::random(stream, short, 1, [-4.0, 4.0])?;
        let keys = Buffer::<f16>::random(stream, long, 2, [-1.0, 1.0])?;
        let values = Buffer::<f16>::random(stream, long, 3, [-1.0, 1.0])?;
        let mut out = Buffer::<f16>::filled(stream, short, f64::NAN)?;
        let mut partials = stream.alloc_zeros(kernels[0].workspace(shape)?.partials)?;
        let reference = |start: usize| {
            let query = Vec::from_iter((start..start + DIM).map(|i| query.initial(i)));
            let (mut sums, mut total) = (vec![0.0; DIM], 0.0);
            for first in (0..tokens).map(|token| start * tokens + token * DIM) {
                let score: f64 = (0..DIM).map(|j| query[j] * keys.initial(first + j)).sum();
                let weight = (score * f64::from(SCALE)).exp();
                total += weight;
                (0..DIM).for_each(|j| sums[j] += weight * values.initial(first + j));
            }
            sums.iter().map(|sum| sum / total).collect()
        };
        let mut graphs = Vec::new();
        for kernel in &kernels {
            let mut launch = |out: &mut Buffer<f16>| {
                let (out, query) = (&mut out.view_mut(), &query.view());
                let (keys, values, partials) = (&keys.view(), &values.view(), &mut partials);
                // SAFETY: tuner.toml describes the kernel, and the launcher checks the buffers.
                Ok(unsafe {
                    kernel.launch(stream, shape, out, query, keys, values, partials, SCALE)
                }?)
            };
            out.reset()?;
            launch(&mut out)?;
            out.check_some(2, DIM, [2e-3, 1e-4], reference)?;
            graphs.push(timer::record(stream, || launch(&mut out))?);
        }
        let (choice, traffic) = (kernels[1].choice(shape)?, Yardstick::Copy(4 * long));
        table.add("attention", &[batch, tokens], choice, &graphs, traffic)?;
    }
    Ok(())
}
