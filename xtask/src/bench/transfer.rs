//! A cold tune of examples/transfer, and then its copier beside the driver's own copy.

use std::time::Instant;

use super::Benchmark;
use crate::{Result, process};

pub(super) const BENCHMARK: Benchmark = Benchmark {
    name: "transfer",
    about: "tuned copies beside cuMemcpy, for each domain, direction and size (needs a GPU)",
    run,
};

fn run() -> Result {
    let cache = tempfile::tempdir()?;
    let start = Instant::now();
    process::read(
        process::command(std::env::current_exe()?)
            .args(["retune", "--manifest-path", "examples/transfer/Cargo.toml"])
            .env("TUNER_CACHE_DIR", cache.path()),
    )?;
    println!("cores      {}", std::thread::available_parallelism()?);
    println!("cold tune  {:.1} s", start.elapsed().as_secs_f64());
    process::run(
        process::cargo()
            .args(["run", "--quiet", "--release", "--package", "transfer"])
            .env("TUNER_CACHE_DIR", cache.path()),
    )
}
