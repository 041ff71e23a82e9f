//! Launches the kernels that the build tuned, checks them, and times them beside their defaults.

use std::fmt::Display;
use std::time::{Duration, Instant};

use tuner_runtime::Choice;

tuner_runtime::include_tuned!();

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> Result {
    in_rust()?;
    in_c()?;
    on_gpu()
}

fn in_rust() -> Result {
    let shape = multiply::Shape { n: 192 };
    let n = shape.n;
    // Small whole numbers, so that every sum is exact.
    let [a, b] = [7, 5].map(|period| Vec::from_iter((0..n * n).map(|i| (i % period) as f32)));
    let product = |i: usize| (0..n).map(|k| a[i / n * n + k] * b[k * n + i % n]).sum();
    let expected: Vec<f32> = (0..n * n).map(product).collect();

    let measure = |kernel: &multiply::Kernel| -> Result<Duration> {
        let mut c = vec![0.0; n * n];
        // The kernel is a safe function, so `run` is safe too.
        let time = median_time(|| Ok(kernel.run(shape, &mut c, &a, &b)?))?;
        match c == expected {
            true => Ok(time),
            false => Err("the product is wrong".into()),
        }
    };
    let kernel = multiply::Kernel::load()?;
    let default = measure(&multiply::Kernel::load_default()?)?;
    let tuned = measure(&kernel)?;
    report("Rust: product", n, kernel.choice(shape)?, default, tuned);
    Ok(())
}

fn in_c() -> Result {
    let kernel = match cpu_transpose::Kernel::load() {
        Ok(kernel) => kernel,
        Err(why) => {
            println!("CPU: skipped. {why}");
            return Ok(());
        }
    };
    let shape = cpu_transpose::Shape { n: 1024 };
    let input = numbered(shape.n);

    let measure = |kernel: &cpu_transpose::Kernel| -> Result<Duration> {
        let mut out = vec![0.0; input.len()];
        // SAFETY: tuner.toml describes the kernel, and the launcher checks the lengths.
        let time = median_time(|| Ok(unsafe { kernel.launch(shape, &mut out, &input) }?))?;
        check_transposed(shape.n, &out, &input)?;
        Ok(time)
    };
    let default = measure(&cpu_transpose::Kernel::load_default()?)?;
    let tuned = measure(&kernel)?;
    report(
        "CPU: transpose",
        shape.n,
        kernel.choice(shape)?,
        default,
        tuned,
    );
    Ok(())
}

fn on_gpu() -> Result {
    let loaded = tuner_runtime::cuda_context(0)
        .and_then(|context| Ok((gpu_transpose::Kernel::load(&context)?, context)));
    let (kernel, context) = match loaded {
        Ok(loaded) => loaded,
        Err(why) => {
            println!("GPU: skipped. {why}");
            return Ok(());
        }
    };
    let stream = context.default_stream();
    let shape = gpu_transpose::Shape { n: 4096 };
    let host_input = numbered(shape.n);
    let input = stream.clone_htod(&host_input)?;

    let measure = |kernel: &gpu_transpose::Kernel| -> Result<Duration> {
        // One launch is too short to time from the host.
        const BATCH: u32 = 20;
        let mut out = stream.alloc_zeros::<f32>(input.len())?;
        let time = median_time(|| {
            for _ in 0..BATCH {
                // SAFETY: as on the CPU.
                unsafe { kernel.launch(&stream, shape, &mut out, &input) }?;
            }
            Ok(stream.synchronize()?)
        })?;
        check_transposed(shape.n, &stream.clone_dtoh(&out)?, &host_input)?;
        Ok(time / BATCH)
    };
    let default = measure(&gpu_transpose::Kernel::load_default(&context)?)?;
    let tuned = measure(&kernel)?;
    report(
        "GPU: transpose",
        shape.n,
        kernel.choice(shape)?,
        default,
        tuned,
    );
    Ok(())
}

/// An n × n matrix whose elements all differ.
fn numbered(n: usize) -> Vec<f32> {
    (0..n * n).map(|i| i as f32).collect()
}

fn check_transposed(n: usize, out: &[f32], input: &[f32]) -> Result {
    match (0..n * n).find(|&i| out[i] != input[i % n * n + i / n]) {
        Some(i) => Err(format!("element {i} of the transpose is wrong").into()),
        None => Ok(()),
    }
}

fn median_time(mut work: impl FnMut() -> Result) -> Result<Duration> {
    let mut times = [Duration::ZERO; 21];
    for time in &mut times {
        let start = Instant::now();
        work()?;
        *time = start.elapsed();
    }
    times.sort();
    Ok(times[times.len() / 2])
}

fn report(what: &str, n: usize, choice: Choice<impl Display>, default: Duration, tuned: Duration) {
    println!("{what} of {n} × {n} floats");
    println!("  config: {}", choice.config);
    println!("  origin: {}", choice.origin);
    if let Some(reason) = choice.reason {
        println!("  reason: {reason}");
    }
    let gain = default.div_duration_f64(tuned);
    println!("  default {default:.1?}, tuned {tuned:.1?}: {gain:.1}× as fast");
}
