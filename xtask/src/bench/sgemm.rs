//! A cold tune of examples/sgemm.

use std::time::Instant;

use serde_json::Value;

use super::Benchmark;
use crate::{Result, process};

pub(super) const BENCHMARK: Benchmark = Benchmark {
    name: "sgemm",
    about: "a cold tune of the 128 configs of examples/sgemm (needs a GPU)",
    run,
};

fn run() -> Result {
    let cache = tempfile::tempdir()?;
    // This program is unoptimised, as a build script is.
    let mut retune = process::command(std::env::current_exe()?);
    retune
        .args(["retune", "--json"])
        .args(["--manifest-path", "examples/sgemm/Cargo.toml"])
        .env("TUNER_CACHE_DIR", cache.path())
        .env("CUDA_CACHE_DISABLE", "1");

    let start = Instant::now();
    let json = process::read(&mut retune)?;
    let seconds = start.elapsed().as_secs_f64();

    let report: Value = serde_json::from_str(&json)?;
    let result = &report["results"][0];
    let (Some("tuned"), Some(device), Some(trials), Some(time), Some(default_time)) = (
        result["origin"].as_str(),
        result["device"].as_str(),
        result["trials"].as_array(),
        result["time_us"].as_f64(),
        result["default_time_us"].as_f64(),
    ) else {
        return Err("sgemm was not tuned: this needs a GPU and the CUDA toolkit".into());
    };
    let passed = trials.iter().filter(|trial| trial["outcome"] == "ok");
    println!("device     {device}");
    println!("cores      {}", std::thread::available_parallelism()?);
    println!("wall time  {seconds:.2} s");
    println!("trials     {} ({} ok)", trials.len(), passed.count());
    println!("winner     {}", result["config"]);
    println!("its time   {time:.1} µs (default: {default_time:.1} µs)");
    Ok(())
}
