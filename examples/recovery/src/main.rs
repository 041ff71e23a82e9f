//! Looks up prices with a kernel whose fastest config passes tuning, but faults on an unknown id.
//!
//! Build it once, and then run the program three times, with the argument `cpu` or `gpu`:
//!
//! 1. It runs `direct`, and dies.
//! 2. It runs the default, `scan`, and re-tunes.
//! 3. It runs the next best, `bisect`.
//!
//! Under `cargo run`, the build before run 2 already makes the switch. To start over, use
//! `cargo tuner retune --fresh` and build again.

use std::time::Duration;

use tuner_runtime::Origin;

tuner_runtime::include_tuned!();

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const TABLE_SIZE: usize = 1024;
const UNKNOWN_ID: i64 = 1 << 46;
const BUDGET: Duration = Duration::from_secs(30);

fn main() -> Result {
    // With this line, a kernel that finds a suspect when it is loaded re-tunes in the background.
    tuner_runtime::init();

    match std::env::args().nth(1).as_deref() {
        Some("cpu") | None => on_cpu(),
        Some("gpu") => on_gpu(),
        Some(other) => Err(format!("`{other}` is neither `cpu` nor `gpu`").into()),
    }
}

fn on_cpu() -> Result {
    let kernel = cpu_lookup::Kernel::load()?;
    let shape = cpu_lookup::Shape {
        n: 8192,
        size: TABLE_SIZE,
    };
    let choice = kernel.choice(shape)?;
    println!("running {choice}");

    let (queries, (ids, prices)) = (queries(shape.n), table());
    let mut out = vec![0.0; shape.n];
    // SAFETY: none, on purpose: `direct` reads far outside `prices` for the unknown id.
    unsafe { kernel.launch(shape, &mut out, &queries, &ids, &prices) }?;
    check(&out, &queries, &prices)?;

    // A program that ran for longer would switch by itself. This one has to wait.
    if choice.origin == Origin::Default {
        kernel.retune(&[shape], BUDGET)?;
        println!("re-tuned to {}", kernel.choice(shape)?);
    }
    Ok(())
}

fn on_gpu() -> Result {
    let context = tuner_runtime::cuda_context(0)?;
    let stream = context.default_stream();
    let kernel = gpu_lookup::Kernel::load(&context)?;
    let shape = gpu_lookup::Shape {
        n: 1 << 20,
        size: TABLE_SIZE,
    };
    let choice = kernel.choice(shape)?;
    println!("running {choice}");

    let (queries, (ids, prices)) = (queries(shape.n), table());
    let mut out = stream.alloc_zeros::<f32>(shape.n)?;
    let (gpu_queries, gpu_ids) = (stream.clone_htod(&queries)?, stream.clone_htod(&ids)?);
    let gpu_prices = stream.clone_htod(&prices)?;
    // SAFETY: as on the CPU.
    unsafe {
        kernel.launch(
            &stream,
            shape,
            &mut out,
            &gpu_queries,
            &gpu_ids,
            &gpu_prices,
        )
    }?;
    // The fault surfaces here, as an error like any other.
    stream.synchronize()?;
    check(&stream.clone_dtoh(&out)?, &queries, &prices)?;

    if choice.origin == Origin::Default {
        kernel.retune(&[shape], BUDGET)?;
        println!("re-tuned to {}", kernel.choice(shape)?);
    }
    Ok(())
}

/// The ids, and the price of each.
fn table() -> (Vec<i64>, Vec<f32>) {
    let row = |id| (id as i64, id as f32 + 0.5);
    (0..TABLE_SIZE).map(row).unzip()
}

/// Real data: unlike the tuning data, it has one id that is not in the table.
fn queries(n: usize) -> Vec<i64> {
    let known = (1..n).map(|i| (i % TABLE_SIZE) as i64);
    known.chain([UNKNOWN_ID]).collect()
}

fn check(out: &[f32], queries: &[i64], prices: &[f32]) -> Result {
    let price = |&id: &i64| prices.get(id as usize).copied().unwrap_or(0.0);
    if !queries.iter().map(price).eq(out.iter().copied()) {
        return Err("a price is wrong".into());
    }
    println!("all {} prices are right", out.len());
    Ok(())
}
