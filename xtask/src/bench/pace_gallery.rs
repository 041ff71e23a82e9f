//! Cold tunes of the first release's gallery, whose shapes are all listed, by that release and this.

use std::collections::BTreeMap;
use std::time::Instant;

use serde_json::Value;

use super::Benchmark;
use super::baseline::{self, Baseline};
use super::scripted::Scripted;
use crate::{Result, process};

pub(super) const BENCHMARK: Benchmark = Benchmark {
    name: "pace-gallery",
    about: "cold tunes of six kernels at listed shapes, beside the first release (needs a GPU)",
    run,
};

const KERNELS: &str = "rmsnorm softmax transpose sum_squares adam gemm";

/// Each winner's time in microseconds, by its kernel and its shape.
type Winners = BTreeMap<String, f64>;

fn run() -> Result {
    let baseline = Baseline::get()?;
    let gallery = || Scripted::copy_of(&baseline.folder().join("examples/gallery"));
    let (ours, theirs) = (gallery()?, gallery()?.run_by(baseline.program()));
    let (mut now, mut before) = (Winners::new(), Winners::new());
    let mut totals = [0.0; 2];
    println!(
        "| `retune` of | This release, s | {}, s |\n|---|--:|--:|",
        baseline::COMMIT
    );
    for kernel in KERNELS.split(' ') {
        let options = ["--kernel", kernel];
        let times = [
            retune(&ours, &options, &mut now)?,
            retune(&theirs, &options, &mut before)?,
        ];
        println!("| {kernel} | {:.1} | {:.1} |", times[0], times[1]);
        totals = [totals[0] + times[0], totals[1] + times[1]];
    }
    println!("| Their sum | {:.1} | {:.1} |", totals[0], totals[1]);
    let times = [
        retune(&ours, &[], &mut now)?,
        retune(&theirs, &[], &mut before)?,
    ];
    println!("| All at once | {:.1} | {:.1} |", times[0], times[1]);

    let ratios = Vec::from_iter(
        now.iter()
            .filter_map(|(name, time)| Some(time / before.get(name)?)),
    );
    let mean = (ratios.iter().map(|it| it.ln()).sum::<f64>() / ratios.len() as f64).exp();
    let worst = ratios.iter().copied().fold(0.0, f64::max);
    println!(
        "\nAll at once, the {} winners take {mean:.3} times as long as before, and the worst {worst:.3} times",
        ratios.len()
    );
    Ok(())
}

/// Tunes from an empty cache, and returns the wall time in seconds.
fn retune(package: &Scripted, options: &[&str], winners: &mut Winners) -> Result<f64> {
    package.empty_cache()?;
    let start = Instant::now();
    let json = process::read(package.command("retune")?.arg("--json").args(options))?;
    let seconds = start.elapsed().as_secs_f64();
    let report: Value = serde_json::from_str(&json)?;
    for result in report["results"].as_array().into_iter().flatten() {
        let name = format!("{} {}", result["kernel"], result["shape"]);
        winners.insert(
            name,
            result["time_us"].as_f64().ok_or("a shape has no winner")?,
        );
    }
    Ok(seconds)
}
