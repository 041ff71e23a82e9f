use std::sync::Arc;

use half::f16;
use tuner_runtime::cudarc::driver::CudaStream;

use crate::buffer::Buffer;
use crate::cublas::Cublas;
use crate::gemm::{Kernel, Shape};
use crate::table::{Table, Yardstick};
use crate::{Result, timer};

pub fn run(stream: &Arc<CudaStream>, table: &mut Table) -> Result {
    let kernels = [
        Kernel::load_default(stream.context())?,
        Kernel::load(stream.context())?,
    ];
    let cublas = Cublas::load(stream)?;
    for (m, n, k) in [(32, 4096, 4096), (256, 4096, 4096), (4096, 4096, 4096)] {
        let shape = Shape { m, n, k };
        let a = Buffer::<f16>::random(stream, m * k, 1, [-1.0, 1.0])?;
        let b = Buffer::<f16>::random(stream, n * k, 2, [-1.0, 1.0])?;
        let mut c = Buffer::<f16>::filled(stream, m * n, f64::NAN)?;
        let element = |i| {
            (0..k)
                .map(|j| a.initial(i / n * k + j) * b.initial(i % n * k + j))
                .sum()
        };
        let mut check_and_record = |launch: &dyn Fn(&mut Buffer<f16>) -> Result| {
            c.reset()?;
            launch(&mut c)?;
            c.check(2, [2e-3, 1e-2], |start| {
                vec![element(start), element(start + 1)]
            })?;
            timer::record(stream, || launch(&mut c))
        };
        let mut graphs = Vec::new();
        for kernel in &kernels {
            graphs.push(check_and_record(&|c| {
                // SAFETY: tuner.toml describes the kernel, and the launcher checks the buffers.
                Ok(unsafe {
                    kernel.launch(stream, shape, &mut c.view_mut(), &a.view(), &b.view())
                }?)
            })?);
        }
        let peer = cublas.as_ref().map(|cublas| {
            // SAFETY: the buffers were made with these sizes.
            check_and_record(&|c| unsafe { cublas.gemm([m, n, k], c, &a, &b) })
        });
        let (choice, peer) = (
            kernels[1].choice(shape)?,
            Yardstick::Cublas(peer.transpose()?),
        );
        table.add("gemm", &[m, n, k], choice, &graphs, peer)?;
    }
    Ok(())
}
