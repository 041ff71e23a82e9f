//! Runs one kernel as written in Rust and in CUDA C++, checks both, and prints their tuned times.

use std::time::Instant;

tuner_runtime::include_tuned!();

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const ROWS: usize = 4096;
const COLS: usize = 8192;

/// One launch is too short to time from the host.
const BATCH: u32 = 50;
const ROUNDS: usize = 15;

fn main() -> Result {
    let loaded = tuner_runtime::cuda_context(0).and_then(|context| {
        let rust = in_rust::Kernel::load(&context)?;
        Ok((rust, in_cuda::Kernel::load(&context)?, context))
    });
    let (rust, cuda, context) = match loaded {
        Ok(loaded) => loaded,
        Err(why) => {
            println!("GPU: skipped. {why}");
            return Ok(());
        }
    };
    let (rows, cols) = (ROWS, COLS);
    let shapes = (in_rust::Shape { rows, cols }, in_cuda::Shape { rows, cols });

    // Small whole numbers, so that every sum is exact.
    let host_a = Vec::from_iter((0..rows * cols).map(|i| (i % 7) as f32));
    let host_x = Vec::from_iter((0..cols).map(|i| (i % 5) as f32));
    let dot = |row: &[f32]| row.iter().zip(&host_x).map(|(a, x)| a * x).sum();
    let expected: Vec<f32> = host_a.chunks(cols).map(dot).collect();
    let stream = context.default_stream();
    let (a, x) = (stream.clone_htod(&host_a)?, stream.clone_htod(&host_x)?);

    // They take turns, so that drift affects both alike.
    let mut times = [[0.0; ROUNDS]; 2];
    for round in 0..ROUNDS {
        for (is_rust, times) in [true, false].into_iter().zip(&mut times) {
            let mut y = stream.alloc_zeros::<f32>(rows)?;
            stream.synchronize()?;
            let start = Instant::now();
            for _ in 0..BATCH {
                // SAFETY: tuner.toml describes the kernels, and the launchers check the lengths.
                unsafe {
                    match is_rust {
                        true => rust.launch(&stream, shapes.0, &mut y, &a, &x)?,
                        false => cuda.launch(&stream, shapes.1, &mut y, &a, &x)?,
                    }
                }
            }
            stream.synchronize()?;
            times[round] = (start.elapsed() / BATCH).as_secs_f64() * 1e6;
            if stream.clone_dtoh(&y)? != expected {
                return Err("a product is wrong".into());
            }
        }
    }
    let [rust_us, cuda_us] = times.map(|mut times| {
        times.sort_by(f64::total_cmp);
        times[ROUNDS / 2]
    });
    println!("{rows} × {cols} floats times a vector; both match the CPU");
    println!("Rust      {rust_us:7.1} µs  {}", rust.choice(shapes.0)?);
    println!("CUDA C++  {cuda_us:7.1} µs  {}", cuda.choice(shapes.1)?);
    println!("Rust over CUDA C++: {:.3}", rust_us / cuda_us);
    Ok(())
}
