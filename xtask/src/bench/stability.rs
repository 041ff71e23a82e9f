//! Whether cold tunes on a busy machine pick what a quiet one measures to be best.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use tuner_core::history::ShapeHistory;
use tuner_search::statistics::median;

use super::Benchmark;
use super::scripted::{AXPY_SOURCE, Scripted, axpy_table};
use crate::Result;

pub(super) const SGEMM: Benchmark = Benchmark {
    name: "stability",
    about: "ten cold tunes of sgemm with all cores busy (needs a GPU)",
    run: || compare("sgemm", || Scripted::example("examples/sgemm")),
};

pub(super) const SHORT: Benchmark = Benchmark {
    name: "stability-short",
    about: "the same for a kernel of about 2 µs, with a warm and a cold cache (needs a GPU)",
    run: || {
        ["warm", "cold"].iter().try_for_each(|l2| {
            compare(&format!("axpy, {l2}"), || {
                Scripted::new(&[
                    ("tuner.toml", &axpy_table("axpy", l2)),
                    ("axpy.cu", AXPY_SOURCE),
                ])
            })
        })
    },
};

const QUIET_TUNES: usize = 3;
const BUSY_TUNES: usize = 10;

fn compare(name: &str, package: impl Fn() -> Result<Scripted>) -> Result {
    let tune = |_| {
        let package = package()?;
        package.build()?;
        Ok(package.results()?.1)
    };
    let mut quiet = BTreeMap::<_, Vec<f64>>::new();
    for known in (0..QUIET_TUNES)
        .map(tune)
        .collect::<Result<Vec<ShapeHistory>>>()?
    {
        for trial in known.trials() {
            quiet
                .entry(trial.config.clone())
                .or_default()
                .extend(trial.result.value);
        }
    }
    let best_us = quiet
        .values()
        .map(|times| median(times))
        .fold(f64::INFINITY, f64::min);
    let worst_us = quiet
        .values()
        .map(|times| median(times))
        .fold(0.0, f64::max);

    let mut losses = Vec::new();
    for known in with_all_cores_busy(|| (0..BUSY_TUNES).map(tune).collect::<Result<Vec<_>>>())?? {
        let winner = known.verdict.ok_or("there is no winner")?.winner.config;
        losses.push(format!(
            "{:.1}",
            100.0 * (median(&quiet[&winner]) / best_us - 1.0)
        ));
    }
    println!(
        "{name}: from {best_us:.2} to {worst_us:.2} µs when quiet; each busy pick is slower than the best by {} %",
        losses.join(", ")
    );
    Ok(())
}

fn with_all_cores_busy<T>(work: impl FnOnce() -> T) -> Result<T> {
    let cores = std::thread::available_parallelism()?.get();
    let done = AtomicBool::new(false);
    Ok(std::thread::scope(|scope| {
        for _ in 0..cores {
            scope.spawn(|| while !std::hint::black_box(&done).load(Ordering::Relaxed) {});
        }
        let result = work();
        done.store(true, Ordering::Relaxed);
        result
    }))
}
