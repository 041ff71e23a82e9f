use std::sync::Arc;

use tuner_runtime::cudarc::driver::CudaStream;

use crate::adam::{Kernel, Shape, Step};
use crate::buffer::Buffer;
use crate::table::{Table, Yardstick};
use crate::{Result, timer};

const STEP: Step = Step {
    rate: 1e-2,
    betas: [0.9, 0.999],
    eps: 1e-8,
    decay: 0.1,
    corrections: [1.5, 100.0],
};

/// The new weight, mean and variance.
fn reference([weight, mean, variance]: [f64; 3], gradient: f64) -> [f64; 3] {
    let [rate, eps, decay] = [STEP.rate, STEP.eps, STEP.decay].map(f64::from);
    let (betas, corrections) = (STEP.betas.map(f64::from), STEP.corrections.map(f64::from));
    let mean = betas[0] * mean + (1.0 - betas[0]) * gradient;
    let variance = betas[1] * variance + (1.0 - betas[1]) * gradient * gradient;
    let change = mean * corrections[0] / ((variance * corrections[1]).sqrt() + eps);
    [
        weight * (1.0 - rate * decay) - rate * change,
        mean,
        variance,
    ]
}

pub fn run(stream: &Arc<CudaStream>, table: &mut Table) -> Result {
    let kernels = [
        Kernel::load_default(stream.context())?,
        Kernel::load(stream.context())?,
    ];
    for n in [16_777_216, 45_088_768] {
        let shape = Shape { n };
        let random = |seed, low| Buffer::<f32>::random(stream, n, seed, [low, 1.0]);
        let mut state = [random(1, -1.0)?, random(2, -1.0)?, random(3, 0.1)?];
        let gradients = random(4, -1.0)?;
        let mut graphs = Vec::new();
        for kernel in &kernels {
            let launch = |state: &mut [Buffer<f32>; 3]| {
                let [w, m, v] = &mut state.each_mut().map(Buffer::view_mut);
                // SAFETY: tuner.toml describes the kernel, and the launcher checks the buffers.
                Ok(unsafe { kernel.launch(stream, shape, w, m, v, &gradients.view(), STEP) }?)
            };
            state.iter_mut().try_for_each(Buffer::reset)?;
            launch(&mut state)?;
            let updated = |i| {
                reference(
                    state.each_ref().map(|part| part.initial(i)),
                    gradients.initial(i),
                )
            };
            for (index, part) in state.iter().enumerate() {
                let want = |start| (start..start + 1024).map(|i| updated(i)[index]).collect();
                part.check(1024, [1e-5, 1e-6], want)?;
            }
            graphs.push(timer::record(stream, || launch(&mut state))?);
        }
        let choice = kernels[1].choice(shape)?;
        table.add("adam", &[n], choice, &graphs, Yardstick::Copy(n * 28))?;
    }
    Ok(())
}
