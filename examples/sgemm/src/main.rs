//! Launches the matrix product that the build tuned, checks it, and times it beside the default.

mod reference;

use std::error::Error;
use std::process::ExitCode;
use std::time::Instant;

tuner_runtime::include_tuned!();

const N: usize = 2048;
const LAUNCHES: u32 = 50;

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<(), Box<dyn Error>> {
    let context = tuner_runtime::cuda_context(0)?;
    let stream = context.default_stream();
    let shape = sgemm::Shape { n: N };
    let (host_a, host_b) = (reference::random(N * N, 1), reference::random(N * N, 2));
    let (a, b) = (stream.clone_htod(&host_a)?, stream.clone_htod(&host_b)?);

    let check_and_time = |kernel: &sgemm::Kernel| -> Result<f64, Box<dyn Error>> {
        let mut c = stream.alloc_zeros::<f32>(N * N)?;
        let mut batch = || -> Result<f64, Box<dyn Error>> {
            let start = Instant::now();
            for _ in 0..LAUNCHES {
                // SAFETY: tuner.toml describes the kernel, and the launcher checks the lengths.
                unsafe { kernel.launch(&stream, shape, &mut c, &a, &b) }?;
            }
            stream.synchronize()?;
            Ok(start.elapsed().as_secs_f64() * 1e3 / f64::from(LAUNCHES))
        };
        // The first batch brings the GPU's clock up.
        batch()?;
        let milliseconds = batch()?;
        reference::check_product(N, &stream.clone_dtoh(&c)?, &host_a, &host_b)?;
        Ok(milliseconds)
    };

    let kernel = sgemm::Kernel::load(&context)?;
    let default_ms = check_and_time(&sgemm::Kernel::load_default(&context)?)?;
    let tuned_ms = check_and_time(&kernel)?;

    let choice = kernel.choice(shape)?;
    println!("sgemm at n = {N} on {} matches the CPU", context.name()?);
    println!("  config: {}", choice.config);
    println!("  origin: {}", choice.origin);
    if let Some(reason) = choice.reason {
        println!("  reason: {reason}");
    }
    let gain = default_ms / tuned_ms;
    println!("  default {default_ms:.3} ms, tuned {tuned_ms:.3} ms: {gain:.2}× as fast");
    Ok(())
}
