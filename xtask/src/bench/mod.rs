//! `cargo xtask bench`. A benchmark is one file here and one line in [`BENCHMARKS`].

mod baseline;
mod build_cost;
mod cache;
mod choice;
mod crash;
mod gallery;
mod launch;
mod listed;
mod pace;
mod pace_gallery;
mod pace_real;
mod proposals;
mod ranges;
mod ranges_live;
mod scaling;
pub mod scripted;
mod search;
mod stability;
mod streams;
mod transfer;
mod triton;

use clap::builder::{PossibleValue, PossibleValuesParser};

use crate::Result;

const BENCHMARKS: &[Benchmark] = &[
    pace::BENCHMARK,
    pace_real::BENCHMARK,
    pace_gallery::BENCHMARK,
    launch::BENCHMARK,
    choice::BENCHMARK,
    stability::SGEMM,
    stability::SHORT,
    search::PLAIN,
    search::NOISY,
    search::WARM,
    proposals::BENCHMARK,
    listed::BENCHMARK,
    ranges::BENCHMARK,
    ranges_live::BENCHMARK,
    scaling::BENCHMARK,
    crash::BENCHMARK,
    cache::WARM,
    cache::JOURNAL,
    cache::KILLS,
    build_cost::BENCHMARK,
    gallery::BENCHMARK,
    streams::BENCHMARK,
    transfer::BENCHMARK,
    triton::BENCHMARK,
];

struct Benchmark {
    name: &'static str,
    /// What it measures and what it needs, in one line.
    about: &'static str,
    /// Prints the figures, or fails if it cannot measure them.
    run: fn() -> Result,
}

#[derive(clap::Args)]
pub struct Options {
    /// The benchmarks to run; all of them if none is named
    #[arg(value_name = "NAME", value_parser = names())]
    names: Vec<String>,
}

fn names() -> PossibleValuesParser {
    let describe = |benchmark: &Benchmark| PossibleValue::new(benchmark.name).help(benchmark.about);
    PossibleValuesParser::new(BENCHMARKS.iter().map(describe))
}

pub fn run(options: &Options) -> Result {
    let mut failed = Vec::new();
    for benchmark in BENCHMARKS {
        if !options.names.is_empty() && !options.names.iter().any(|name| name == benchmark.name) {
            continue;
        }
        println!("== {}: {}", benchmark.name, benchmark.about);
        // A benchmark that lacks its hardware must not keep the others from running.
        if let Err(error) = (benchmark.run)() {
            eprintln!("error: {error}");
            failed.push(benchmark.name);
        }
    }
    if failed.is_empty() {
        Ok(())
    } else {
        Err(format!("no figures from {}", failed.join(", ")).into())
    }
}
